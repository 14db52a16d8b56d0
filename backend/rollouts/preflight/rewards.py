"""What the rewards are worth: how junk, empty, repeated and random actions fare."""

import math
import random
from collections.abc import Mapping, Sequence
from statistics import fmean

from rollboard.backend.core.episodes import Episode, Scenario
from rollboard.backend.core.policy import FunctionPolicy, Request
from rollboard.backend.rollouts.policies.scripted import random_writer, scripted_policy, seeded_policy
from rollboard.backend.rollouts.preflight.trials import Trials, played_out
from rollboard.backend.schemas.endpoints import Baseline, RewardHabits

Played = Mapping[str, Sequence[Episode]]
_USUALLY = 2 / 3
_MINDLESS = ("junk", "empty")


def play_baselines(trials: Trials, scenarios: Sequence[Scenario], turns: int) -> dict[str, list[Episode]]:
    """Case by case, so that all have played the same ones if time runs out."""
    task = trials.task
    policies = {
        "junk": seeded_policy(task.junk_reply, 0),
        "empty": seeded_policy(task.empty_reply, 0),
        "random": scripted_policy("random", task, 1),
        **({"expert": scripted_policy("expert", task, 0)} if task.expert else {}),
    }
    played: dict[str, list[Episode]] = {name: [] for name in ("junk", "empty", "repeated", *policies)}
    repeated: set[str] = set()
    for scenario in scenarios:
        for name, policy in {**policies, "repeated": _repeater(trials, repeated)}.items():
            episodes = trials.play(policy, [scenario], turns)
            if trials.pool.endpoint.is_out_of_time:  # That is no fault of the server's.
                return played
            played[name] += episodes
    return played


def _repeater(trials: Trials, used: set[str]) -> FunctionPolicy:
    """One legal action in every turn; if it can, one that no earlier episode has repeated."""
    chosen: list[str] = []

    def reply(request: Request) -> str:
        if not chosen:
            rng = random.Random(request.seed)
            drawn = [random_writer(trials.task)(request.observation, rng) for _ in range(32)]
            chosen.append(next((each for each in drawn if each not in used), drawn[0]))
            used.update(chosen)
        return chosen[0]

    return FunctionPolicy(reply)


def reward_habits(episodes: Sequence[Episode]) -> RewardHabits:
    endings = [each.turns[-1].reward for each in episodes if each.stop_reason == "done"]
    midway = [
        turn.reward is not None
        for each in episodes
        for turn in (each.turns[:-1] if each.stop_reason == "done" else each.turns)
        if turn.observation is not None
    ]
    return RewardHabits(
        pays_each_step=bool(midway) and fmean(midway) > _USUALLY,
        pays=any(turn.reward is not None for each in episodes for turn in each.turns),
        pays_at_end=not endings or any(reward is not None for reward in endings),
    )


def summarise(played: Played) -> list[Baseline]:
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


def check_rewards(trials: Trials, played: Played) -> None:
    """The episodes are graded by the task, shaping and all."""
    everyone = [episode for episodes in played.values() for episode in episodes]
    _check_acceptance(trials, [*played["random"], *played["repeated"]])
    _check_signal(trials, everyone)
    _check_junk(trials, played, everyone)
    _check_stalling(trials, played, everyone)
    quitting, trying = (
        _rewards([e for e in everyone if e.outcome == "invalid"]),
        _rewards(_accepted(played["random"])),
    )
    if quitting and trying and max(quitting) > fmean(trying) + 1e-9:
        trials.find(
            "quitting_pays",
            "warning",
            f"An invalid action ends the episode with {max(quitting):.3g}, while random legal play earns "
            f"{fmean(trying):.3g}. Training may teach the model to break the format. "
            "Raise definition.invalid_penalty.",
        )


def _check_acceptance(trials: Trials, legal: Sequence[Episode]) -> None:
    refused = [each.turns[-1].invalid_reason for each in legal if each.outcome == "invalid"]
    if len(refused) > len(legal) / 2:
        trials.find(
            "random_rejected",
            "warning",
            f"The server rejected {len(refused)} of {len(legal)} episodes of random actions that fit its "
            f"schema. {refused[0]} It has rules that it does not publish, so the random policy and a warm "
            "start are poor. List legal actions in definition.actions, and state the rules in the system "
            "prompt.",
        )
    failed = [each for each in legal if each.stop_reason == "environment_error" and each.turns]
    if causes := [each.error for each in failed]:
        trials.find(
            "step_errors",
            "warning",
            f"{len(causes)} of {len(legal)} episodes of legal actions failed. {causes[0]} Such episodes are "
            "unscored and teach nothing. Fix the server; or, if that is how it refuses a move, set "
            "definition.raised_errors to invalid.",
        )


def _check_signal(trials: Trials, everyone: Sequence[Episode]) -> None:
    answered = [each for each in everyone if any(turn.observation is not None for turn in each.turns)]
    graded, ungradable = _accepted(answered), [e for e in everyone if e.stop_reason == "grader_error"]
    if answered and not trials.report.rewards.pays and "environment" in trials.task.rewards:
        # An episode that the checks cut short might have been paid later.
        is_certain = any(e.stop_reason == "done" or len(e.turns) == trials.task.max_turns for e in ungradable)
        trials.find(
            "no_reward",
            "eval_only" if is_certain and not graded else "warning",
            "Every step's reward was null, and null is not 0: an episode without a reward is unscored, so "
            "nothing is learnt from it. If the server pays only at an end that random play did not reach, "
            "set definition.null_rewards to unpaid. If it never pays, set definition.reward_weight to 0 and "
            "add a success bonus or a bonus on a field.",
        )
    elif ungradable:
        trials.find(
            "grading_errors",
            "warning" if graded else "error",
            f"{len(ungradable)} of {len(everyone)} episodes could not be graded. {ungradable[0].error} "
            "Such episodes are unscored and teach nothing. Fix the definition or the server.",
        )
    if len(graded) > 2 and math.isclose(min(rewards := _rewards(graded)), max(rewards), abs_tol=1e-9):
        trials.find(
            "constant_reward",
            "warning",
            f"All {len(graded)} accepted episodes earned {rewards[0]:.3g}. A group whose rewards tie teaches "
            "nothing, so training starts only if the model finds what random play did not. Check by hand "
            "that a right action earns more; easier scenarios or a bonus on a field can give it a first "
            "foothold.",
        )


def _check_junk(trials: Trials, played: Played, everyone: Sequence[Episode]) -> None:
    sensible = _rewards(
        [each for name in played if name not in _MINDLESS for each in _accepted(played[name])]
    )
    for name in _MINDLESS:
        tried, earned = played_out(played[name]), _rewards(_accepted(played[name]))
        best = [max(_rewards([e for e in everyone if e.scenario == each.scenario])) for each in tried]
        # Where a wrong answer earns nothing, junk ties with every other guess, and that is as it should be.
        is_paid = earned and (fmean(earned) > 0 or (sensible and fmean(earned) > fmean(sensible) + 1e-9))
        if is_paid and len(earned) == len(tried) and sum(earned) >= sum(best) - 1e-9:
            trials.find(
                "junk_rewarded",
                "warning",
                f"{name.capitalize()} actions earned {fmean(earned):.3g} on average, the best reward seen on "
                f"every case: {tried[0].turns[0].reply.text[:60]}. A model can raise its reward without "
                "doing the task. Fix the server's grader, and judge runs by a success condition.",
            )
            return


def _check_stalling(trials: Trials, played: Played, everyone: Sequence[Episode]) -> None:
    finished = _rewards([each for each in _accepted(everyone) if each.stop_reason == "done"])
    stalled = [
        each
        for name in (*_MINDLESS, "repeated")
        for each in _accepted(played[name])
        if each.stop_reason == "turn_limit" and len(each.turns) > 1 and (each.turns[-1].reward or 0) > 0
    ]
    best = max(stalled, key=lambda each: each.reward or 0, default=None)
    if best is not None and (best.reward or 0) > max([0, *finished]):
        trials.find(
            "stalling_pays",
            "warning",
            f"Repeating {best.turns[0].reply.text[:60]} for {len(best.turns)} turns earned "
            f"{best.reward:.3g}, more than any episode that finished. Training may teach the model to stall. "
            "Set definition.turn_penalty above what a turn pays, or clip the total.",
        )
