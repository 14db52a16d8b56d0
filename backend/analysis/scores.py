"""Reducing a policy's episodes to cases, and scoring it on them.

Repeats of a scenario are averaged, and scenarios with the same first prompt count as one case.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.analysis import estimates
from rollboard.backend.core.episodes import column_means
from rollboard.backend.schemas.runs import EpisodeSummary

Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]


class ScenarioTotals(NamedTuple):
    """What a policy's scored repeats of one scenario came to."""

    case: str
    reward: float  # Their mean.
    judged: int  # Repeats whose success is known.
    successes: int


class ScenarioMeans(NamedTuple):
    """A policy's means on each scenario of a comparison, NaN where it has none.

    They are arrays for speed: a comparison can have thousands of pairs.
    """

    case: NDArray[np.int64]
    reward: NDArray[np.float64]
    success: NDArray[np.float64]


def group_episodes(
    episodes: Iterable[EpisodeSummary], key: Callable[[EpisodeSummary], Key]
) -> dict[Key, list[EpisodeSummary]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return dict(groups)


def scored(episodes: Episodes) -> list[EpisodeSummary]:
    return [each for each in episodes if each.reward is not None]


def mean_reward(episodes: Episodes) -> float:
    """Return the mean reward of episodes that are all scored."""
    return math.fsum([each.reward or 0.0 for each in episodes]) / len(episodes)


def total_scenarios(episodes: Episodes, ambiguous: set[str]) -> dict[str, ScenarioTotals]:
    """Return the totals of each scenario that has a scored episode, by its key."""
    totals = {}
    for key, repeats in group_episodes(scored(episodes), lambda each: each.scenario_key).items():
        verdicts = [each.success for each in repeats if each.success is not None]
        case = _case_key(repeats[0], ambiguous)
        totals[key] = ScenarioTotals(case, mean_reward(repeats), len(verdicts), sum(verdicts))
    return totals


def align_scenarios(policies: Sequence[Mapping[str, ScenarioTotals]]) -> list[ScenarioMeans]:
    """Return each policy's means, with a scenario at the same index for all policies."""
    rows = {key: row for row, key in enumerate(dict.fromkeys(key for own in policies for key in own))}
    cases: dict[str, int] = {}
    aligned = []
    for own in policies:
        means = ScenarioMeans(np.zeros(len(rows), np.int64), *np.full((2, len(rows)), np.nan))
        places, totals = np.array([rows[key] for key in own], np.intp), own.values()
        means.case[places] = [cases.setdefault(each.case, len(cases)) for each in totals]
        means.reward[places] = [each.reward for each in totals]
        means.success[places] = [each.successes / each.judged if each.judged else np.nan for each in totals]
        aligned.append(means)
    return aligned


def mean_by_case(cases: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each case's mean and its number of values, as `estimates.Weighted` rows. NaNs are left out."""
    has_value = ~np.isnan(values)
    cases, values = cases[has_value], values[has_value]
    if len(set(cases.tolist())) == len(cases):
        return np.array([values, np.ones(len(values))]).T
    repeats = defaultdict(list)
    for case, value in zip(cases.tolist(), values.tolist(), strict=True):
        repeats[case].append(value)
    # Summed exactly, so that gains and losses which cancel out are a tie.
    return np.array(
        [[math.fsum(each) / len(each) for each in repeats.values()], [*map(len, repeats.values())]]
    ).T


def score_fields(name: str, episodes: Episodes, totals: Mapping[str, ScenarioTotals]) -> dict[str, Any]:
    """Return the fields of a `Score`. `totals` are those of the same episodes."""
    outcomes = Counter(episode.outcome for episode in episodes)
    (means,) = align_scenarios([totals])
    rewards = mean_by_case(means.case, means.reward)
    reward = estimates.weighted_mean(rewards) if len(rewards) else None
    samples = max(Counter(episode.scenario_key for episode in episodes).values())
    passes = _passes_by_case(list(totals.values()), means.case, samples)
    rates = {k: estimates.weighted_mean(each).value if len(each) else None for k, each in passes.items()}
    intervals = {k: estimates.rate_interval(each) if len(each) else None for k, each in passes.items()}
    return {
        "name": name,
        "scored": len(episodes) - outcomes["unscored"],
        "invalid": outcomes["invalid"],
        "unscored": outcomes["unscored"],
        "cases": len(rewards),
        "mean_reward": reward and reward.value,
        "reward_interval": reward and reward.interval(),
        "success_rate": rates.get("1"),
        "success_interval": intervals.get("1"),
        "columns": column_means(episode.columns for episode in episodes),
        "samples": samples,
        "pass_at_k": rates,
        "pass_at_k_intervals": intervals,
        "pass_at_k_cases": {k: len(each) for k, each in passes.items()},
    }


def _passes_by_case(
    totals: Sequence[ScenarioTotals], cases: NDArray[np.int64], samples: int
) -> dict[str, NDArray[np.float64]]:
    """Return pass@k for each k, as `estimates.Weighted` rows. `cases` has each scored scenario's case.

    A scenario with fewer than k verdicts is left out of that k. Keeping it only where it has already
    succeeded would flatter the policy, and counting its missing samples as failures would wrong it.
    """
    if not any(each.judged for each in totals):
        return {}
    return {
        str(k): mean_by_case(cases, np.array([estimates.pass_at_k(e.judged, e.successes, k) for e in totals]))
        for k in sorted({samples, *(2**power for power in range(samples.bit_length()))})
    }


def find_ambiguous_prompts(policies: Iterable[Episodes]) -> set[str]:
    """Return the hashes of first prompts that hide part of the state, as in a guessing game.

    They show when one policy's identical replies got different answers.
    """
    ambiguous = set()
    for episodes in policies:
        answers = defaultdict(set)
        for hashes in (each.transcript.split() for each in episodes if each.reward is not None):
            for reply, answer in zip(hashes[1::2], hashes[2::2], strict=False):
                answers[hashes[0], reply].add(answer)
        ambiguous |= {prompt for (prompt, _), seen in answers.items() if len(seen) > 1}
    return ambiguous


def _case_key(episode: EpisodeSummary, ambiguous: set[str]) -> str:
    """Identify an episode's case: by its first prompt, or by its scenario if that is unknown or ambiguous."""
    prompt = episode.opening
    return episode.scenario_key if not prompt or prompt in ambiguous else prompt
