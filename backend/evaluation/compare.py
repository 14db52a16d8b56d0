"""Scores for each policy, and paired differences between policies."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev, variance
from typing import TypeVar

from rollboard.backend.episodes import column_means, success_rate
from rollboard.backend.records import Comparison, EpisodeSummary, Pair, PolicyScore, Score

ALPHA = 0.05
Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]
Means = tuple[float, float | None]  # Reward and success.


def compare(episodes: Episodes, unseeded_runs: Collection[str] = ()) -> Comparison:
    """In `unseeded_runs` the server picked its cases regardless of the seed, so nothing pairs."""
    several_runs = len({episode.run_id for episode in episodes}) > 1
    by_policy = _group(episodes, lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy)
    policies = [
        PolicyScore(
            **_score(name, played).model_dump(),
            run_id=played[0].run_id,
            policy=played[0].policy,
            scenarios=[_score(*item) for item in _group(played, lambda each: each.scenario).items()],
        )
        for name, played in by_policy.items()
    ]
    cases = {name: _case_means(played) for name, played in by_policy.items()}
    names = list(combinations(cases, 2))
    unseeded = {policy.name for policy in policies if policy.run_id in unseeded_runs}
    pairs = [_pair(a, b, cases[a], cases[b], len(names), not {a, b} & unseeded) for a, b in names]
    return Comparison(policies=policies, pairs=pairs)


def _group(
    episodes: Iterable[EpisodeSummary], key: Callable[[EpisodeSummary], Key]
) -> dict[Key, list[EpisodeSummary]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return groups


def _means(episodes: Episodes) -> Means | None:
    """Of those that were scored."""
    rewards = [each.reward for each in episodes if each.reward is not None]
    return (fmean(rewards), success_rate(each.success for each in episodes)) if rewards else None


def _score(name: str, episodes: Episodes) -> Score:
    outcomes = [episode.outcome for episode in episodes]
    mean_reward, success = _means(episodes) or (None, None)
    return Score(
        name=name,
        scored=len(outcomes) - outcomes.count("unscored"),
        invalid=outcomes.count("invalid"),
        unscored=outcomes.count("unscored"),
        mean_reward=mean_reward,
        success_rate=success,
        columns=column_means(episode.columns for episode in episodes),
    )


def _case_means(episodes: Episodes) -> dict[str, Means]:
    """Repeats of one case count as one case."""
    by_case = _group(episodes, lambda each: each.scenario_key)
    return {key: means for key, repeats in by_case.items() if (means := _means(repeats))}


@dataclass(frozen=True)
class _Estimate:
    """A difference of means, with its standard error and degrees of freedom."""

    delta: float
    error: float | None = None
    freedom: float = 0

    def interval(self) -> tuple[float | None, float | None]:
        from scipy.special import stdtrit  # Slow to import, and most commands never compare.

        if self.error is None:
            return None, None
        margin = float(stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error if self.error else 0.0
        return self.delta - margin, self.delta + margin

    def p_value(self) -> float:
        from scipy.special import stdtr

        if self.error is None or not self.delta:
            return 1.0
        return 2 * float(stdtr(self.freedom, -abs(self.delta) / self.error)) if self.error else 0.0


def _paired(before: Sequence[float], after: Sequence[float]) -> _Estimate:
    differences = [b - a for a, b in zip(before, after, strict=True)]
    if (count := len(differences)) < 2:
        return _Estimate(fmean(differences))
    return _Estimate(fmean(differences), stdev(differences) / math.sqrt(count), count - 1)


def _welch(before: Sequence[float], after: Sequence[float]) -> _Estimate:
    delta = fmean(after) - fmean(before)
    if min(len(before), len(after)) < 2:
        return _Estimate(delta)
    squares = [(variance(each) / len(each), len(each) - 1) for each in (before, after)]
    total = sum(square for square, _ in squares)
    freedom = total**2 / sum(square**2 / count for square, count in squares) if total > 1e-100 else 1
    return _Estimate(delta, math.sqrt(total), freedom)


def _pair(a: str, b: str, of_a: dict[str, Means], of_b: dict[str, Means], pairs: int, paired: bool) -> Pair:
    shared = [key for key in of_a if key in of_b]
    sides = [[each[key] for key in (shared if paired else each)] for each in (of_a, of_b)]
    pair = Pair(a=a, b=b, n=min(map(len, sides)), paired=paired)
    if not pair.n:
        return pair
    estimate = _paired if paired else _welch
    before, after = ([reward for reward, _ in side] for side in sides)
    reward = estimate(before, after)
    pair.delta, (pair.ci_low, pair.ci_high) = reward.delta, reward.interval()
    if paired:
        judged = [each for each in zip(*sides, strict=True) if all(rate is not None for _, rate in each)]
        sides = [[each[side] for each in judged] for side in (0, 1)]
    rates = [[rate for _, rate in side if rate is not None] for side in sides]
    if all(rates):
        success = estimate(*rates)
        pair.success_delta, (pair.success_ci_low, pair.success_ci_high) = success.delta, success.interval()
    # The t-test is sure of a few equal values, yet chance alone puts them all on one side this often.
    by_chance = (
        2.0 ** (1 - sum(x != y for x, y in zip(before, after, strict=True)))
        if paired
        else 2 / math.comb(len(before) + len(after), pair.n)
    )
    if max(reward.p_value(), by_chance) * pairs < ALPHA:
        pair.verdict = "better" if reward.delta > 0 else "worse"
    return pair
