"""Planted faults raise their alerts, and nothing else does."""

import math
import random
from itertools import product

import pytest
from support.planted import INVALID, RIGHT, WRONG, PlantedRun

from rollboard.backend.analysis.group_totals import GroupTotals
from rollboard.backend.analysis.health import check_health

MIXED = [RIGHT, WRONG, RIGHT, WRONG]
ONSET = 7


def with_fault(home, groups=(MIXED,) * 4, until=14, **metrics):
    run = PlantedRun(home)
    for step in range(1, 15):
        if ONSET <= step <= until:
            run.train(groups, **metrics)
        else:
            run.train([MIXED] * 4)
    return run.store()


def alerts_by_code(runner, run, kind="alerts"):
    return {each.code: each for each in getattr(runner.run(run.id), kind)}


@pytest.mark.parametrize(
    ("fault", "code", "words", "group_count"),
    [
        ({"groups": [[WRONG] * 4] * 4}, "tied_groups", "100% all wrong", 32),
        ({"groups": [[WRONG] * 4] * 2 + [[RIGHT] * 4]}, "tied_groups", "67% all wrong, 33% all right", 24),
        ({"groups": [[{"reward": 0.0}] * 4] * 4}, "tied_groups", "100% all at one reward", 32),
        ({"groups": [[RIGHT, {**WRONG, "cut": True}], MIXED[:2]]}, "cut_off", "25% of replies", 8),
        (
            {"groups": [[RIGHT, INVALID], MIXED[:2], [INVALID, RIGHT]]},
            "invalid_actions",
            "33% of episodes",
            16,
        ),
        ({"kl": 1e6, "until": ONSET}, "kl_spike", "1e+06", 4),
        ({"loss": math.nan, "until": ONSET}, "non_finite", "loss", 4),
        ({"grad_norm": math.inf}, "non_finite", "grad_norm", 4),
        ({"entropy": 0.01}, "entropy_collapse", "0.01, from 0.5", 32),
        ({"groups": [[RIGHT, {**WRONG, "reward": 0.9}] * 2] * 4}, "reward_without_success", "50% to 50%", 16),
        (
            {"groups": [MIXED] * 9 + [[{**WRONG, "scenario": "hard"}] * 4]},
            "scenario_never_succeeds",
            "32 tries at hard",
            8,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_raises_its_alert_with_its_first_step_and_its_replies(
    home, runner, fault, code, words, group_count
):
    run = with_fault(home, **fault)
    alerts = alerts_by_code(runner, run)
    assert list(alerts) == [code]
    assert (alerts[code].step, bool(alerts[code].advice)) == (ONSET, True)
    assert words in alerts[code].message
    assert runner.groups(run.id, alerts[code].replies).total == group_count


@pytest.mark.parametrize(("before", "after"), [(0.3, 0.3), (0.98, 0.6)])
def test_reward_without_success_is_noticed_through_noise_and_while_success_is_still_high(before, after):
    fired = 0
    for seed in range(50):
        rng, groups = random.Random(seed), []
        for step, _ in product(range(1, 21), range(4)):
            wins = sum(rng.random() < (before if step <= 10 else after) for _ in range(4))
            groups.append(GroupTotals(step, "any", 4, 0, 4, wins, 0, 1, wins + 4 * 0.15 * step))
        fired += "reward_without_success" in [each.code for each in check_health({}, groups, [], True).alerts]
    assert fired >= 45


def test_entropy_that_was_always_low_is_no_collapse_while_groups_differ(home, runner):
    run = PlantedRun(home)
    for _ in range(6):
        run.train([MIXED] * 4, entropy=0.004)
    assert alerts_by_code(runner, run.store()) == {}


def test_ties_of_invalid_replies_say_so(home, runner):
    alerts = alerts_by_code(runner, with_fault(home, [[INVALID] * 4] * 4))
    assert alerts.keys() == {"tied_groups", "invalid_actions"}
    assert "100% all invalid" in alerts["tied_groups"].message
    assert "warm start" in alerts["tied_groups"].advice


@pytest.mark.parametrize(("best", "words"), [(RIGHT, "all right"), ({"reward": 1.0}, "all at a high reward")])
def test_a_run_that_has_solved_its_task_gets_a_note_and_no_alert(home, runner, best, words):
    run = with_fault(home, [[best] * 4] * 4, entropy=0.0001)
    assert alerts_by_code(runner, run) == {}
    assert f"100% {words}" in alerts_by_code(runner, run, "notes")["tied_groups"].message


@pytest.mark.parametrize("seed", range(5))
def test_noisy_learning_with_a_loss_of_0_raises_nothing(home, runner, seed):
    rng, run = random.Random(seed), PlantedRun(home, "running")
    for step in range(30):
        chance = min(0.97, 0.3 + step / 25)
        groups = [[RIGHT if rng.random() < chance else WRONG for _ in range(4)] for _ in range(6)]
        run.train(groups, kl=0.01 * step * rng.expovariate(1), entropy=0.6 * (1 - chance), loss=0.0)
        if step % 5 == 4:
            assert alerts_by_code(runner, run.store()) == {}


def test_an_alert_comes_while_the_run_goes_on_and_becomes_a_note_when_it_has_ended(home, runner):
    run = PlantedRun(home, "running")
    for _ in range(5):
        assert alerts_by_code(runner, run.store()) == {}
        run.train([[INVALID, RIGHT]] * 4)
    assert alerts_by_code(runner, run.store())["invalid_actions"].step == 1
    for _ in range(6):
        run.train([[RIGHT, RIGHT, RIGHT, WRONG]] * 4)
    assert alerts_by_code(runner, run.store()) == {}
    assert "ended after step 5" in alerts_by_code(runner, run, "notes")["invalid_actions"].message


def test_a_short_run_is_judged_once_it_has_ended(home, runner):
    run = PlantedRun(home, "running")
    for _ in range(3):
        run.train([[WRONG] * 2] * 2)
    assert alerts_by_code(runner, run.store()) == {}
    assert list(alerts_by_code(runner, run.store(finish=True))) == ["tied_groups", "no_reward"]


def test_unscored_episodes_are_neither_ties_nor_failures(home, runner):
    run = with_fault(home, [[{"reward": None, "scenario": "down"}] * 4] * 3 + [MIXED])
    assert list(alerts_by_code(runner, run)) == ["unscored"]
    assert runner.groups(run.id, alerts_by_code(runner, run)["unscored"].replies).total == 24


def test_from_stored_states_the_validation_checks_show_a_scenario_that_never_succeeds(home, runner):
    run = PlantedRun(home)
    for _ in range(3):
        run.train([[{"reward": 1.0}, {"reward": 0.0}]])
        run.play("training", [RIGHT, *[{**WRONG, "scenario": "multi"}] * 3], "validation")
    (alert,) = alerts_by_code(runner, run.store()).values()
    assert (alert.message, alert.replies.split) == ("No success in 9 tries at multi.", "validation")


def test_an_overflow_that_the_fp16_scaler_expects_is_no_alert(home, runner):
    run = with_fault(home, grad_norm=math.inf)
    run.reporter.provenance({"dtype": "fp16"})
    assert alerts_by_code(runner, run.store()) == {}


@pytest.mark.parametrize(("last", "codes"), [([WRONG, WRONG], ["weights_unchanged"]), ([RIGHT, WRONG], [])])
def test_weights_that_only_drifted_are_not_taken_for_training(home, runner, last, codes):
    run = PlantedRun(home).train([[WRONG, WRONG]]).train([last])
    run.reporter.provenance({"weights_changed": True})
    assert [each.code for each in runner.run(run.store().id).alerts] == codes


def test_a_run_that_has_found_no_reward_says_so_until_it_does(runner, home):
    run = PlantedRun(home)
    for _ in range(5):
        run.train([[{"reward": -3.0}] * 4] * 2)
    assert "all 40 training episodes earned -3" in alerts_by_code(runner, run.store())["no_reward"].message
    run.train([[{"reward": -3.0}, {"reward": -1.0}]])
    assert "no_reward" not in alerts_by_code(runner, run.store())
