import random

import pytest
from scipy.stats import ttest_ind, ttest_rel

from rollboard.backend.evaluation.compare import compare
from rollboard.backend.records import EpisodeSummary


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


def test_equal_policies_seldom_get_a_winner():
    rng = random.Random(0)
    trials = (
        compare([e for name in "abcd" for e in played(name, rng.choices([0, 1], k=30))]) for _ in range(300)
    )
    assert sum(any(pair.verdict != "unclear" for pair in trial.pairs) for trial in trials) <= 0.07 * 300


def test_policies_of_two_runs_stay_apart():
    result = compare(played("trained", [0, 0], "x") + played("trained", [1, 1], "y"))
    assert [(each.name, each.mean_reward) for each in result.policies] == [("x:trained", 0), ("y:trained", 1)]


def test_success_has_its_own_paired_interval():
    a, b = [0, 0, 1, 0, 0, 1, 0, 0], [1, 1, 1, 0, 1, 0, 1, 1]
    (pair,) = compare(played("a", a) + played("b", b)).pairs
    expected = tuple(ttest_rel(b, a).confidence_interval())
    assert (pair.success_ci_low, pair.success_ci_high) == pytest.approx(expected)


def test_cases_that_a_seed_did_not_pick_are_not_paired():
    a, b = [0.1, 0.9, 0.4, 0.6, 0.2, 0.8, 0.5], [0.15, 0.95, 0.45, 0.65, 0.25, 0.86, 0.55, 0.3]
    episodes = played("a", a) + played("b", b)
    (paired,), (unpaired,) = compare(episodes).pairs, compare(episodes, ["r"]).pairs
    assert (paired.paired, paired.verdict) == (True, "better")
    assert (unpaired.paired, unpaired.n, unpaired.verdict) == (False, 7, "unclear")
    expected = tuple(ttest_ind(b, a, equal_var=False).confidence_interval())
    assert (unpaired.ci_low, unpaired.ci_high) == pytest.approx(expected)
