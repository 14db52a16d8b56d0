"""Comparing policies: agreement with scipy, false-positive rates, verdicts and the CSV."""

import csv
import io
import random

import pytest
from scipy.stats import binomtest, ttest_1samp, ttest_ind, ttest_rel

from rollboard.backend.analysis import compare as comparing
from rollboard.backend.analysis.compare import RunContext, case_changes, group_by_policy
from rollboard.backend.analysis.estimates import holm_adjust, unpaired_test
from rollboard.backend.analysis.tables import render_csv
from rollboard.backend.analysis.verdicts import headline_pairs, verdict_tone
from rollboard.backend.schemas.runs import EpisodeSummary


def compare(episodes, **origins):
    return comparing.compare(group_by_policy(episodes), origins)


def with_fields(episodes, **changes):
    """Return copies of the episodes with fields replaced. Each change is a function of the case's number."""
    return [e.model_copy(update={name: make(e.seed) for name, make in changes.items()}) for e in episodes]


def make_episodes(policy, rewards, run="r"):
    return [
        EpisodeSummary(
            **{"id": 0, "run_id": run, "split": "held_out", "policy": policy, "step": 0, "group": None},
            **{"scenario": "odd" if case % 2 else "even", "scenario_key": str(case), "seed": case},
            **{"outcome": "unscored" if reward is None else "scored", "reward": reward, "rewards": {}},
            **{
                "advantage": None,
                "success": None if reward is None else reward == 1,
                "question": "Which?",
                "reply": "",
            },
        )
        for case, reward in enumerate(rewards)
    ]


def test_the_interval_is_scipys_paired_one():
    rng = random.Random(0)
    a = [rng.random() for _ in range(30)]
    b = [value + rng.gauss(0.2, 0.1) for value in a]
    (pair,) = compare(make_episodes("a", a) + make_episodes("b", b)[::-1]).pairs
    assert (pair.ci_low, pair.ci_high) == pytest.approx(tuple(ttest_rel(b, a).confidence_interval()))
    assert (pair.n, pair.verdict) == (30, "better")
    assert compare(make_episodes("b", b) + make_episodes("a", a)).pairs[0].verdict == "worse"


def test_unscored_episodes_are_counted_and_left_out():
    result = compare(
        make_episodes("a", [1, None, 5, 0])
        + make_episodes("b", [1, 1, None, 1])
        + make_episodes("dead", [None] * 4)
    )
    a, _, dead = result.policies
    assert (a.scored, a.unscored, a.mean_reward, a.success_rate) == (3, 1, 2, pytest.approx(1 / 3))
    assert [(each.name, each.mean_reward) for each in a.scenarios] == [("even", 3), ("odd", 0)]
    assert (dead.mean_reward, dead.success_rate) == (None, None)
    assert [(pair.n, pair.delta) for pair in result.pairs] == [(2, 0.5), (0, None), (0, None)]


@pytest.mark.parametrize(
    ("cases", "repeats", "verdict"),
    [(1, 1, "unclear"), (5, 1, "unclear"), (5, 9, "unclear"), (6, 1, "better")],
)
def test_a_few_wins_are_not_evidence_however_often_repeated(cases, repeats, verdict):
    (pair,) = compare((make_episodes("a", [0] * cases) + make_episodes("b", [1] * cases)) * repeats).pairs
    assert (pair.n, pair.verdict) == (cases, verdict)


@pytest.mark.slow
@pytest.mark.parametrize("cases", [8, 30, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("paired", [True, False])
def test_of_1000_pairs_of_equal_policies_at_most_7_percent_get_a_winner(cases, kind, paired):
    rng = random.Random(f"{cases} {kind} {paired}")
    sides = {name: make_episodes(name, [0] * cases) for name in "ab"}
    origins, winners = {"r": RunContext(ignores_seeds=not paired)}, 0
    for _ in range(1000):
        ease = [rng.betavariate(2, 2) for _ in range(cases)]
        for episodes in sides.values():
            for episode in episodes:
                chance = ease[episode.seed] if paired else rng.betavariate(2, 2)
                draw = float(rng.random() < chance) if kind == "binary" else chance + rng.expovariate(2)
                vars(episode)["reward"] = draw
        winners += comparing.compare(sides, origins).pairs[0].verdict != "unclear"
    assert winners <= 70
    assert winners > 0 or cases == 8, "a test that never finds anything would pass too"


def test_many_comparisons_at_once_are_corrected_for():
    rng = random.Random(0)
    trials = [
        compare([e for name in "abcdef" for e in make_episodes(name, rng.choices([0, 1], k=30))])
        for _ in range(200)
    ]
    assert sum(any(pair.verdict != "unclear" for pair in trial.pairs) for trial in trials) <= 0.07 * 200
    tempting = [
        pair for trial in trials for pair in trial.pairs if pair.ci_low > 0 and pair.verdict == "unclear"
    ]
    assert len(tempting) > 20
    assert all("chance can do that in one of 15 comparisons" in pair.explanation for pair in tempting)
    assert holm_adjust([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_policys_intervals_are_scipys():
    rewards = [1, 0, 0.5, 1, 1, 0, 1, 0.2]
    (score,) = compare(make_episodes("a", rewards)).policies
    assert score.reward_interval == pytest.approx(tuple(ttest_1samp(rewards, 0).confidence_interval()))
    assert score.success_interval == pytest.approx(tuple(binomtest(4, 8).proportion_ci(method="wilson")))


def test_identical_outcomes_still_give_a_success_interval_with_width():
    never, again, always = (
        make_episodes(name, [value] * 10) for name, value in zip("abc", (0, 0, 1), strict=True)
    )
    tied, swept, _ = compare(never + again + always).pairs
    bound = binomtest(0, 10).proportion_ci().high
    assert (tied.success_ci_low, tied.success_ci_high) == pytest.approx((-bound, bound))
    assert (swept.success_ci_low, swept.success_ci_high) == pytest.approx((1 - 2 * bound, 1))
    assert [(pair.wins, pair.ties, pair.losses) for pair in (tied, swept)] == [(0, 10, 0), (10, 0, 0)]


@pytest.mark.parametrize("paired", [True, False])
def test_seeds_that_give_the_same_two_cases_count_as_two(paired):
    a, b = (
        with_fields(
            make_episodes(name, [value] * 60),
            transcript=lambda seed, name=name: f"case{seed % 2} {name}{seed} answer{seed}",
        )
        for name, value in (("a", 0), ("b", 1))
    )
    result = compare(a + b, r=RunContext(ignores_seeds=not paired))
    assert (result.pairs[0].n, result.pairs[0].delta, result.pairs[0].verdict) == (2, 1, "unclear")
    assert (result.policies[0].scored, result.policies[0].cases) == (60, 2)


def test_seeds_behind_one_prompt_are_cases_if_the_same_reply_gets_different_answers():
    a, b = make_episodes("a", [1] + [0] * 19), make_episodes("b", [0] + [1] * 19)
    marked = [e.model_copy(update={"transcript": f"guess {e.policy} {e.reward}"}) for e in a + b]
    assert [(pair.n, pair.verdict) for pair in compare(marked).pairs] == [(20, "better")]


@pytest.mark.parametrize("weights", [[15] + [1] * 15, [10, 6, 4, 3, 2, 2, 2, 1], [8] * 8])
def test_repeated_cases_with_sampled_replies_seldom_give_a_winner(weights):
    rng, winners = random.Random(0), 0
    case = [number for number, weight in enumerate(weights) for _ in range(weight)]
    for _ in range(300):
        skill = {name: [rng.random() for _ in weights] for name in "ab"}
        episodes = [e for name in "ab" for e in make_episodes(name, [skill[name][each] for each in case])]
        marked = with_fields(episodes, transcript=lambda seed: f"case{case[seed]} reply{seed} answer")
        winners += compare(marked).pairs[0].verdict != "unclear"
    assert winners <= 0.07 * 300


@pytest.mark.parametrize(("few", "many", "rate"), [(8, 200, 0.9), (8, 30, 0.8), (30, 200, 0.95)])
def test_unpaired_sides_of_unequal_size_seldom_give_a_winner(few, many, rate):
    rng = random.Random(0)
    trials = (
        unpaired_test(*([(float(rng.random() < rate), 1) for _ in range(n)] for n in (few, many)))
        for _ in range(1000)
    )
    assert sum(p_value < 0.05 for _, p_value in trials) <= 70


def test_a_clear_change_in_success_alone_is_reported():
    a = with_fields(make_episodes("a", [0, 2] * 10), success=lambda _: True)
    (pair,) = compare(a + with_fields(make_episodes("b", [2, 0] * 10), success=lambda _: False)).pairs
    assert (pair.verdict, verdict_tone(pair)) == ("unclear", "warning")
    assert pair.summary == "b succeeds less often than a, with no clear difference in reward"


def test_a_repeated_scenario_weighs_no_more_than_another():
    episodes = make_episodes("a", [1, 0])
    (score,) = compare([*episodes, *episodes[:1] * 8]).policies
    assert (score.scored, score.cases, score.mean_reward, score.success_rate) == (10, 2, 0.5, 0.5)


def test_runs_with_no_shared_case_are_unpaired_on_one_task_and_not_compared_on_two():
    a = make_episodes("a", [0.1, 0.2, 0.3, 0.2, 0.1], "x")
    b = with_fields(
        make_episodes("b", [0.9, 0.8, 0.7, 0.8, 0.6], "y"), scenario_key=lambda seed: f"other {seed}"
    )
    (pair,) = compare(a + b, x=RunContext("one", "bank"), y=RunContext("two", "bank")).pairs
    assert (pair.paired, pair.wins, pair.verdict) == (False, None, "better")
    assert "5 unpaired cases" in pair.explanation
    (pair,) = compare(a + b, x=RunContext("one", "bank"), y=RunContext("two", "maze")).pairs
    assert (pair.delta, pair.summary) == (None, "two: b cannot be compared with one: a")


@pytest.mark.parametrize(
    ("succeeds", "summary", "colour"),
    [
        (lambda _: True, "b is better than a", "good"),
        (
            lambda seed: seed % 2 == 0,
            "b earns more reward than a, but is not shown to succeed more often",
            "warning",
        ),
        (lambda _: False, "b earns more reward than a, but succeeds less often", "warning"),
    ],
)
def test_more_reward_is_not_called_better_unless_success_follows(succeeds, summary, colour):
    a = with_fields(make_episodes("a", [0] * 20), success=lambda seed: seed % 2 == 0)
    (pair,) = compare(a + with_fields(make_episodes("b", [5] * 20), success=succeeds)).pairs
    assert (pair.summary, verdict_tone(pair)) == (summary, colour)


def test_lost_successes_come_first_then_the_largest_drops():
    changes = case_changes(
        make_episodes("a", [0, 9, 1, 3, None, 2]), make_episodes("b", [1, 2, 0.9, 2, 0, 2])
    )
    assert [(each.a.seed, each.is_regression) for each in changes] == [
        (2, True),
        (1, True),
        (3, True),
        (5, False),
        (0, False),
    ]


def test_in_the_csv_names_stay_text_and_numbers_stay_numbers():
    formula = '=HYPERLINK("x","a,\nb")'
    episodes = make_episodes(formula, [1, 0.5]) + with_fields(
        make_episodes("-b", [-1, -2]), scenario=lambda _: " @é"
    )
    rows = list(csv.DictReader(io.StringIO(render_csv(compare(episodes)).removeprefix("\ufeff"), newline="")))
    assert [(row["kind"], row["policy"], row["scenario"]) for row in rows] == [
        ("policy", f"'{formula}", ""),
        ("policy", "'-b", ""),
        ("scenario", f"'{formula}", "even"),
        ("scenario", f"'{formula}", "odd"),
        ("scenario", "'-b", "' @é"),
        ("pair", "'-b", ""),
    ]
    assert (rows[1]["mean_reward"], rows[-1]["delta"], rows[-1]["losses"]) == ("-1.5", "-2.25", "2")


def test_policies_of_two_runs_stay_apart():
    result = compare(make_episodes("trained", [0, 0], "x") + make_episodes("trained", [1, 1], "y"))
    assert [(each.name, each.mean_reward) for each in result.policies] == [("x:trained", 0), ("y:trained", 1)]


def test_success_has_its_own_paired_interval():
    a, b = [0, 0, 1, 0, 0, 1, 0, 0], [1, 1, 1, 0, 1, 0, 1, 1]
    (pair,) = compare(make_episodes("a", a) + make_episodes("b", b)).pairs
    expected = tuple(ttest_rel(b, a).confidence_interval())
    assert (pair.success_ci_low, pair.success_ci_high) == pytest.approx((expected[0], 1)), "cut at 100 points"


def test_cases_that_a_seed_did_not_pick_are_not_paired():
    a, b = [0.1, 0.9, 0.4, 0.6, 0.2, 0.8, 0.5], [0.15, 0.95, 0.45, 0.65, 0.25, 0.86, 0.55, 0.3]
    episodes = make_episodes("a", a) + make_episodes("b", b)
    (paired,), (apart,) = compare(episodes).pairs, compare(episodes, r=RunContext(ignores_seeds=True)).pairs
    assert (paired.paired, paired.verdict) == (True, "better")
    assert (apart.paired, apart.n, apart.verdict) == (False, 7, "unclear")
    expected = tuple(ttest_ind(b, a, equal_var=False).confidence_interval())
    assert (apart.ci_low, apart.ci_high) == pytest.approx(expected, rel=0.01)


def test_a_checkpoint_that_is_played_beside_trained_makes_the_headline():
    usual = [each for name in ("base", "warm-start", "trained") for each in make_episodes(name, [0, 1])]
    for extra, expected in [
        ([], ["base", "warm-start"]),
        (make_episodes("r:checkpoint-5", [1, 1]), ["r:checkpoint-5"]),
    ]:
        pairs = headline_pairs(compare(usual + extra))
        assert [name for pair in pairs for name in (pair.a, pair.b) if name != "trained"] == expected
