"""Choices of how a URL task is trained on. See `choosing`."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rollboard.backend.config.definition import ScenarioSettings
from rollboard.backend.config.spec import REPLAYED_STATES
from rollboard.backend.core.episodes import Episode, Split
from rollboard.backend.envs.url import defaults
from rollboard.backend.envs.url.plan import Plan
from rollboard.backend.envs.url.prompting import count_distinct_tokens

_SPLITS: tuple[Split, ...] = ("held_out", "validation", "train")
_SAMPLED_EPISODES = 16
_TURN_MARKERS = "\n" * 6  # About as many tokens as a chat template puts between two messages.


def choose_credit(plan: Plan) -> None:
    spec, counts = plan.spec, [len(each) for each in plan.legal_actions()]
    if spec.rollouts.mode != "episodes":
        return
    if not any(counts) or max(counts) > defaults.MAX_EXPLORED_ACTIONS:
        why = (
            f"{max(counts)} actions are too many"
            if any(counts)
            else "Replies that are on no list are too many"
        )
        plan.choose("Credit", {"rollouts.credit": "episode"}, f"{why} to explore one by one.")
        return
    reason = f"{max(counts)} actions are few enough to compare with each other in each state."
    plan.choose("Credit", {"rollouts.credit": "state", "grpo.beta": 0.0}, reason)
    reason = "Some rollouts play actions that are untried in their state, so that a reward is found."
    plan.choose("Exploration", {"rollouts.exploration": defaults.EXPLORATION}, reason)


def choose_warm_start(plan: Plan) -> None:
    wants_one = any(name.startswith("warm_start.") for name in plan.given)
    if plan.definition.expert_function:
        plan.choose("Warm start", {"warm_start.source": "expert"}, "You named an expert.")
    elif plan.spec.rollouts.constrained and (not wants_one or "warm_start.source" in plan.given):
        plan.choose("Warm start", {"warm_start.source": "none"}, "The constraint leaves no format to teach.")


def choose_cases(plan: Plan) -> None:
    report, spec = plan.report, plan.spec
    if plan.has_one_case:
        reason = "Every seed gave the same case, so scores show whether it was learnt, and nothing unseen."
    elif report.ignores_seeds:
        reason = "The server ignores seeds and draws its own cases, so held-out ones are not unseen."
    else:
        reason = "It takes about this many held-out cases to show a gain of 10 points."
    wanted = dict(defaults.ONE_CASE if plan.has_one_case else defaults.CASES)
    wanted["held_out"] = spec.evaluation.episodes or wanted["held_out"]
    wanted["validation"] = spec.evaluation.validation_episodes or wanted["validation"]
    if spec.epochs is not None or spec.uses_stored_states:  # More cases would make the run longer.
        del wanted["train"]
    kinds = [ScenarioSettings.model_validate(each) for each in plan.given.get("definition.scenarios", [{}])]
    counts = {split: math.ceil(count / len(kinds)) for split, count in wanted.items()}
    scenarios = [_with_seeds(kind, counts) for kind in kinds]
    unseeded = [ScenarioSettings(name=kind.name, reset=kind.reset) for kind in kinds]
    has_gaps = scenarios != [kind.model_dump() for kind in kinds]
    if has_gaps or scenarios == [_with_seeds(kind, counts) for kind in unseeded]:
        plan.choose("Cases", {"definition.scenarios": scenarios}, reason, completes=True)


def _with_seeds(kind: ScenarioSettings, counts: dict[str, int]) -> dict[str, Any]:
    """Give each split that has no seeds that many. It starts with the usual ones, as an evaluation's do."""
    usual = kind.with_default_seeds(counts["held_out"])
    start = 1 + max((seed for split in _SPLITS for seed in usual.seeds(split)), default=-1)
    values = usual.model_dump()
    for split in _SPLITS:
        name, seeds = f"{split}_seeds", usual.seeds(split)
        if getattr(kind, name) is not None or split not in counts:
            continue
        if (more := counts[split] - len(seeds)) > 0:
            values[name], start = f"{values[name]}, {start}-{start + more - 1}", start + more
        else:
            values[name] = f"{seeds[0]}-{seeds[counts[split] - 1]}"
    return values


def choose_sessions(plan: Plan) -> None:
    """Turn off sharing sessions by replay where it would cost too many requests.

    Replaying lets the model answer a whole batch at once, which gains little where states recur.
    """
    episodes = defaults.CASES_PER_STEP["state"] * defaults.TRIES
    if plan.spec.rollouts.credit != "state" or plan.definition.history or not _is_replayed(plan, episodes):
        return
    if _count_requests(plan, episodes) > defaults.MAX_REPLAYED_REQUESTS:
        reason = "Episodes are long and sessions are few, so each is played to its end in turn."
        plan.choose("Sessions", {"endpoint_replay": False}, reason)


def choose_batch(plan: Plan) -> None:
    spec = plan.spec
    if not spec.rollouts.constrained:
        return
    cases, reason = (
        defaults.CASES_PER_STEP[spec.rollouts.credit],
        "Each step tries several cases several times.",
    )
    episodes = cases * defaults.TRIES
    cases = min(cases, sum(len(each.seeds("train")) for each in plan.definition.scenarios))
    if plan.has_one_case and ("grpo.group_size" not in plan.given or "grpo.prompts_per_step" in plan.given):
        cases, reason = 1, "There is one case, so a step's tries make one group."
    if _count_requests(plan, episodes) > defaults.MAX_REQUESTS_PER_STEP:
        episodes //= 2
        reason = "Long episodes take turns on few sessions, so a step has half as many as usual."
    cases = max(cases, spec.compute.processes)
    if "grpo.prompts_per_step" in plan.given and spec.grpo.prompts_per_step != cases:
        return
    settings = {"grpo.prompts_per_step": cases, "grpo.group_size": max(2, episodes // cases)}
    plan.choose("Batch", settings, reason)


def choose_search(plan: Plan) -> None:
    """Turn on search rounds where nearly all random episodes earn the same.

    Where cases seldom recur, exploration would start afresh at each step, and never get far.
    """
    spec, report = plan.spec, plan.report
    if not (spec.rollouts.exploration and report.replayable and report.seed_picks_case and plan.episodes):
        return
    totals = Counter(sum(turn.reward or 0.0 for turn in each.turns) for each in plan.episodes)
    if max(totals.values()) < defaults.TIED_SHARE * len(plan.episodes):
        return
    requests = _count_requests(plan, spec.grpo.prompts_per_step * spec.grpo.group_size)
    if rounds := min(defaults.MAX_SEARCH_ROUNDS, int(defaults.SEARCH_REQUESTS / max(1.0, requests))):
        reason = "Random play hardly ever finds a reward, so a case is explored further until it does."
        plan.choose("Search", {"rollouts.search_rounds": rounds}, reason)


def _is_replayed(plan: Plan, episodes: int) -> bool:
    sessions = plan.spec.endpoint_sessions or plan.report.max_sessions or episodes
    return bool(plan.report.replayable and plan.spec.endpoint_replay and sessions < episodes)


def _count_requests(plan: Plan, episodes: int) -> float:
    """Estimate a step's requests. An episode that has to give up its session replays its turns."""
    lengths = [min(len(each.turns), plan.turn_limit) for each in plan.episodes] or [1]
    is_replayed = _is_replayed(plan, episodes)
    return episodes * fmean(n * (n + 1) / 2 if is_replayed else n for n in lengths)


def choose_updates(plan: Plan) -> None:
    rollouts = plan.spec.rollouts
    if rollouts.credit != "state" or rollouts.reasoning_tokens or not (tokens := _count_replay_tokens(plan)):
        return
    if replays := min(defaults.MAX_REPLAYS, defaults.REPLAY_TOKENS // tokens):
        reason = "Prompts are short, so the best replies of earlier states are cheap to train on again."
        plan.choose("Updates", {"grpo.updates_per_step": 1 + replays}, reason)


def choose_checks(plan: Plan) -> None:
    if plan.spec.grpo.updates_per_step > 1 and "evaluation.validate_every" not in plan.given:
        plan.choose("Checks", defaults.CHECKS, "Training stops once validation no longer improves.")


def choose_steps(plan: Plan) -> None:
    spec = plan.spec
    if spec.epochs is not None or not spec.rollouts.constrained:
        return
    if not (tokens := _count_step_tokens(plan)):
        plan.choose("Steps", {"steps": defaults.STEPS[-1]}, "What a step costs could not be measured.")
        return
    tokens += (spec.grpo.updates_per_step - 1) * _count_replay_tokens(plan)
    turns = round(_count_requests(plan, spec.grpo.prompts_per_step * spec.grpo.group_size))
    cost = tokens + defaults.TOKENS_PER_REQUEST * turns
    steps = next((n for n in defaults.STEPS if n * cost <= defaults.TOKENS_PER_RUN), defaults.STEPS[-1])
    rounded = round(tokens, 2 - len(str(tokens)))
    reason = f"By random play, a step reads about {rounded:,} distinct tokens and sends {turns:,} actions."
    plan.choose("Steps", {"steps": steps}, reason)


def _count_step_tokens(plan: Plan) -> int:
    wanted = plan.spec.grpo.prompts_per_step * plan.spec.grpo.group_size
    episodes = plan.episodes[:wanted]
    texts = _turn_texts(plan, episodes)
    return count_distinct_tokens(texts) * wanted // len(episodes) if texts else 0


def _count_replay_tokens(plan: Plan) -> int:
    """Estimate one replayed update, from states spread over random play."""
    texts = list(dict.fromkeys(_turn_texts(plan, plan.episodes[:_SAMPLED_EPISODES])))
    return count_distinct_tokens(texts[:: max(1, len(texts) // REPLAYED_STATES)][:REPLAYED_STATES])


def _turn_texts(plan: Plan, episodes: Sequence[Episode]) -> list[str]:
    return [
        _TURN_MARKERS.join([*(message["content"] for message in prompt), turn.reply.text[:-2]])
        for episode in episodes
        for prompt, turn in zip(plan.prompts(episode), episode.turns, strict=False)
    ]


def choose_optimiser(plan: Plan) -> None:
    spec = plan.spec
    if spec.rollouts.constrained and spec.tuning == "lora":
        reason = "A small adapter that only chooses among legal replies can take large steps."
        plan.choose("Optimiser", defaults.OPTIMISER[spec.rollouts.credit], reason)
