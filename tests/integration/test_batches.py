"""Refills, the expert joining a group, and stopping early, in real runs."""

import random
from collections import Counter, defaultdict
from typing import ClassVar
from unittest.mock import MagicMock

import pytest
import torch
from support.faulty_server import FaultyServer, action_schema
from support.jobs import run_to_end

from rollboard.backend.config.building import overlay
from rollboard.backend.core import checkpoints
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.training.batches import BatchPlayer
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.jobs import grpo
from rollboard.backend.training.jobs.validation import Plateau


@pytest.fixture
def helpless(tiny_spec):
    """A random model with no constraint never writes an action, so every group ties."""
    return overlay(tiny_spec, {"steps": 2, "warm_start": {"source": "none"}, "grpo": {"beta": 0}})


def groups_of(runner, run, step):
    groups = defaultdict(list)
    for each in runner.episodes(run.id, "train", step):
        groups[each.group].append(each)
    return list(groups.values())


def curve(runner, run, name):
    return [value for _, value in runner.metrics(run.id, [name])[name]]


def is_tied(group):
    return len({each.reward for each in group}) == 1


def test_refilling_stops_at_its_budget(runner, helpless):
    run = run_to_end(runner, overlay(helpless, {"grpo": {"refills": 2}}))
    assert len({(group[0].scenario, group[0].seed) for group in groups_of(runner, run, 1)}) == 9
    assert curve(runner, run, "groups/refills") == [6, 6]


def test_refilling_stops_when_the_batch_is_full(runner, helpless):
    changes = {"rollouts": {"constrained": True}, "sampling": {"max_reply_tokens": 40}}
    # At the usual rate one step makes the model so sure that nearly every group ties.
    changes["grpo"] = {"refills": 30, "group_size": 2, "learning_rate": 1e-6}
    run = run_to_end(runner, overlay(helpless, changes))
    steps = [groups_of(runner, run, step) for step in (1, 2)]
    assert [sum(not is_tied(each) for each in groups) for groups in steps] == [3, 3]
    assert any(is_tied(each) for groups in steps for each in groups)


@pytest.mark.parametrize("credit", ["episode", "state"])
def test_the_expert_joins_failing_groups_and_does_not_lift_the_curves(runner, helpless, credit):
    rollouts = {"expert_joins": True, "credit": credit}
    run = run_to_end(runner, overlay(helpless, {"rollouts": rollouts, "sampling": {"max_reply_tokens": 40}}))
    for *own, expert in groups_of(runner, run, 1):
        assert [each.success for each in own] == [False] * 4
        assert (expert.success, expert.advantage > 0) == (True, True)
        assert [turn.player for turn in runner.episode(expert.id).episode.turns] == ["expert"]
    assert curve(runner, run, "success_rate") == [0, 0]
    assert curve(runner, run, "groups/expert_joined") == [3, 3]
    assert run.provenance["weights_changed"]


def test_the_expert_stays_out_of_a_group_with_a_success(runner, helpless):
    rollouts = {"expert_joins": True, "constrained": True}
    changes = {"rollouts": rollouts, "sampling": {"max_reply_tokens": 40}, "grpo": {"prompts_per_step": 12}}
    groups = groups_of(runner, run_to_end(runner, overlay(helpless, changes)), 1)
    assert {(any(each.success for each in group[:4]), len(group)) for group in groups} == {
        (True, 4),
        (False, 5),
    }


def test_a_run_stops_when_validation_no_longer_improves(runner, helpless, monkeypatch):
    scores = {0: 0.1, 1: 0.1, 2: 0.1, 3: 0.1, 4: 0.6, 5: 0.6, 6: 0.2}
    monkeypatch.setattr(grpo, "validate", lambda _job, _model, step: (scores[step], 0.0))
    run = run_to_end(
        runner, overlay(helpless, {"steps": 50, "evaluation": {"validate_every": 1, "patience": 2}})
    )
    assert (run.status, run.step) == ("succeeded", 6)
    assert (run.provenance["stopped_early_at"], run.provenance["trained_step"]) == (6, 5)
    assert run.held_out_episodes


def test_a_check_that_could_not_be_scored_does_not_count():
    assert Plateau().after((0, 0)).after((0, 1)).after(None).checks == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rollouts": {"expert_joins": True}, "grpo": {"beta": 0.1}}, "Set grpo.beta to 0"),
        ({"rollouts": {"scenarios": ["balanse"]}}, "no scenario 'balanse'. Choose from: balance"),
        ({"rollouts": {"scenarios": ["balance"]}, "grpo": {"prompts_per_step": 46}}, "task's 45 training"),
    ],
)
def test_what_cannot_work_is_refused(runner, helpless, changes, message):
    with pytest.raises(BadInput, match=message):
        runner.submit(overlay(helpless, changes))


def test_refills_are_drawn_as_often_as_play_meets_them(tiny_spec, monkeypatch):
    spec = resolve_spec(overlay(tiny_spec, {"grpo": {"refills": 1}}))
    cases, drawn = [Scenario(name="case", seed=seed) for seed in range(21)], Counter()
    monkeypatch.setattr(BatchPlayer, "_extend", lambda _, __, more: drawn.update(each.seed for each in more))
    for step in range(400):
        BatchPlayer(MagicMock(), MagicMock(), StateGraph(), spec, step).play(
            cases[:1], cases, [1] * 20 + [19]
        )
    assert drawn[0] == 400  # A case of the batch is never its own refill.
    assert drawn[20] == pytest.approx(200, abs=35)
    assert len(drawn) == 21


def test_replay_adds_updates_but_no_steps(runner, home, helpless):
    changes = {
        "rollouts": {"constrained": True, "credit": "state", "exploration": 0.75},
        "grpo": {"prompts_per_step": 16, "updates_per_step": 3},
        "sampling": {"max_reply_tokens": 40},
    }
    run = run_to_end(runner, overlay(helpless, changes))
    optimizer = torch.load(checkpoints.path_for_step(home.run_folder(run.id), 2) / "optimizer.pt")
    (updates,) = {int(each["step"]) for each in optimizer["state"].values()}
    assert 2 < updates <= 6
    assert len(curve(runner, run, "loss")) == 2


@pytest.mark.parametrize(
    ("success", "cases", "is_over"), [(1.0, 32, True), (1.0, 31, False), (0.99, 500, False)]
)
def test_a_solved_validation_split_waits_for_only_one_check(success, cases, is_over):
    best = Plateau().after((0.0, 0.0)).after((success, 1.0))
    assert not best.is_over(5, cases)
    assert not best.after((success, 2.0)).is_over(5, cases), "the reward still rises"
    assert best.after((success, 1.0)).is_over(5, cases) == is_over


class Lock:
    """Four moves open it, and a wrong one ends the episode. Each seed has its own."""

    schemas: ClassVar = {"action": action_schema(key={"enum": [0, 1, 2, 3, 4]})}

    def reset(self, seed=0, **_):
        self.seed, self.code, self.pins = seed, random.Random(seed).choices(range(5), k=4), 0
        return {"lock": seed, "pins": 0, "success": False}

    def step(self, action):
        fits = action["key"] == self.code[self.pins]
        self.pins += fits
        opens = self.pins == 4
        return {"lock": self.seed, "pins": self.pins, "success": opens}, float(opens), opens or not fits


def test_search_is_chosen_for_a_rare_reward_and_finds_it_in_every_new_case(runner, tiny_model):
    values = {"model": str(tiny_model), "steps": 2, "evaluation": {"episodes": 2, "validate_every": 0}}
    values |= {"grpo": {"updates_per_step": 1}, "endpoint_check_seconds": 600}
    with FaultyServer(Lock) as server:
        run = run_to_end(runner, {"task": server.url, **values})
    assert run.spec.rollouts.search_rounds == 8
    for group in [*groups_of(runner, run, 1), *groups_of(runner, run, 2)]:
        assert any(each.success for each in group[-8:])
        assert not any(each.success for each in group[:-8]), "it stops at the first success"
    assert curve(runner, run, "success_rate") == [0, 0], "the curves are of the model's own play"
