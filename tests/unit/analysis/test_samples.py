"""Several samples of a case: pass@k, intervals that count cases, and the gain that the cases could show."""

import csv
import io
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from rollboard.backend.analysis import compare as comparing
from rollboard.backend.analysis import estimates, tables
from rollboard.backend.analysis.compare import RunContext, case_changes
from rollboard.backend.analysis.report import render_html
from rollboard.backend.analysis.verdicts import headline_pairs, power_notes
from unit.analysis.test_compare import compare, make_episodes, with_fields


def sampled(policy, cases, run="r"):
    """Return episodes from a list of rewards for each case."""
    return [each for sample in zip(*cases, strict=True) for each in make_episodes(policy, sample, run)]


def weighted(values):
    return np.column_stack([values, np.ones(len(values))])


def test_pass_at_k_is_the_share_of_subsets_with_a_success():
    cases = [[1] * wins + [0] * (6 - wins) for wins in (0, 1, 2, 5, 6)]
    (score,) = compare(sampled("a", cases)).policies
    counted = {str(k): fmean(fmean(map(any, combinations(case, k))) for case in cases) for k in (1, 2, 4, 6)}
    assert score.pass_at_k == pytest.approx(counted)
    assert (score.samples, score.cases, score.success_rate) == (6, 5, score.pass_at_k["1"])
    assert score.scenarios[1].pass_at_k["6"] == 1


def test_a_case_with_fewer_than_k_scored_samples_is_left_out_of_that_k():
    result = compare(sampled("a", [[1, None, None, None], [0, 0, 1, None], [0, 0, 0, None], [None] * 4]))
    (score,) = result.policies
    assert score.pass_at_k == {"1": pytest.approx(4 / 9), "2": pytest.approx(1 / 3), "4": None}
    assert score.pass_at_k_cases == {"1": 3, "2": 2, "4": 0}
    (row,) = tables.pass_at_k_table(result)
    assert row["pass@2"].endswith("2 of 3 cases)")
    assert row["pass@4"] == "-"
    assert f"<td>{row['pass@2']}</td>" in render_html(result, [], lambda _: [])
    row = next(csv.DictReader(io.StringIO(tables.render_csv(result))))
    assert (float(row["pass_at_2"]), row["pass_at_2_cases"], row["pass_at_4"]) == (1 / 3, "2", "")


def test_a_task_without_success_has_no_pass_at_k_and_no_detectable_gain():
    episodes = sampled("a", [[1, 0]] * 9) + sampled("b", [[0, 1]] * 9)
    result = compare(with_fields(episodes, success=lambda _: None))
    assert (result.policies[0].pass_at_k, result.pairs[0].detectable_gain) == ({}, None)
    assert power_notes(result, result.pairs) == []


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("samples", [1, 4])
def test_duplicating_every_episode_narrows_no_interval(samples, paired):
    rng = np.random.default_rng(0)
    episodes = [e for name in "ab" for e in sampled(name, rng.integers(2, size=(20, samples)).tolist())]
    once, often = (compare(episodes * n, r=RunContext(ignores_seeds=not paired)) for n in (1, 8))
    assert once.pairs == often.pairs
    for before, after in zip(once.policies, often.policies, strict=True):
        for a, b in zip([before, *before.scenarios], [after, *after.scenarios], strict=True):
            assert b.scored == 8 * a.scored
            assert (a.cases, a.reward_interval, a.success_interval) == (
                b.cases,
                b.reward_interval,
                b.success_interval,
            )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(0.5, 0.5), (2, 2), (0.3, 2)], ids=["all or nothing", "mixed", "rare"])
def test_intervals_cover_near_95_percent_with_8_correlated_samples_a_case(shape):
    """Both policies' chances on a case are drawn from one beta distribution, and are often the same."""
    rng, cases, trials, truth = np.random.default_rng(0), 40, 400, shape[0] / sum(shape)
    sides = {name: sampled(name, [[0] * 8] * cases) for name in "ab"}
    covered, winners = [], 0
    for _ in range(trials):
        shared = rng.beta(*shape, cases)
        for episodes in sides.values():
            chance = np.where(rng.random(cases) < 0.5, shared, rng.beta(*shape, cases))
            for episode, won in zip(
                episodes, (rng.random((8, cases)) < chance).ravel().tolist(), strict=True
            ):
                vars(episode).update(reward=float(won), success=won)
        result = comparing.compare(sides)
        score, (pair,) = result.policies[0], result.pairs
        spread = 1.96 * (score.success_rate * (1 - score.success_rate) / (8 * cases)) ** 0.5
        checks = [
            (truth, score.success_interval),
            (truth, score.reward_interval),
            (truth, score.scenarios[0].success_interval),
            (0, (pair.success_ci_low, pair.success_ci_high)),
            (0, (pair.ci_low, pair.ci_high)),
            (truth, (score.success_rate - spread, score.success_rate + spread)),
        ]
        covered.append([low <= value <= high for value, (low, high) in checks])
        winners += pair.verdict != "unclear"
    *ours, counting_samples = np.mean(covered, axis=0)
    assert all(0.91 <= each <= 0.985 for each in ours), ours
    assert counting_samples < 0.85
    assert winners <= 0.07 * trials


def power(draw):
    """Return how often the paired test finds a gain in 1,000 draws of differences."""
    return fmean(estimates.paired_test(weighted(draw()))[1] < 0.05 for _ in range(1000))


@pytest.mark.parametrize(("cases", "changing"), [(60, 0.4), (160, 0.2), (500, 0.1)])
def test_the_detectable_gain_is_found_four_times_in_five(cases, changing):
    rng, each_way = np.random.default_rng(0), round(cases * changing / 2)
    gain = estimates.detectable_gain(weighted([1, -1] * each_way + [0] * (cases - 2 * each_way)))

    def with_mean(mean):
        share = changing + mean**2  # This keeps the spread.
        return lambda: rng.choice([1, -1, 0], cases, p=[(share + mean) / 2, (share - mean) / 2, 1 - share])

    assert 0.75 <= power(with_mean(gain)) <= 0.86
    assert power(with_mean(gain / 2)) < 0.4


def test_the_detectable_gain_holds_for_sampled_cases():
    rng = np.random.default_rng(0)

    def draw(gain):
        chance = rng.uniform(0.2, 0.7, 40)
        return (rng.binomial(8, chance + gain) - rng.binomial(8, chance)) / 8

    gain = fmean(estimates.detectable_gain(weighted(draw(0))) for _ in range(50))
    assert 0.75 <= power(lambda: draw(gain)) <= 0.86


@pytest.mark.parametrize("cases", [12, 90])
def test_where_no_case_differed_the_gain_is_that_of_cases_which_only_improve(cases):
    (pair,) = compare(make_episodes("a", [0] * cases) + make_episodes("b", [0] * cases)).pairs
    rng = np.random.default_rng(0)
    assert 0.75 <= power(lambda: rng.random(cases) < pair.detectable_gain) <= 0.86
    assert f"No case differed in success; if none got worse, these {cases} would detect" in pair.explanation


@pytest.mark.parametrize(
    ("a", "b", "ending"),
    [
        (
            [0, 1] * 16 + [0] * 128,
            [1, 0] * 16 + [0] * 128,
            "10 points or more (80% power at the 5% level), and could miss a smaller one.",
        ),
        ([0] * 5, [1] * 5, "too few cases to reliably detect a gain in success of any size."),
        ([0] * 9, [1] * 9, "Wins 9, ties 0, losses 0."),
    ],
)
def test_only_an_unclear_verdict_says_what_could_have_been_shown(a, b, ending):
    (pair,) = compare(make_episodes("a", a) + make_episodes("b", b)).pairs
    assert pair.explanation.endswith(ending)


def test_greedy_and_sampled_models_are_not_tested_against_each_other():
    temperatures = {"base": 1, "base+greedy": 0, "trained": 1, "trained+greedy": 0}
    episodes = [e for n, name in enumerate([*temperatures, "expert"]) for e in make_episodes(name, [n] * 20)]
    result = compare(episodes, r=RunContext(temperatures=temperatures))
    untested = [pair for pair in result.pairs if not pair.n]
    assert [{temperatures[pair.a], temperatures[pair.b]} for pair in untested] == [{0, 1}] * 4
    assert all("One is greedy and the other sampled" in pair.explanation for pair in untested)
    assert len(tables.pair_table(result)) == 6
    assert [pair.summary.split()[:2] for pair in headline_pairs(result)] == [
        ["trained", "(sampled)"],
        ["trained+greedy", "earns"],
    ]


def test_one_failed_sample_is_no_regression_where_success_rose():
    worse, better = case_changes(
        sampled("a", [[1, 0, 0], [1, 1, 1]]), sampled("b", [[1, 1, 0], [1, 0, None]])
    )
    assert (better.is_regression, better.b_result) == (False, "◐ 2 of 3  0.667")
    assert (worse.lost_success, worse.a_result, worse.b_result) == (
        True,
        "✓ 3 of 3  1.000",
        "◐ 1 of 2  0.500",
    )


def test_a_note_explains_an_interval_that_leaves_out_0_with_no_verdict():
    solved = {"a": 33, "b": 34, "c": 40}
    result = compare([e for name, n in solved.items() for e in make_episodes(name, [1] * n + [0] * (40 - n))])
    (note,) = [each for each in power_notes(result, result.pairs) if "c differs from b" in each]
    assert "The interval leaves out 0, but chance can do that in one of 3 comparisons." in note
