"""Drafts and headlines for servers that say things in their own ways."""

import json
import random
import time
from typing import ClassVar

import pytest
from support.choosing import Chosen
from support.faulty_server import Answer, action_schema
from support.servers import error

from rollboard.backend.core.episodes import Episode, Reply, Turn
from rollboard.backend.envs.url import defaults
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.schemas.endpoints import Description
from rollboard.backend.schemas.formatting import preflight_verdict

STORY = "Keep the field alive until the harvest, with as little water as you can."


@pytest.fixture(autouse=True)
def _short_survey(monkeypatch):
    monkeypatch.setattr(defaults, "SURVEY_SECONDS", 300)
    monkeypatch.setattr(defaults, "SURVEY_EPISODES", 24)


def codes(chosen):
    return {each.code for each in chosen.report.findings}


@pytest.mark.parametrize(
    "docstring",
    [
        "A decision.\n\naction_type: one of 'water', 'feed',\n    'reap'\namount: in 'cm' or 'kg'",
        'A decision.\n\nAttributes:\n    action_type (str): "water" (wet it), "feed", "reap"',
        "A decision.\n\nValid actions: water, feed,\n  reap",
        "Types: water | feed | reap",
        "One step. action_type is water|feed|reap.",
        "Supported:\n- water: wets it\n- feed(amount)\n- reap: ends it",
        "Choose:\n  water - wets it\n  feed -> feeds it\n  reap \u2014 ends it\n\namount: how much",
        "Choose:\n- water\n- feed\n- reap",
    ],
)
def test_values_are_found_in_the_actions_own_description(docstring):
    schema = action_schema(action_type={"type": "string"}, amount={"type": "number"})
    space = ActionSpace(Description(url="x", schemas={"action": schema | {"description": docstring}}))
    assert space.kinds["action"].properties["action_type"].suggestions == ["water", "feed", "reap"]


@pytest.mark.parametrize(
    "docstring",
    ["Send a message.", "A move.\n\nArgs:\n    action: what to do\n    note: why", "Actions are cheap."],
)
def test_prose_is_not_taken_for_values(docstring):
    schema = action_schema(action={"type": "string"}, note={"type": "string"}) | {"description": docstring}
    kind = ActionSpace(Description(url="x", schemas={"action": schema})).kinds["action"]
    assert [each.suggestions for each in kind.properties.values()] == [[], []]


class Farm:
    """A farm."""

    schemas: ClassVar = {
        "action": action_schema(action_type={"type": "string"}, amount={"type": "number"})
        | {"description": "A decision.\n\naction_type: one of 'reap', 'water', 'dance'\namount: in cm"}
    }

    def reset(self, seed=0, task_id=1, **_):
        self.day, self.task = 0, task_id if task_id in (1, 2, 3) else 1
        self.seed = seed
        return self.observe()

    def observe(self, **more):
        story = {"story": STORY, "messages": [{"content": STORY}]}
        return {"task_id": self.task, "plot": self.seed % 7, "max_steps": 6, **story, "error": None, **more}

    def step(self, action):
        if action.get("action_type") not in ("reap", "water", "dance"):
            raise Answer(error("VALIDATION_ERROR", "Invalid message"))
        self.day += 1
        if action["action_type"] == "dance":
            return self.observe(error="Not now."), 5.0, self.day == 6
        if action["action_type"] == "reap":
            return self.observe(info={"won": self.day > 2}), 9.0, True
        return self.observe(), 0.0, self.day == 6


def test_a_draft_uses_all_that_the_server_says(home):
    chosen = Chosen(home, Farm, definition={"history": 2})
    definition, task = chosen.definition, chosen.task
    assert "one of 'reap', 'water', 'dance'" in definition.system
    assert json.loads(definition.system.rpartition("Example: ")[2])["action_type"] == "water"
    drawn = {json.loads(task.random_reply({}, random.Random(seed)))["action_type"] for seed in range(40)}
    assert drawn == {"reap", "water", "dance"}
    assert definition.max_turns == 6
    assert [each.reset for each in definition.scenarios] == [{"task_id": n} for n in (1, 2, 3)]
    assert len({each.name for each in task.held_out[:3]}) == 3

    first = Farm().reset()

    def played(*observations):
        turns = [Turn(prompt=[], reply=Reply(text="{}"), observation=each) for each in observations]
        return Episode(scenario=task.train[0], first_observation=first, turns=turns, stop_reason="done")

    assert json.dumps(task.prompt(played(first, first, first))).count(STORY) == 1
    assert "Flood!" in task.prompt(played(first | {"story": "Flood!", "messages": ["Flood!"]}))[-1]["content"]
    endings = [{"info": {"won": True}}, {"info": {"won": False}}, {"info": None}, {}]
    assert [task.success(played(each)) for each in endings] == [True, False, False, False]


class Named(Farm):
    """It names its scenarios only when it refuses one."""

    def reset(self, seed=0, scenario_id="dry", **_):
        if scenario_id not in ("dry", "flood", "frost"):
            raise Answer(
                error("EXECUTION_ERROR", f"Unknown {scenario_id}. Choose from ['dry', 'flood', 'frost']")
            )
        self.day, self.task = 0, scenario_id
        return self.observe()

    def observe(self, **more):
        return {"scenario_id": self.task, **more}


class Parrot(Named):
    """It repeats any task_id, and changes nothing."""

    def reset(self, task_id="task_1", **_):
        self.day, self.task = 0, task_id
        return self.observe()

    def observe(self, **more):
        return {"task_id": self.task, **more}


def test_only_scenarios_that_work_are_offered(home):
    assert [each.name for each in Chosen(home, Named).definition.scenarios] == ["dry", "flood", "frost"]
    assert [each.reset for each in Chosen(home, Parrot).definition.scenarios] == [{}]
    own = Chosen(home, Named, definition={"scenarios": [{"reset": {"scenario_id": "flood"}}]})
    assert len(own.definition.scenarios) == 1


class Steps:
    schemas: ClassVar = {
        "action": action_schema(move={"enum": [0, 1]}),
        "observation": {"properties": {"success": {"type": "boolean"}}},
    }

    def reset(self, seed=0, **_):
        self.turn = 0
        return {"success": False, "case": seed}

    def step(self, action):
        self.turn += 1
        return {"success": bool(action["move"])}, float(action["move"]), self.turn == 5


class Status(Steps):
    schemas: ClassVar = {"action": Steps.schemas["action"]}

    def reset(self, seed=0, **_):
        super().reset()
        return {"status": "playing", "case": seed}

    def step(self, action):
        _, reward, done = super().step(action)
        return {"status": ("lost", "won")[action["move"]] if done else "playing"}, reward, done


def test_success_is_drafted_from_what_was_seen(home):
    assert Chosen(home, Steps).definition.success is None
    assert Chosen(home, Status).definition.success == 'observation.status == "won"'


class Locked(Steps):
    schemas: ClassVar = {"action": action_schema(word={"type": "string"})}

    def step(self, action):
        raise Answer(
            error("VALIDATION_ERROR", "Invalid message", errors=[{"loc": ["word"], "type": "value_error"}])
        )


def test_a_server_that_accepts_nothing_is_not_called_ready(home):
    chosen = Chosen(home, Locked)
    assert preflight_verdict(chosen.report) == "Not shown to be trainable: no action was accepted"
    assert "Example" not in chosen.definition.system
    assert not Chosen(home, Locked, rollouts={"constrained": False}).report.can_train


class Endless(Steps):
    def step(self, action):
        return {"success": False}, 1.0, False


def test_stalling_is_not_compared_with_episodes_that_never_finished(home):
    assert codes(Chosen(home, Endless)) & {"stalling_pays", "repeating_is_paid"} == {"repeating_is_paid"}


class Slow(Endless):
    def step(self, action):
        time.sleep(0.15)
        return super().step(action)


@pytest.mark.slow
def test_a_thin_sample_is_called_incomplete(home):
    chosen = Chosen(home, Slow, endpoint_check_seconds=6)
    assert "incomplete" in codes(chosen)
    assert preflight_verdict(chosen.report).startswith("Only partly checked")


class Hangs(Steps):
    def step(self, action):
        if action.get("move") == 1:
            raise Answer()
        return super().step({"move": 0})


@pytest.mark.slow
def test_an_action_that_hangs_is_named(home):
    report = Chosen(home, Hangs, endpoint_check_seconds=6).report
    assert '{"move": 1}' in next(each.message for each in report.findings if each.code == "action_hangs")
    assert preflight_verdict(report) == "Not ready: an action hangs"
