"""Preflight checks of the rewards: how junk, empty, repeated and random actions fare."""

import math
import random
from collections.abc import Mapping, Sequence
from statistics import fmean

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.core.policy import FunctionPolicy, Request
from rollboard.backend.envs.url.actions import reports_error
from rollboard.backend.rollouts.policies.scripted import get_random_reply, scripted_policy, seeded_policy
from rollboard.backend.rollouts.preflight.connection import check_survival
from rollboard.backend.rollouts.preflight.context import Findings, PreflightContext, drop_unscored
from rollboard.backend.schemas.endpoints import Baseline, RewardHabits

Baselines = Mapping[str, Sequence[Episode]]  # Each baseline policy's episodes, by its name.
_DENSE_REWARD_SHARE = 2 / 3
_NONSENSE_BASELINES = ("junk", "empty")


def play_baselines(
    context: PreflightContext, scenarios: Sequence[Scenario], turns: int
) -> dict[str, list[Episode]]:
    """Play each baseline policy on the scenarios, and return its episodes, ungraded, by its name.

    It goes case by case, so that all have played the same ones if time runs out.
    """
    task = context.task
    policies = {
        "junk": seeded_policy(task.junk_reply, 0),
        "empty": seeded_policy(task.empty_reply, 0),
        "random": scripted_policy("random", task, 1),
        **({"expert": scripted_policy("expert", task, 0)} if task.expert else {}),
    }
    played: dict[str, list[Episode]] = {name: [] for name in ("junk", "empty", "repeated", *policies)}
    repeated: set[str] = set()
    for scenario in scenarios:
        for name, policy in {**policies, "repeated": _repeating_policy(context, repeated)}.items():
            episodes = context.play(policy, [scenario], turns)
            if context.pool.endpoint.is_out_of_time:  # That is no fault of the server's.
                return played
            if not check_survival(context, episodes):
                return played
            played[name] += episodes
    return played


def _repeating_policy(context: PreflightContext, used: set[str]) -> FunctionPolicy:
    """Return a policy that repeats one legal action, if possible one that is not yet in `used`."""
    chosen: list[str] = []

    def reply(request: Request) -> str:
        if not chosen:
            rng = random.Random(request.seed)
            drawn = [get_random_reply(context.task)(request.observation, rng) for _ in range(32)]
            chosen.append(next((each for each in drawn if each not in used), drawn[0]))
            used.update(chosen)
        return context.keep_legal(chosen[0], request)

    return FunctionPolicy(reply)


def profile_rewards(episodes: Sequence[Episode]) -> RewardHabits:
    """Work out when the server pays: at all, on most steps, and at an episode's end."""
    endings = [each.turns[-1].reward for each in episodes if each.stop_reason == "done"]
    midway = [
        turn.reward is not None
        for each in episodes
        for turn in (each.turns[:-1] if each.stop_reason == "done" else each.turns)
        if turn.observation is not None
    ]
    return RewardHabits(
        pays_each_step=bool(midway) and fmean(midway) > _DENSE_REWARD_SHARE,
        pays=any(turn.reward is not None for each in episodes for turn in each.turns),
        pays_at_end=not endings or any(reward is not None for reward in endings),
    )


def summarise_baselines(played: Baselines) -> list[Baseline]:
    baselines = []
    for name, episodes in played.items():
        rewards, outcomes = _rewards(episodes), [each.outcome for each in episodes]
        baselines.append(
            Baseline(
                name=name,
                example=next((each.turns[0].reply.text[:200] for each in episodes if each.turns), ""),
                scored=len(rewards),
                invalid=outcomes.count("invalid"),
                unscored=outcomes.count("unscored"),
                mean_reward=fmean(rewards) if rewards else None,
                best_reward=max(rewards, default=None),
            )
        )
    return baselines


def _rewards(episodes: Sequence[Episode]) -> list[float]:
    return [each.reward for each in episodes if each.reward is not None]


def _accepted(episodes: Sequence[Episode]) -> list[Episode]:
    return [each for each in episodes if each.outcome == "scored"]


def check_rewards(context: Findings, played: Baselines, has_signal: bool) -> None:
    """Add a finding for each way in which the rewards would teach nothing, or the wrong thing.

    The episodes must have been graded by the task, shaping included. `has_signal` says that longer random
    play has already earned different rewards.
    """
    all_episodes = [episode for episodes in played.values() for episode in episodes]
    _check_acceptance(context, [*played.get("random", []), *played.get("repeated", [])])
    _check_signal(context, all_episodes, has_signal)
    _check_junk(context, played, all_episodes)
    _check_stalling(context, played, all_episodes)
    _check_quitting(context, played, all_episodes)


def _check_quitting(context: Findings, played: Baselines, all_episodes: Sequence[Episode]) -> None:
    quitting = _rewards([each for each in all_episodes if each.outcome == "invalid"])
    for name, who in (("expert", "the expert"), ("random", "random legal play")):
        trying = _rewards(_accepted(played.get(name, [])))
        if quitting and trying and max(quitting) > fmean(trying) + 1e-9:
            context.add_finding(
                "quitting_pays",
                "warning",
                f"An invalid action ends the episode with {max(quitting):.3g}, while {who} earns "
                f"{fmean(trying):.3g}. Training may teach the model to break the format. "
                + context.advise("Raise definition.invalid_penalty.", "Raise the task's invalid_penalty."),
            )
            return


def check_progress(context: Findings, episodes: Sequence[Episode], needs_random_play: bool) -> None:
    """Add a finding if no action at all was taken. It stops a run that would train on random actions."""
    tried = [each for each in episodes if each.turns]
    if not tried or any(_was_taken(each) for each in tried):
        return
    last = tried[-1]
    cause = last.error or last.turns[0].invalid_reason or "Its observation reported an error."
    advice = context.advise(
        "List legal actions in definition.actions, and state the rules in the system prompt.",
        "Give the task an expert or legal_replies, so that it can be checked.",
    )
    is_refused = not any(each.accepted_turns for each in tried)
    context.add_finding(
        "nothing_accepted",
        "eval_only" if needs_random_play and is_refused else "warning",
        f"Not one of {len(tried)} probes had its first action accepted, so nothing is known of the rewards. "
        f"One was {last.turns[0].reply.text[:80]!r}: {cause} {advice}",
    )


def _was_taken(episode: Episode) -> bool:
    before = episode.first_observation or {}
    return any(not reports_error(before, turn.observation or {}) for turn in episode.accepted_turns)


def _check_acceptance(context: Findings, legal: Sequence[Episode]) -> None:
    refused = [each.turns[-1].invalid_reason for each in legal if each.outcome == "invalid"]
    if len(refused) > len(legal) / 2:
        context.add_finding(
            "random_rejected",
            "warning",
            f"The server rejected {len(refused)} of {len(legal)} episodes of random actions that fit its "
            f"schema. {refused[0]} It has rules that it does not publish, so the random policy and a warm "
            "start are poor. List legal actions in definition.actions, and state the rules in the system "
            "prompt."
            if context.is_url_task
            else f"{len(refused)} of {len(legal)} episodes of legal replies were invalid. {refused[0]}",
        )
    failed = [each for each in legal if each.stop_reason == "environment_error" and each.turns]
    if causes := [each.error for each in failed]:
        context.add_finding(
            "step_errors",
            "warning",
            f"{len(causes)} of {len(legal)} episodes of legal actions failed. {causes[0]} Such episodes are "
            "unscored and teach nothing. "
            + context.advise(
                "Fix the server; or, if that is how it refuses a move, set definition.raised_errors to "
                "invalid.",
                "Fix the environment; to refuse a move, it should raise InvalidAction.",
            ),
        )


def _check_signal(context: Findings, all_episodes: Sequence[Episode], has_signal: bool) -> None:
    answered = [each for each in all_episodes if any(turn.observation is not None for turn in each.turns)]
    graded, ungradable = _accepted(answered), [e for e in all_episodes if e.stop_reason == "grader_error"]
    needs_pay = context.is_url_task and "environment" in context.task.rewards
    if answered and needs_pay and not context.report.rewards.pays:
        # An episode that the checks cut short might have been paid later.
        limit = context.task.max_turns
        is_certain = any(each.stop_reason == "done" or len(each.turns) == limit for each in ungradable)
        context.add_finding(
            "no_reward",
            "eval_only" if is_certain and not graded else "warning",
            "Every step's reward was null, and null is not 0: an episode without a reward is unscored, so "
            "nothing is learnt from it. If the server pays only at an end that random play did not reach, "
            "set definition.null_rewards to unpaid. If it never pays, set definition.reward_weight to 0 and "
            "add a success bonus or a bonus on a field.",
        )
    elif ungradable:
        context.add_finding(
            "grading_errors",
            "warning" if graded else "error",
            f"{len(ungradable)} of {len(all_episodes)} episodes could not be graded. {ungradable[0].error} "
            "Such episodes are unscored and teach nothing. "
            + context.advise("Fix the definition or the server.", "Fix the grader."),
        )
    rewards = _rewards(graded)
    if len(graded) > 2 and not has_signal and math.isclose(min(rewards), max(rewards), abs_tol=1e-9):
        context.add_finding(
            "constant_reward",
            "warning",
            f"All {len(graded)} accepted episodes earned {rewards[0]:.3g}. A group whose rewards tie teaches "
            "nothing, so training starts only if the model finds what random play did not. Check by hand "
            "that a right action earns more; easier scenarios or partial credit can give it a foothold.",
        )


def _check_junk(context: Findings, played: Baselines, all_episodes: Sequence[Episode]) -> None:
    sensible = _rewards(
        [each for name in played if name not in _NONSENSE_BASELINES for each in _accepted(played[name])]
    )
    for name in _NONSENSE_BASELINES:
        tried, earned = drop_unscored(played[name]), _rewards(_accepted(played[name]))
        best = [max(_rewards([e for e in all_episodes if e.scenario == each.scenario])) for each in tried]
        # Where a wrong answer earns nothing, junk ties with every other guess, and that is as it should be.
        is_paid = earned and (fmean(earned) > 0 or (sensible and fmean(earned) > fmean(sensible) + 1e-9))
        if is_paid and len(earned) == len(tried) and sum(earned) >= sum(best) - 1e-9:
            context.add_finding(
                "junk_rewarded",
                "warning",
                f"{name.capitalize()} actions earned {fmean(earned):.3g} on average, the best reward seen on "
                f"every case: {tried[0].turns[0].reply.text[:60]}. A model can raise its reward without "
                "doing the task. Fix the grader, and judge runs by a success condition.",
            )
            return


def _check_stalling(context: Findings, played: Baselines, all_episodes: Sequence[Episode]) -> None:
    finished = _rewards([each for each in _accepted(all_episodes) if each.stop_reason == "done"])
    stalled = [
        each
        for name in (*_NONSENSE_BASELINES, "repeated")
        for each in _accepted(played.get(name, []))
        if each.stop_reason == "turn_limit" and len(each.turns) > 1 and (each.turns[-1].reward or 0) > 0
    ]
    best = max(stalled, key=lambda each: each.reward or 0, default=None)
    if best is None or (best.reward or 0) <= max([0, *finished]):
        return
    earned = f"Repeating {best.turns[0].reply.text[:60]} for {len(best.turns)} turns earned {best.reward:.3g}"
    advice = context.advise(
        "Set definition.turn_penalty above what a turn pays, or clip the total.", "Pay for progress alone."
    )
    if finished:
        message = f"{earned}, more than any episode that finished. Training may teach the model to stall."
        context.add_finding("stalling_pays", "warning", f"{message} {advice}")
    else:
        message = (
            f"{earned}. No episode finished, so whether finishing pays more is not known. If it does not:"
        )
        context.add_finding("repeating_is_paid", "warning", f"{message} {advice}")
