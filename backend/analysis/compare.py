"""Scoring policies on held-out episodes, and testing the differences between them.

The unit of evidence is the case, not the episode. Repeats of a scenario are averaged, and scenarios with the
same first prompt count as one case. The statistics are in `estimates`, and the wording in `verdicts`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.analysis import estimates
from rollboard.backend.analysis.estimates import ALPHA
from rollboard.backend.analysis.verdicts import explain_drop, explain_pair, headline_pairs
from rollboard.backend.core.episodes import column_means, success_rate
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import (
    CaseChange,
    Comparison,
    EpisodeSummary,
    Pair,
    PolicyScore,
    Score,
    mixes_decoding,
)

Key = TypeVar("Key", bound=Hashable)
Episodes = Sequence[EpisodeSummary]


@dataclass(frozen=True)
class RunContext:
    """What a comparison needs to know about a policy's run."""

    name: str = ""
    subject: Hashable = None  # Equal for runs whose cases are drawn from one task.
    ignores_seeds: bool = False  # Its server ignores seeds, so a scenario does not identify a case.
    temperatures: Mapping[str, float] = field(default_factory=dict)  # Of its models, by policy. 0 is greedy.
    constrained: bool = False  # Its models were held to legal replies.


class _ScenarioMeans(NamedTuple):
    """A policy's means on each scenario of a comparison, NaN where it has none.

    They are arrays for speed: a comparison can have thousands of pairs.
    """

    case: NDArray[np.int64]
    reward: NDArray[np.float64]
    success: NDArray[np.float64]


def group_by_policy(episodes: Episodes) -> dict[str, list[EpisodeSummary]]:
    """Group episodes by policy name, which is "RUN_ID:POLICY" if they come from several runs."""
    several_runs = len({episode.run_id for episode in episodes}) > 1
    return _group(episodes, lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy)


def compare(played: Mapping[str, Episodes], origins: Mapping[str, RunContext] | None = None) -> Comparison:
    """Score each policy, and test every pair of policies for a difference.

    `played` maps each policy's name to its episodes, at least one; `origins` is keyed by run id. Unscored
    episodes are counted, and left out of every mean.

    Two policies that share scenarios get a paired test over those. If a server ignores seeds, or they share
    no scenario of the same task, they get an unpaired test. Otherwise, or if one is greedy and the other
    sampled, the pair has `n` of 0. P-values are Holm-corrected over all tested pairs, and a verdict of
    "better" or "worse" rests on reward alone. The caller fills in `cautions`.
    """
    origin = {
        name: (origins or {}).get(episodes[0].run_id, RunContext()) for name, episodes in played.items()
    }
    labels, ambiguous = policy_labels(played, origin), _find_ambiguous_prompts(played.values())
    policies = [
        PolicyScore(
            **_score_fields(name, episodes, ambiguous),
            run_id=episodes[0].run_id,
            policy=episodes[0].policy,
            label=labels[name],
            ignores_seeds=origin[name].ignores_seeds,
            temperature=origin[name].temperatures.get(episodes[0].policy),
            constrained=origin[name].constrained and episodes[0].policy in origin[name].temperatures,
            scenarios=[
                Score(**_score_fields(*each, ambiguous))
                for each in _group(episodes, lambda e: e.scenario).items()
            ],
        )
        for name, episodes in played.items()
    ]
    cases = dict(zip(played, _align_scenarios(list(played.values()), ambiguous), strict=True))
    pairs = [Pair(a=a, b=b, n=0) for a, b in combinations(cases, 2)]
    scores = {policy.name: policy for policy in policies}
    for pair in pairs:
        if not mixes_decoding(scores[pair.a].temperature, scores[pair.b].temperature):
            _test_pair(pair, cases[pair.a], cases[pair.b], origin[pair.a], origin[pair.b])
    for measure in ("p_value", "success_p_value"):
        tested = [pair for pair in pairs if getattr(pair, measure) is not None]
        adjusted = estimates.holm_adjust([getattr(pair, measure) for pair in tested])
        for pair, p_value in zip(tested, adjusted, strict=True):
            setattr(pair, measure, p_value)
    comparisons = sum(pair.n > 0 for pair in pairs)
    for pair in pairs:
        if pair.p_value is not None and pair.p_value < ALPHA:
            pair.verdict = "better" if (pair.delta or 0) > 0 else "worse"
        explain_pair(pair, scores[pair.a], scores[pair.b], comparisons)
    comparison = Comparison(policies=policies, pairs=pairs)
    for pair in (each for each in headline_pairs(comparison) if each.n):
        sides = [(played[name], origin[name], scores[name]) for name in (pair.a, pair.b)]
        # `trained` is what may have got worse, whichever way round the pair is.
        is_reversed = scores[pair.a].policy == "trained" != scores[pair.b].policy
        pair.worse_scenarios = _find_worse_scenarios(
            *(sides[::-1] if is_reversed else sides), ambiguous=ambiguous
        )
    return comparison


def _find_worse_scenarios(*sides: tuple[Episodes, RunContext, PolicyScore], ambiguous: set[str]) -> list[str]:
    """Test each scenario by itself, by success where that is judged, and allow for how many there are."""
    (_, origin_a, score_a), (_, origin_b, score_b) = sides
    of_a, of_b = (_group(episodes, lambda each: each.scenario) for episodes, *_ in sides)
    tested: list[tuple[str, float, float]] = []
    for name in [each for each in of_a if each in of_b] if len(of_a) > 1 else []:
        own, (a, b) = Pair(a="", b="", n=0), _align_scenarios([of_a[name], of_b[name]], ambiguous)
        _test_pair(own, a, b, origin_a, origin_b)
        has_success = own.success_delta is not None
        delta, p_value = (own.success_delta, own.success_p_value) if has_success else (own.delta, own.p_value)
        if delta is not None and p_value is not None:
            tested.append((name, delta, p_value))
    adjusted = estimates.holm_adjust([p_value for *_, p_value in tested])
    worse = [name for (name, delta, _), p in zip(tested, adjusted, strict=True) if delta < 0 and p < ALPHA]
    return [explain_drop(name, score_a, score_b) for name in worse]


def case_changes(of_a: Episodes, of_b: Episodes) -> list[CaseChange]:
    """Return the cases scored for both policies, b's worst first: lost successes, then by change in reward.

    Where a case was repeated, a's best episode is shown beside b's worst.
    """
    a, b = (_group(_scored(each), lambda episode: episode.scenario_key) for each in (of_a, of_b))
    changes = [_case_change(a[key], b[key]) for key in a if key in b]
    return sorted(changes, key=lambda each: (not each.lost_success, each.delta))


def policy_labels(played: Mapping[str, Episodes], origin: Mapping[str, RunContext]) -> dict[str, str]:
    """Return a unique label for each policy, adding its run's name and then its run's id where needed.

    A sampled model's says so, wherever it is shown.
    """
    labels = {}
    for name, episodes in played.items():
        policy, run = episodes[0].policy, origin[name]
        label = name if name == policy else f"{run.name}: {policy}"
        labels[name] = f"{label} (sampled)" if run.temperatures.get(policy) else label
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


def _mean_reward(scored: Episodes) -> float:
    return fmean(map(_reward, scored))


def _case_change(a: Episodes, b: Episodes) -> CaseChange:
    before, after = (success_rate(each.success for each in side) for side in (a, b))
    return CaseChange(
        a=max(a, key=_reward),
        b=min(b, key=_reward),
        delta=_mean_reward(b) - _mean_reward(a),
        success_delta=None if before is None or after is None else after - before,
        a_result=formatting.case_result(a),
        b_result=formatting.case_result(b),
    )


def _align_scenarios(policies: Sequence[Episodes], ambiguous: set[str]) -> list[_ScenarioMeans]:
    """Return each policy's means, with a scenario at the same index for all policies."""
    by_key = [_group(_scored(episodes), lambda each: each.scenario_key) for episodes in policies]
    rows = {key: row for row, key in enumerate(dict.fromkeys(key for own in by_key for key in own))}
    cases: dict[str, int] = {}
    aligned = []
    for own in by_key:
        table = np.full((len(rows), 3), np.nan)
        table[[rows[key] for key in own]] = np.array(
            [
                (
                    cases.setdefault(_case_key(repeats[0], ambiguous), len(cases)),
                    _mean_reward(repeats),
                    success_rate(each.success for each in repeats),
                )
                for repeats in own.values()
            ],
            float,
        ).reshape(-1, 3)
        aligned.append(_ScenarioMeans(np.nan_to_num(table[:, 0]).astype(np.int64), table[:, 1], table[:, 2]))
    return aligned


def _rewards_and_successes(played: _ScenarioMeans) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the rewards and the success rates by case, as `estimates.Weighted` rows."""
    return _mean_by_case(played.case, played.reward), _mean_by_case(played.case, played.success)


def _mean_by_case(cases: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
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


def _score_fields(name: str, episodes: Episodes, ambiguous: set[str]) -> dict[str, Any]:
    outcomes = Counter(episode.outcome for episode in episodes)
    (means,) = _align_scenarios([episodes], ambiguous)
    rewards = _mean_by_case(means.case, means.reward)
    reward = estimates.weighted_mean(rewards) if len(rewards) else None
    samples = max(Counter(episode.scenario_key for episode in episodes).values())
    passes = _passes_by_case(episodes, means.case, samples)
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
    episodes: Episodes, cases: NDArray[np.int64], samples: int
) -> dict[str, NDArray[np.float64]]:
    """Return pass@k for each k, as `estimates.Weighted` rows. `cases` has each scored scenario's case.

    A scenario with fewer than k verdicts is left out of that k. Keeping it only where it has already
    succeeded would flatter the policy, and counting its missing samples as failures would wrong it.
    """
    verdicts = [
        [each.success for each in repeats if each.success is not None]
        for repeats in _group(_scored(episodes), lambda each: each.scenario_key).values()
    ]
    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))}) if any(verdicts) else []
    return {
        str(k): _mean_by_case(cases, np.array([estimates.pass_at_k(len(v), sum(v), k) for v in verdicts]))
        for k in sizes
    }


def _test_pair(pair: Pair, of_a: _ScenarioMeans, of_b: _ScenarioMeans, a: RunContext, b: RunContext) -> None:
    """Fill in the pair's statistics by a paired or an unpaired test, unless it is not comparable."""
    has_a, has_b = ~np.isnan(of_a.reward), ~np.isnan(of_b.reward)
    shares_any = (has_a & has_b).any()
    if shares_any and not (a.ignores_seeds or b.ignores_seeds):
        _test_paired(pair, of_a, of_b)
    elif has_a.any() and has_b.any() and (shares_any or a.subject == b.subject):
        _test_unpaired(pair, of_a, of_b)


def _test_paired(pair: Pair, a: _ScenarioMeans, b: _ScenarioMeans) -> None:
    gains = b.reward - a.reward
    gains[np.abs(gains) <= 1e-12 * np.maximum(np.abs(a.reward), np.abs(b.reward))] = 0
    rewards, successes = _rewards_and_successes(
        _ScenarioMeans((a.case << 32) + b.case, gains, b.success - a.success)
    )
    wins, losses = (int(np.count_nonzero(each)) for each in (rewards[:, 0] > 0, rewards[:, 0] < 0))
    pair.n, pair.wins, pair.ties, pair.losses = len(rewards), wins, len(rewards) - wins - losses, losses
    _set_reward(pair, *estimates.paired_test(rewards))
    if len(successes):
        _set_success(pair, *estimates.paired_test(successes), estimates.effective_sample_size(successes))
        pair.success_changes = int(np.count_nonzero(successes[:, 0]))
        pair.detectable_gain = estimates.detectable_gain(successes)


def _test_unpaired(pair: Pair, of_a: _ScenarioMeans, of_b: _ScenarioMeans) -> None:
    (rewards_a, successes_a), (rewards_b, successes_b) = map(_rewards_and_successes, (of_a, of_b))
    pair.paired, pair.n = False, min(len(rewards_a), len(rewards_b))
    _set_reward(pair, *estimates.unpaired_test(rewards_a, rewards_b))
    if len(successes_a) and len(successes_b):
        cases = min(map(estimates.effective_sample_size, (successes_a, successes_b)))
        _set_success(pair, *estimates.unpaired_test(successes_a, successes_b), cases)


def _set_reward(pair: Pair, estimate: estimates.Estimate, p_value: float) -> None:
    pair.delta, pair.p_value = estimate.value, p_value
    pair.ci_low, pair.ci_high = estimate.interval() or (None, None)


def _set_success(pair: Pair, estimate: estimates.Estimate, p_value: float, cases: float) -> None:
    pair.success_delta, pair.success_p_value = estimate.value, p_value
    interval = estimates.rate_difference_interval(estimate, cases)
    pair.success_ci_low, pair.success_ci_high = interval or (None, None)


def _find_ambiguous_prompts(policies: Iterable[Sequence[EpisodeSummary]]) -> set[str]:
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
