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


class _Case(NamedTuple):
    """One scenario's scored episodes. Scenarios that are equal in all of this are repeats of one case."""

    reward: float
    success: float | None
    transcripts: Hashable


def policy_names(episodes: Episodes) -> Callable[[EpisodeSummary], str]:
    several_runs = len({episode.run_id for episode in episodes}) > 1
    return lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy


def by_policy(episodes: Episodes) -> dict[str, list[EpisodeSummary]]:
    return _group(episodes, policy_names(episodes))


def compare(played: Mapping[str, Episodes], origins: Mapping[str, Origin] | None = None) -> Comparison:
    """`played` holds each policy's episodes, and `origins` is by run id."""
    origin = {name: (origins or {}).get(episodes[0].run_id, Origin()) for name, episodes in played.items()}
    labels = _labels(played, origin)
    policies = [
        PolicyScore(
            **_score(name, episodes),
            run_id=episodes[0].run_id,
            policy=episodes[0].policy,
            label=labels[name],
            scenarios=[Score(**_score(*each)) for each in _group(episodes, lambda e: e.scenario).items()],
        )
        for name, episodes in played.items()
    ]
    cases = {name: _cases(episodes) for name, episodes in played.items()}
    pairs = [
        _pair(Pair(a=a, b=b, n=0), cases[a], cases[b], origin[a], origin[b])
        for a, b in combinations(cases, 2)
    ]
    tested = [pair for pair in pairs if pair.p_value is not None]
    for pair, adjusted in zip(tested, estimates.holm([pair.p_value or 0.0 for pair in tested]), strict=True):
        pair.p_value = adjusted
        if adjusted < ALPHA:
            pair.verdict = "better" if (pair.delta or 0) > 0 else "worse"
    for pair in pairs:
        put_into_words(pair, labels[pair.a], labels[pair.b], len(tested))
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


def _cases(episodes: Episodes) -> dict[str, _Case]:
    return {
        key: _Case(
            _mean(repeats),
            success_rate(each.success for each in repeats),
            frozenset(each.transcript or key for each in repeats),
        )
        for key, repeats in _group(_scored(episodes), lambda each: each.scenario_key).items()
    }


def _rewards_and_successes(cases: Iterable[_Case]) -> tuple[Weighted, Weighted]:
    counted = Counter(cases).items()
    successes = [(case.success, times) for case, times in counted if case.success is not None]
    return [(case.reward, times) for case, times in counted], successes


def _score(name: str, episodes: Episodes) -> dict[str, Any]:
    outcomes = Counter(episode.outcome for episode in episodes)
    rewards, successes = _rewards_and_successes(_cases(episodes).values())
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
        "success_interval": None if rate is None else estimates.wilson(rate, len(successes)),
        "columns": column_means(episode.columns for episode in episodes),
    }


def _pair(pair: Pair, of_a: dict[str, _Case], of_b: dict[str, _Case], a: Origin, b: Origin) -> Pair:
    shared = [(of_a[key], of_b[key]) for key in of_a if key in of_b]
    if shared and not (a.ignores_seeds or b.ignores_seeds):
        _paired(pair, shared)
    elif of_a and of_b and (shared or a.subject == b.subject):
        _unpaired(pair, of_a.values(), of_b.values())
    return pair


def _paired(pair: Pair, shared: Sequence[tuple[_Case, _Case]]) -> None:
    differences = [
        _Case(
            0.0 if math.isclose(b.reward, a.reward, rel_tol=1e-12) else b.reward - a.reward,
            None if a.success is None or b.success is None else b.success - a.success,
            (a.transcripts, b.transcripts),
        )
        for a, b in shared
    ]
    rewards, successes = _rewards_and_successes(differences)
    wins, losses = sum(value > 0 for value, _ in rewards), sum(value < 0 for value, _ in rewards)
    pair.n, pair.wins, pair.ties, pair.losses = len(rewards), wins, len(rewards) - wins - losses, losses
    _set_reward(pair, estimates.mean(rewards), by_chance=2.0 ** (1 - wins - losses))
    if successes:
        _set_success(pair, estimates.mean(successes), len(successes))


def _unpaired(pair: Pair, of_a: Iterable[_Case], of_b: Iterable[_Case]) -> None:
    (rewards_a, successes_a), (rewards_b, successes_b) = map(_rewards_and_successes, (of_a, of_b))
    pair.paired, pair.n = False, min(len(rewards_a), len(rewards_b))
    reward = estimates.welch(estimates.mean(rewards_a), estimates.mean(rewards_b))
    _set_reward(pair, reward, by_chance=2 / math.comb(len(rewards_a) + len(rewards_b), pair.n))
    if successes_a and successes_b:
        success = estimates.welch(estimates.mean(successes_a), estimates.mean(successes_b))
        _set_success(pair, success, min(len(successes_a), len(successes_b)))


def _set_reward(pair: Pair, estimate: estimates.Estimate, by_chance: float) -> None:
    """The t-test is sure of a few equal values, yet chance alone puts them all on one side `by_chance`."""
    pair.delta, pair.p_value = estimate.value, min(1.0, max(estimate.p_value(), by_chance))
    pair.ci_low, pair.ci_high = estimate.interval() or (None, None)


def _set_success(pair: Pair, estimate: estimates.Estimate, cases: int) -> None:
    pair.success_delta = estimate.value
    interval = estimates.share_difference_interval(estimate, cases)
    pair.success_ci_low, pair.success_ci_high = interval or (None, None)
