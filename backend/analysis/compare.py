"""Scoring policies on held-out episodes, and testing the differences between them.

The unit of evidence is the case, not the episode: `scores` reduces episodes to cases. The statistics are in
`estimates`, and the wording in `verdicts`.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.analysis import estimates
from rollboard.backend.analysis.estimates import ALPHA
from rollboard.backend.analysis.scores import (
    Episodes,
    ScenarioMeans,
    align_scenarios,
    find_ambiguous_prompts,
    group_episodes,
    mean_by_case,
    mean_reward,
    score_fields,
    scored,
    total_scenarios,
)
from rollboard.backend.analysis.verdicts import explain_drop, explain_pair, headline_pairs
from rollboard.backend.core.episodes import success_rate
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import (
    CaseChange,
    Comparison,
    Pair,
    PolicyScore,
    Score,
    mixes_decoding,
)
from rollboard.backend.schemas.runs import EpisodeSummary


@dataclass(frozen=True)
class RunContext:
    """What a comparison needs to know about a policy's run."""

    name: str = ""
    subject: Hashable = None  # Equal for runs whose cases are drawn from one task.
    ignores_seeds: bool = False  # Its server ignores seeds, so a scenario does not identify a case.
    temperatures: Mapping[str, float] = field(default_factory=dict)  # Of its models, by policy. 0 is greedy.
    constrained: bool = False  # Its models were held to legal replies.


def group_by_policy(episodes: Episodes) -> dict[str, list[EpisodeSummary]]:
    """Group episodes by policy name, which is "RUN_ID:POLICY" if they come from several runs."""
    several_runs = len({episode.run_id for episode in episodes}) > 1
    return group_episodes(
        episodes, lambda each: f"{each.run_id}:{each.policy}" if several_runs else each.policy
    )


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
    labels, ambiguous = policy_labels(played, origin), find_ambiguous_prompts(played.values())
    totals = {name: total_scenarios(episodes, ambiguous) for name, episodes in played.items()}
    policies = [
        PolicyScore(
            **score_fields(name, episodes, totals[name]),
            run_id=episodes[0].run_id,
            policy=episodes[0].policy,
            label=labels[name],
            ignores_seeds=origin[name].ignores_seeds,
            temperature=origin[name].temperatures.get(episodes[0].policy),
            constrained=origin[name].constrained and episodes[0].policy in origin[name].temperatures,
            scenarios=[
                Score(**score_fields(scenario, own, total_scenarios(own, ambiguous)))
                for scenario, own in group_episodes(episodes, lambda e: e.scenario).items()
            ],
        )
        for name, episodes in played.items()
    ]
    cases = dict(zip(played, align_scenarios(list(totals.values())), strict=True))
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
    of_a, of_b = (group_episodes(episodes, lambda each: each.scenario) for episodes, *_ in sides)
    tested: list[tuple[str, float, float]] = []
    for name in [each for each in of_a if each in of_b] if len(of_a) > 1 else []:
        a, b = align_scenarios([total_scenarios(side[name], ambiguous) for side in (of_a, of_b)])
        own = Pair(a="", b="", n=0)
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
    a, b = (group_episodes(scored(each), lambda episode: episode.scenario_key) for each in (of_a, of_b))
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


def _case_change(a: Episodes, b: Episodes) -> CaseChange:
    before, after = (success_rate(each.success for each in side) for side in (a, b))
    return CaseChange(
        a=max(a, key=lambda each: each.reward or 0.0),
        b=min(b, key=lambda each: each.reward or 0.0),
        delta=mean_reward(b) - mean_reward(a),
        success_delta=None if before is None or after is None else after - before,
        a_result=formatting.case_result(a),
        b_result=formatting.case_result(b),
    )


def _rewards_and_successes(played: ScenarioMeans) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the rewards and the success rates by case, as `estimates.Weighted` rows."""
    return mean_by_case(played.case, played.reward), mean_by_case(played.case, played.success)


def _test_pair(pair: Pair, of_a: ScenarioMeans, of_b: ScenarioMeans, a: RunContext, b: RunContext) -> None:
    """Fill in the pair's statistics by a paired or an unpaired test, unless it is not comparable."""
    has_a, has_b = ~np.isnan(of_a.reward), ~np.isnan(of_b.reward)
    shares_any = (has_a & has_b).any()
    if shares_any and not (a.ignores_seeds or b.ignores_seeds):
        _test_paired(pair, of_a, of_b)
    elif has_a.any() and has_b.any() and (shares_any or a.subject == b.subject):
        _test_unpaired(pair, of_a, of_b)


def _test_paired(pair: Pair, a: ScenarioMeans, b: ScenarioMeans) -> None:
    gains = b.reward - a.reward
    gains[np.abs(gains) <= 1e-12 * np.maximum(np.abs(a.reward), np.abs(b.reward))] = 0
    rewards, successes = _rewards_and_successes(
        ScenarioMeans((a.case << 32) + b.case, gains, b.success - a.success)
    )
    wins, losses = (int(np.count_nonzero(each)) for each in (rewards[:, 0] > 0, rewards[:, 0] < 0))
    pair.n, pair.wins, pair.ties, pair.losses = len(rewards), wins, len(rewards) - wins - losses, losses
    _set_reward(pair, *estimates.paired_test(rewards))
    if len(successes):
        _set_success(pair, *estimates.paired_test(successes), estimates.effective_sample_size(successes))
        pair.success_changes = int(np.count_nonzero(successes[:, 0]))
        pair.detectable_gain = estimates.detectable_gain(successes)


def _test_unpaired(pair: Pair, of_a: ScenarioMeans, of_b: ScenarioMeans) -> None:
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
