"""Scores for each policy, and paired differences between policies."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations
from statistics import fmean, stdev
from typing import TypeVar

from rollboard.backend.episodes import success_rate
from rollboard.backend.records import Comparison, EpisodeSummary, Pair, PolicyScore, Score

ALPHA = 0.05
Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]
Means = tuple[float, float | None]  # Reward and success.


def compare(episodes: Episodes) -> Comparison:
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
    return Comparison(
        policies=policies, pairs=[_pair(a, b, cases[a], cases[b], len(names)) for a, b in names]
    )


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
    )


def _case_means(episodes: Episodes) -> dict[str, Means]:
    """Repeats of one case count as one case."""
    by_case = _group(episodes, lambda each: each.scenario_key)
    return {key: means for key, repeats in by_case.items() if (means := _means(repeats))}


def _pair(a: str, b: str, of_a: dict[str, Means], of_b: dict[str, Means], pairs: int) -> Pair:
    from scipy.special import stdtr, stdtrit  # Slow to import, and most commands never compare.

    shared = [key for key in of_a if key in of_b]
    pair = Pair(a=a, b=b, n=len(shared))
    if not shared:
        return pair
    differences = [of_b[key][0] - of_a[key][0] for key in shared]
    pair.delta = delta = fmean(differences)
    successes = [(of_a[key][1], of_b[key][1]) for key in shared]
    gains = [after - before for before, after in successes if before is not None and after is not None]
    pair.success_delta = fmean(gains) if gains else None
    if pair.n < 2:
        return pair
    error = stdev(differences) / math.sqrt(pair.n)
    margin = float(stdtrit(pair.n - 1, 1 - ALPHA / 2)) * error
    pair.ci_low, pair.ci_high = delta - margin, delta + margin
    t_test = 2 * float(stdtr(pair.n - 1, -abs(delta) / error)) if error else 0.0
    # The t-test is sure of a few equal differences, yet k of them share a sign by chance this often.
    by_chance = 2.0 ** (1 - sum(difference != 0 for difference in differences))
    if max(t_test, by_chance) * pairs < ALPHA:
        pair.verdict = "better" if delta > 0 else "worse"
    return pair
