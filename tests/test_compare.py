import csv
import io
import random

import pytest
from scipy.stats import binomtest, ttest_1samp, ttest_ind, ttest_rel

from rollboard.backend.evaluation import compare as comparing
from rollboard.backend.evaluation.compare import Origin, by_policy, case_changes
from rollboard.backend.evaluation.estimates import holm
from rollboard.backend.evaluation.tables import as_csv
from rollboard.backend.evaluation.verdicts import tone
from rollboard.backend.records import EpisodeSummary


def compare(episodes, **origins):
    return comparing.compare(by_policy(episodes), origins)


def changed(episodes, **changes):
    """Each change is a function of the case's number."""
    return [e.model_copy(update={name: make(e.seed) for name, make in changes.items()}) for e in episodes]


def played(policy, rewards, run="r"):
    return [
        EpisodeSummary(
            **{"id": 0, "run_id": run, "split": "held_out", "policy": policy, "step": 0, "group": None},
            **{"scenario": "odd" if case % 2 else "even", "scenario_key": str(case), "seed": case},
            **{"outcome": "unscored" if reward is None else "scored", "reward": reward, "rewards": {}},
            **{
                "advantage": None,
                "success": None if reward is None else reward == 1,
                "question": "",
                "reply": "",
            },
        )
        for case, reward in enumerate(rewards)
    ]


def test_the_interval_is_scipys_paired_one():
    rng = random.Random(0)
    a = [rng.random() for _ in range(30)]
    b = [value + rng.gauss(0.2, 0.1) for value in a]
    (pair,) = compare(played("a", a) + played("b", b)[::-1]).pairs
    assert (pair.ci_low, pair.ci_high) == pytest.approx(tuple(ttest_rel(b, a).confidence_interval()))
    assert (pair.n, pair.verdict) == (30, "better")
    assert compare(played("b", b) + played("a", a)).pairs[0].verdict == "worse"


def test_unscored_episodes_are_counted_and_left_out():
    result = compare(played("a", [1, None, 5, 0]) + played("b", [1, 1, None, 1]) + played("dead", [None] * 4))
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
    (pair,) = compare((played("a", [0] * cases) + played("b", [1] * cases)) * repeats).pairs
    assert (pair.n, pair.verdict) == (cases, verdict)


@pytest.mark.parametrize("cases", [8, 30, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("paired", [True, False])
def test_of_1000_pairs_of_equal_policies_at_most_7_percent_get_a_winner(cases, kind, paired):
    rng = random.Random(f"{cases} {kind} {paired}")
    sides = {name: played(name, [0] * cases) for name in "ab"}
    origins, winners = {"r": Origin(ignores_seeds=not paired)}, 0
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
        compare([e for name in "abcdef" for e in played(name, rng.choices([0, 1], k=30))]) for _ in range(200)
    ]
    assert sum(any(pair.verdict != "unclear" for pair in trial.pairs) for trial in trials) <= 0.07 * 200
    tempting = [
        pair for trial in trials for pair in trial.pairs if pair.ci_low > 0 and pair.verdict == "unclear"
    ]
    assert len(tempting) > 20
    assert all("chance can do that in one of 15 comparisons" in pair.explanation for pair in tempting)
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_policys_intervals_are_scipys():
    rewards = [1, 0, 0.5, 1, 1, 0, 1, 0.2]
    (score,) = compare(played("a", rewards)).policies
    assert score.reward_interval == pytest.approx(tuple(ttest_1samp(rewards, 0).confidence_interval()))
    assert score.success_interval == pytest.approx(tuple(binomtest(4, 8).proportion_ci(method="wilson")))


def test_cases_that_all_go_alike_still_leave_doubt():
    never, again, always = (played(name, [value] * 10) for name, value in zip("abc", (0, 0, 1), strict=True))
    tied, swept, _ = compare(never + again + always).pairs
    bound = binomtest(0, 10).proportion_ci().high
    assert (tied.success_ci_low, tied.success_ci_high) == pytest.approx((-bound, bound))
    assert (swept.success_ci_low, swept.success_ci_high) == pytest.approx((1 - 2 * bound, 1))
    assert [(pair.wins, pair.ties, pair.losses) for pair in (tied, swept)] == [(0, 10, 0), (10, 0, 0)]


@pytest.mark.parametrize("paired", [True, False])
def test_seeds_that_give_the_same_two_cases_count_as_two(paired):
    a, b = (
        changed(played(name, [value] * 60), transcript=lambda seed, name=name: f"{name}{seed % 2}")
        for name, value in (("a", 0), ("b", 1))
    )
    result = compare(a + b, r=Origin(ignores_seeds=not paired))
    assert (result.pairs[0].n, result.pairs[0].delta, result.pairs[0].verdict) == (2, 1, "unclear")
    assert (result.policies[0].scored, result.policies[0].cases) == (60, 2)


def test_a_repeated_scenario_weighs_no_more_than_another():
    episodes = played("a", [1, 0])
    (score,) = compare([*episodes, *episodes[:1] * 8]).policies
    assert (score.scored, score.cases, score.mean_reward, score.success_rate) == (10, 2, 0.5, 0.5)


def test_runs_with_no_shared_case_are_unpaired_on_one_task_and_not_compared_on_two():
    a = played("a", [0.1, 0.2, 0.3, 0.2, 0.1], "x")
    b = changed(played("b", [0.9, 0.8, 0.7, 0.8, 0.6], "y"), scenario_key=lambda seed: f"other {seed}")
    (pair,) = compare(a + b, x=Origin("one", "bank"), y=Origin("two", "bank")).pairs
    assert (pair.paired, pair.wins, pair.verdict) == (False, None, "better")
    assert "5 unpaired cases" in pair.explanation
    (pair,) = compare(a + b, x=Origin("one", "bank"), y=Origin("two", "maze")).pairs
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
    a = changed(played("a", [0] * 20), success=lambda seed: seed % 2 == 0)
    (pair,) = compare(a + changed(played("b", [5] * 20), success=succeeds)).pairs
    assert (pair.summary, tone(pair)) == (summary, colour)


def test_lost_successes_come_first_then_the_largest_drops():
    changes = case_changes(played("a", [0, 9, 1, 3, None, 2]), played("b", [1, 2, 0.9, 2, 0, 2]))
    assert [(each.a.seed, each.is_regression) for each in changes] == [
        (2, True),
        (1, True),
        (3, True),
        (5, False),
        (0, False),
    ]


def test_in_the_csv_names_stay_text_and_numbers_stay_numbers():
    formula = '=HYPERLINK("x","a,\nb")'
    episodes = played(formula, [1, 0.5]) + changed(played("-b", [-1, -2]), scenario=lambda _: " @é")
    rows = list(csv.DictReader(io.StringIO(as_csv(compare(episodes)).removeprefix("\ufeff"), newline="")))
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
    result = compare(played("trained", [0, 0], "x") + played("trained", [1, 1], "y"))
    assert [(each.name, each.mean_reward) for each in result.policies] == [("x:trained", 0), ("y:trained", 1)]


def test_success_has_its_own_paired_interval():
    a, b = [0, 0, 1, 0, 0, 1, 0, 0], [1, 1, 1, 0, 1, 0, 1, 1]
    (pair,) = compare(played("a", a) + played("b", b)).pairs
    expected = tuple(ttest_rel(b, a).confidence_interval())
    assert (pair.success_ci_low, pair.success_ci_high) == pytest.approx((expected[0], 1)), "cut at 100 points"


def test_cases_that_a_seed_did_not_pick_are_not_paired():
    a, b = [0.1, 0.9, 0.4, 0.6, 0.2, 0.8, 0.5], [0.15, 0.95, 0.45, 0.65, 0.25, 0.86, 0.55, 0.3]
    episodes = played("a", a) + played("b", b)
    (paired,), (unpaired,) = compare(episodes).pairs, compare(episodes, r=Origin(ignores_seeds=True)).pairs
    assert (paired.paired, paired.verdict) == (True, "better")
    assert (unpaired.paired, unpaired.n, unpaired.verdict) == (False, 7, "unclear")
    expected = tuple(ttest_ind(b, a, equal_var=False).confidence_interval())
    assert (unpaired.ci_low, unpaired.ci_high) == pytest.approx(expected)
