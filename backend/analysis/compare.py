"""Scores for each policy, and differences between policies."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.analysis import estimates
from rollboard.backend.analysis.estimates import ALPHA
from rollboard.backend.analysis.verdicts import put_into_words
from rollboard.backend.core.episodes import column_means, success_rate
from rollboard.backend.schemas.runs import CaseChange, Comparison, EpisodeSummary, Pair, PolicyScore, Score

Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]


@dataclass(frozen=True)
class Origin:
    """What a comparison needs to know of a run."""

    name: str = ""
    subject: Hashable = None  # Equal for runs whose cases are drawn from one task.
    ignores_seeds: bool = False  # Then a scenario does not say which case was played.


class _Played(NamedTuple):
    """A policy's mean on each scenario of a comparison, NaN where it has none. Pairs run into thousands."""

    case: NDArray[np.int64]
    reward: NDArray[np.float64]
    success: NDArray[np.float64]


def policy_names(episodes: Episodes) -> Callable[[EpisodeSummary], str]:
    several_runs = len({episode.run_id for episode in episodes}) > 1
    return lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy


def by_policy(episodes: Episodes) -> dict[str, list[EpisodeSummary]]:
    return _group(episodes, policy_names(episodes))


def compare(played: Mapping[str, Episodes], origins: Mapping[str, Origin] | None = None) -> Comparison:
    """`played` holds each policy's episodes, and `origins` is by run id."""
    origin = {name: (origins or {}).get(episodes[0].run_id, Origin()) for name, episodes in played.items()}
    labels, hiding = policy_labels(played, origin), openings_that_hide_a_state(played.values())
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
    cases = dict(zip(played, _aligned(list(played.values()), hiding), strict=True))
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


def policy_labels(played: Mapping[str, Episodes], origin: Mapping[str, Origin]) -> dict[str, str]:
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


def _aligned(policies: Sequence[Episodes], hiding: set[str]) -> list[_Played]:
    """One scenario has one place in all of them."""
    by_key = [_group(_scored(episodes), lambda each: each.scenario_key) for episodes in policies]
    places = {key: place for place, key in enumerate(dict.fromkeys(key for own in by_key for key in own))}
    cases: dict[str, int] = {}
    aligned = []
    for own in by_key:
        table = np.full((len(places), 3), np.nan)
        table[[places[key] for key in own]] = np.array(
            [
                (
                    cases.setdefault(case_of(repeats[0], hiding), len(cases)),
                    _mean(repeats),
                    success_rate(each.success for each in repeats),
                )
                for repeats in own.values()
            ],
            float,
        ).reshape(-1, 3)
        aligned.append(_Played(np.nan_to_num(table[:, 0]).astype(np.int64), table[:, 1], table[:, 2]))
    return aligned


def _rewards_and_successes(played: _Played) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A value for each case, with the number of its scenarios."""
    return _by_case(played.case, played.reward), _by_case(played.case, played.success)


def _by_case(cases: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    is_there = ~np.isnan(values)
    cases, values = cases[is_there], values[is_there]
    if len(set(cases.tolist())) == len(cases):
        return np.array([values, np.ones(len(values))]).T
    repeats = defaultdict(list)
    for case, value in zip(cases.tolist(), values.tolist(), strict=True):
        repeats[case].append(value)
    # Summed exactly, so that gains and losses which cancel out are a tie.
    return np.array(
        [[math.fsum(each) / len(each) for each in repeats.values()], [*map(len, repeats.values())]]
    ).T


def _score(name: str, episodes: Episodes, hiding: set[str]) -> dict[str, Any]:
    outcomes = Counter(episode.outcome for episode in episodes)
    rewards, successes = _rewards_and_successes(*_aligned([episodes], hiding))
    reward = estimates.mean(rewards) if len(rewards) else None
    rate = estimates.mean(successes).value if len(successes) else None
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


def _pair(pair: Pair, of_a: _Played, of_b: _Played, a: Origin, b: Origin) -> Pair:
    has_a, has_b = ~np.isnan(of_a.reward), ~np.isnan(of_b.reward)
    shares_any = (has_a & has_b).any()
    if shares_any and not (a.ignores_seeds or b.ignores_seeds):
        _paired(pair, of_a, of_b)
    elif has_a.any() and has_b.any() and (shares_any or a.subject == b.subject):
        _unpaired(pair, of_a, of_b)
    return pair


def _paired(pair: Pair, a: _Played, b: _Played) -> None:
    gains = b.reward - a.reward
    gains[np.abs(gains) <= 1e-12 * np.maximum(np.abs(a.reward), np.abs(b.reward))] = 0
    rewards, successes = _rewards_and_successes(
        _Played((a.case << 32) + b.case, gains, b.success - a.success)
    )
    wins, losses = (int(np.count_nonzero(each)) for each in (rewards[:, 0] > 0, rewards[:, 0] < 0))
    pair.n, pair.wins, pair.ties, pair.losses = len(rewards), wins, len(rewards) - wins - losses, losses
    _set_reward(pair, *estimates.paired(rewards))
    if len(successes):
        _set_success(pair, *estimates.paired(successes), estimates.effective_count(successes))


def _unpaired(pair: Pair, of_a: _Played, of_b: _Played) -> None:
    (rewards_a, successes_a), (rewards_b, successes_b) = map(_rewards_and_successes, (of_a, of_b))
    pair.paired, pair.n = False, min(len(rewards_a), len(rewards_b))
    _set_reward(pair, *estimates.unpaired(rewards_a, rewards_b))
    if len(successes_a) and len(successes_b):
        cases = min(map(estimates.effective_count, (successes_a, successes_b)))
        _set_success(pair, *estimates.unpaired(successes_a, successes_b), cases)


def _set_reward(pair: Pair, estimate: estimates.Estimate, p_value: float) -> None:
    pair.delta, pair.p_value = estimate.value, p_value
    pair.ci_low, pair.ci_high = estimate.interval() or (None, None)


def _set_success(pair: Pair, estimate: estimates.Estimate, p_value: float, cases: float) -> None:
    pair.success_delta, pair.success_p_value = estimate.value, p_value
    interval = estimates.share_difference_interval(estimate, cases)
    pair.success_ci_low, pair.success_ci_high = interval or (None, None)


def openings_that_hide_a_state(policies: Iterable[Sequence[EpisodeSummary]]) -> set[str]:
    """First prompts after which one policy's same replies got different answers, as in a guessing game."""
    hiding = set()
    for episodes in policies:
        answers = defaultdict(set)
        for hashes in (each.transcript.split() for each in episodes if each.reward is not None):
            for reply, answer in zip(hashes[1::2], hashes[2::2], strict=False):
                answers[hashes[0], reply].add(answer)
        hiding |= {opening for (opening, _), seen in answers.items() if len(seen) > 1}
    return hiding


def case_of(episode: EpisodeSummary, hiding: set[str]) -> str:
    """Its first prompt, unless that is known to leave something out."""
    opening = episode.opening
    return episode.scenario_key if not opening or opening in hiding else opening
