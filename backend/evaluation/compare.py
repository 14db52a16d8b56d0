"""Scores for each policy, and differences between policies."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from rollboard.backend.episodes import column_means, success_rate
from rollboard.backend.evaluation import estimates
from rollboard.backend.evaluation.cases import case_of, openings_that_hide_a_state
from rollboard.backend.evaluation.estimates import ALPHA, Weighted
from rollboard.backend.evaluation.verdicts import put_into_words
from rollboard.backend.records import CaseChange, Comparison, EpisodeSummary, Pair, PolicyScore, Score

Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]


@dataclass(frozen=True)
class Origin:
    """What a comparison needs to know of a run."""

    name: str = ""
    subject: Hashable = None  # Equal for runs whose cases are drawn from one task.
    ignores_seeds: bool = False  # Then a scenario does not say which case was played.


class _Played(NamedTuple):
    """The mean of one scenario's scored episodes."""

    case: Hashable
    reward: float
    success: float | None


def policy_names(episodes: Episodes) -> Callable[[EpisodeSummary], str]:
    several_runs = len({episode.run_id for episode in episodes}) > 1
    return lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy


def by_policy(episodes: Episodes) -> dict[str, list[EpisodeSummary]]:
    return _group(episodes, policy_names(episodes))


def compare(played: Mapping[str, Episodes], origins: Mapping[str, Origin] | None = None) -> Comparison:
    """`played` holds each policy's episodes, and `origins` is by run id."""
    origin = {name: (origins or {}).get(episodes[0].run_id, Origin()) for name, episodes in played.items()}
    labels, hiding = _labels(played, origin), openings_that_hide_a_state(played.values())
    policies = [
        PolicyScore(
            **_score(name, episodes, hiding),
            run_id=episodes[0].run_id,
            policy=episodes[0].policy,
            label=labels[name],
            ignores_seeds=origin[name].ignores_seeds,
            scenarios=[
                Score(**_score(*each, hiding)) for each in _group(episodes, lambda e: e.scenario).items()
            ],
        )
        for name, episodes in played.items()
    ]
    cases = {name: _scenarios(episodes, hiding) for name, episodes in played.items()}
    pairs = [
        _pair(Pair(a=a, b=b, n=0), cases[a], cases[b], origin[a], origin[b])
        for a, b in combinations(cases, 2)
    ]
    for field in ("p_value", "success_p_value"):
        tested = [pair for pair in pairs if getattr(pair, field) is not None]
        for pair, adjusted in zip(
            tested, estimates.holm([getattr(each, field) for each in tested]), strict=True
        ):
            setattr(pair, field, adjusted)
    comparisons = sum(pair.n > 0 for pair in pairs)
    for pair in pairs:
        if pair.p_value is not None and pair.p_value < ALPHA:
            pair.verdict = "better" if (pair.delta or 0) > 0 else "worse"
        put_into_words(pair, labels[pair.a], labels[pair.b], comparisons)
    return Comparison(policies=policies, pairs=pairs)


def case_changes(of_a: Episodes, of_b: Episodes) -> list[CaseChange]:
    """The worst first: successes that b lost, then by reward. Of repeats, a's best meets b's worst."""
    a, b = (_group(_scored(each), lambda episode: episode.scenario_key) for each in (of_a, of_b))
    changes = [
        CaseChange(
            a=max(a[key], key=_reward), b=min(b[key], key=_reward), delta=_mean(b[key]) - _mean(a[key])
        )
        for key in a
        if key in b
    ]
    return sorted(changes, key=lambda each: (not each.lost_success, each.delta))


def _labels(played: Mapping[str, Episodes], origin: Mapping[str, Origin]) -> dict[str, str]:
    labels = {
        name: name if name == episodes[0].policy else f"{origin[name].name}: {episodes[0].policy}"
        for name, episodes in played.items()
    }
    uses = Counter(labels.values())
    return {
        name: label if uses[label] == 1 else f"{label} ({played[name][0].run_id})"
        for name, label in labels.items()
    }


def _group(
    episodes: Iterable[EpisodeSummary], key: Callable[[EpisodeSummary], Key]
) -> dict[Key, list[EpisodeSummary]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return dict(groups)


def _scored(episodes: Episodes) -> list[EpisodeSummary]:
    return [each for each in episodes if each.reward is not None]


def _reward(episode: EpisodeSummary) -> float:
    return episode.reward or 0.0


def _mean(scored: Episodes) -> float:
    return fmean(map(_reward, scored))


def _scenarios(episodes: Episodes, hiding: set[str]) -> dict[str, _Played]:
    return {
        key: _Played(case_of(repeats[0], hiding), _mean(repeats), success_rate(e.success for e in repeats))
        for key, repeats in _group(_scored(episodes), lambda each: each.scenario_key).items()
    }


def _rewards_and_successes(scenarios: Iterable[_Played]) -> tuple[Weighted, Weighted]:
    """A value for each case, with the number of its scenarios."""
    rewards, successes = defaultdict(list), defaultdict(list)
    for case, reward, success in scenarios:
        rewards[case].append(reward)
        if success is not None:
            successes[case].append(success)
    first, second = ([(fmean(each), len(each)) for each in cases.values()] for cases in (rewards, successes))
    return first, second


def _score(name: str, episodes: Episodes, hiding: set[str]) -> dict[str, Any]:
    outcomes = Counter(episode.outcome for episode in episodes)
    rewards, successes = _rewards_and_successes(_scenarios(episodes, hiding).values())
    reward = estimates.mean(rewards) if rewards else None
    rate = estimates.mean(successes).value if successes else None
    return {
        "name": name,
        "scored": len(episodes) - outcomes["unscored"],
        "invalid": outcomes["invalid"],
        "unscored": outcomes["unscored"],
        "cases": len(rewards),
        "mean_reward": reward and reward.value,
        "reward_interval": reward and reward.interval(),
        "success_rate": rate,
        "success_interval": None
        if rate is None
        else estimates.wilson(rate, estimates.effective_count(successes)),
        "columns": column_means(episode.columns for episode in episodes),
    }


def _pair(pair: Pair, of_a: dict[str, _Played], of_b: dict[str, _Played], a: Origin, b: Origin) -> Pair:
    shared = [(of_a[key], of_b[key]) for key in of_a if key in of_b]
    if shared and not (a.ignores_seeds or b.ignores_seeds):
        _paired(pair, shared)
    elif of_a and of_b and (shared or a.subject == b.subject):
        _unpaired(pair, of_a.values(), of_b.values())
    return pair


def _paired(pair: Pair, shared: Sequence[tuple[_Played, _Played]]) -> None:
    rewards, successes = _rewards_and_successes(
        _Played(
            (a.case, b.case),
            0.0 if math.isclose(b.reward, a.reward, rel_tol=1e-12) else b.reward - a.reward,
            None if a.success is None or b.success is None else b.success - a.success,
        )
        for a, b in shared
    )
    wins, losses = sum(value > 0 for value, _ in rewards), sum(value < 0 for value, _ in rewards)
    pair.n, pair.wins, pair.ties, pair.losses = len(rewards), wins, len(rewards) - wins - losses, losses
    _set_reward(pair, *estimates.paired(rewards))
    if successes:
        _set_success(pair, *estimates.paired(successes), estimates.effective_count(successes))


def _unpaired(pair: Pair, of_a: Iterable[_Played], of_b: Iterable[_Played]) -> None:
    (rewards_a, successes_a), (rewards_b, successes_b) = map(_rewards_and_successes, (of_a, of_b))
    pair.paired, pair.n = False, min(len(rewards_a), len(rewards_b))
    _set_reward(pair, *estimates.unpaired(rewards_a, rewards_b))
    if successes_a and successes_b:
        cases = min(map(estimates.effective_count, (successes_a, successes_b)))
        _set_success(pair, *estimates.unpaired(successes_a, successes_b), cases)


def _set_reward(pair: Pair, estimate: estimates.Estimate, p_value: float) -> None:
    pair.delta, pair.p_value = estimate.value, p_value
    pair.ci_low, pair.ci_high = estimate.interval() or (None, None)


def _set_success(pair: Pair, estimate: estimates.Estimate, p_value: float, cases: float) -> None:
    pair.success_delta, pair.success_p_value = estimate.value, p_value
    interval = estimates.share_difference_interval(estimate, cases)
    pair.success_ci_low, pair.success_ci_high = interval or (None, None)
