"""A run's verdict, scenarios that got worse, and the headline of two runs."""

import random

import pytest

from rollboard.backend.analysis.verdicts import headline_pairs, run_verdict, worse_scenarios
from unit.analysis.test_compare import compare, make_episodes


def play(**policies):
    """Compare policies that win the given numbers of 40 even and 40 odd cases."""
    return compare(
        [
            episode
            for name, wins in policies.items()
            for episode in make_episodes(
                name.replace("_", "-"), [float(n // 2 < wins[n % 2]) for n in range(80)]
            )
        ]
    )


@pytest.mark.parametrize(
    ("policies", "tone", "sentence"),
    [
        ({"trained": (36, 36)}, "good", "Training worked: held-out success went from 50% to 90%."),
        ({"warm_start": (24, 24), "trained": (36, 36)}, "good", "to 90%, past the warm start's 60%."),
        ({"trained": (21, 20)}, "neutral", "No gain was shown"),
        ({"trained": (4, 4)}, "bad", "Training made it worse: held-out success went from 50% to 10%."),
        ({"warm_start": (36, 35), "trained": (36, 36)}, "warning", "GRPO was not shown to add to it"),
    ],
)
def test_a_run_gets_its_verdict(policies, tone, sentence):
    verdict = run_verdict(play(base=(20, 20), **policies))
    assert verdict.tone == tone
    assert sentence in verdict.sentence


def test_a_scenario_that_fell_is_called_out_under_a_gain():
    comparison = play(base=(0, 40), trained=(40, 30))
    assert comparison.pairs[0].verdict == "better"
    assert worse_scenarios(comparison) == ["In odd, success fell from 100% under base to 75% under trained."]
    assert run_verdict(comparison).tone == "warning"
    assert worse_scenarios(play(base=(0, 40), trained=(40, 37))) == []


def test_equal_policies_seldom_have_a_worse_scenario():
    rng = random.Random(0)

    def draw(name):
        return make_episodes(name, [float(rng.random() < 0.6) for _ in range(60)])

    assert sum(bool(worse_scenarios(compare(draw("base") + draw("trained")))) for _ in range(200)) <= 12


def test_the_headline_of_two_runs_goes_across_them():
    first = make_episodes("base", [0.0] * 9, "a") + make_episodes("trained", [1.0] * 9, "a")
    comparison = compare(first + make_episodes("random", [0.5] * 9, "b"))
    (pair,) = headline_pairs(comparison)
    played = {each.name: (each.run_id, each.policy) for each in comparison.policies}
    assert {played[pair.a], played[pair.b]} == {("a", "trained"), ("b", "random")}
