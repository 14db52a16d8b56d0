"""The settings that are chosen for a URL, on small servers that each have one trait."""

import json
import random
import time
import uuid
from typing import ClassVar

import pytest
from support.choosing import PATIENT, Chosen
from support.faulty_server import FaultyServer, Quiz, action_schema
from support.jobs import run_to_end
from support.processes import command

from rollboard.backend.config.building import flatten
from rollboard.backend.config.definition import DEFAULT_TEMPLATE
from rollboard.backend.config.files import parse_settings
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url import defaults
from rollboard.backend.envs.url.choosing import with_prerequisites
from rollboard.backend.schemas.choices import recorded_choices
from rollboard.backend.schemas.endpoints import Description, Tool
from rollboard.backend.server.admission.resolve import resolve_spec


@pytest.fixture(autouse=True)
def _survey_by_count(monkeypatch):
    """Random play ends after a number of turns, whatever the machine's speed."""
    monkeypatch.setattr(defaults, "SURVEY_SECONDS", 300)
    monkeypatch.setattr(defaults, "SURVEY_TURNS", 700)


class Line:
    """Walk along five cells. Either end finishes the episode, and the right one pays."""

    schemas: ClassVar = {"action": action_schema(move={"enum": [-1, 1]})}

    def reset(self, seed=0, **_):
        self.rng, self.turn, self.last = random.Random(seed), 0, 0
        self.at = self.before = self.rng.randint(1, 3)
        return self.observe()

    def observe(self):
        return {"at": self.at}

    def moved(self, move):
        return move

    def step(self, action):
        self.before, self.turn = self.at, self.turn + 1
        self.at += self.moved(action["move"])
        self.last = action["move"]
        return self.observe(), float(self.at >= 4), not 0 < self.at < 4


class Ring(Line):
    """It never ends, every turn costs, and there is one case."""

    def reset(self, **_):
        return super().reset()

    def step(self, action):
        self.at = (self.at + action["move"]) % 6
        return self.observe(), -0.1, False


def test_a_plain_server_gets_everything_that_a_small_model_needs(home):
    chosen = Chosen(home, Line)
    spec, task = chosen.spec, chosen.task
    assert task.constraint({}).choices == ('{"move": -1}', '{"move": 1}')
    assert (spec.rollouts.credit, spec.rollouts.exploration) == ("state", defaults.EXPLORATION)
    assert (spec.grpo.beta, spec.warm_start.source, spec.definition.history) == (0, "none", 0)
    assert spec.steps > defaults.STEPS[-1]
    assert (spec.grpo.updates_per_step, spec.evaluation.patience) == (10, 5)
    assert [len(task.train), len(task.validation), len(task.held_out)] == list(defaults.CASES.values())
    assert task.held_out[:32] == resolve_task(resolve_spec({"task": spec.task})).held_out


def test_one_endless_case_on_one_session(home):
    chosen = Chosen(home, Ring, cap=1)
    assert chosen.definition.max_turns == defaults.ENDLESS_TURNS
    assert chosen.definition.invalid_penalty == pytest.approx(0.1 * defaults.ENDLESS_TURNS, abs=1)
    assert "quitting_pays" not in [each.code for each in chosen.report.findings]
    assert (chosen.spec.grpo.prompts_per_step, len(chosen.task.validation)) == (1, 1)
    assert chosen.spec.grpo.group_size == 16
    assert not chosen.spec.endpoint_replay
    assert "same case" in chosen.reasons["Cases"]


def test_a_server_that_ignores_seeds_is_said_to(home):
    seeds = random.Random(0)

    class Unseeded(Line):
        def reset(self, **_):
            return super().reset(seeds.random())

    assert "ignores seeds" in Chosen(home, Unseeded).reasons["Cases"]


class Slippery(Line):
    def moved(self, move):
        return move if self.rng.random() < 0.7 else -move


class Heavy(Line):
    """It moves only when pushed the same way twice."""

    def moved(self, move):
        return move if move == self.last else 0


class Delayed(Ring):
    """A move acts two turns later."""

    def reset(self, **_):
        self.waiting = [0, 0]
        return super().reset()

    def step(self, action):
        self.waiting.append(action["move"])
        reward = float(self.waiting.pop(0) == 1)
        return self.observe(), reward, False


class ToldOnce(Line):
    def observe(self):
        return {"at": self.at, "note": "Go on." if self.turn else f"The goal is {self.rng.choice('AB')}."}


class Tiring(Ring):
    """A cell costs more the second time, and the server stops after 25 turns."""

    def reset(self, **_):
        self.seen = set()
        return super().reset()

    def step(self, action):
        observation, _, _ = super().step(action)
        cost, self.turn = (-0.3 if self.at in self.seen else -0.1), self.turn + 1
        self.seen.add(self.at)
        return observation, cost, self.turn == 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "history"), [(Slippery, 0), (Tiring, 0), (Heavy, 1), (ToldOnce, 1), (Delayed, 2)]
)
def test_history_is_the_least_that_explains_the_results(home, environment, history):
    assert Chosen(home, environment).definition.history == history


def test_an_opening_that_never_changes_moves_to_the_system_prompt(home):
    class Greeting(Line):
        def observe(self):
            return {"at": self.at, "note": "Go on." if self.turn else "The door is at {{ 4 }}."}

    definition = Chosen(home, Greeting).definition
    assert definition.history == 0
    assert definition.system.endswith("note: The door is at {{ 4 }}.")


def test_the_prompt_holds_the_state_and_nothing_that_varies_needlessly(home):
    odd = "it's {{ 1 }} \N{GRINNING FACE}"

    class Chatty(Line):
        def observe(self):
            return {
                odd: [float(cell == self.at) for cell in range(40)],
                "at": self.at,
                "came_from": self.before,
                "last_move": self.last,
                "steps_left": 99 - self.turn,
                "ticket": str(uuid.uuid4()),
                "now": time.time(),
                "legal_actions": [-1, 1],
                "rules": "Walk.",
            }

    chosen = Chosen(home, Chatty)
    assert (chosen.report.replayable, chosen.definition.unstable_fields) == (True, ["ticket", "now"])
    assert chosen.prompt(Chatty().reset(0)) == f"rules: Walk.\n{odd}: 40 zeros but 1 at 2\nat: 2"


def test_a_counter_that_decides_the_episode_stays(home):
    class Falling(Ring):
        def observe(self):
            return {"at": self.at, "turn": self.turn}

        def step(self, action):
            self.turn += 1
            observation, _, _ = super().step(action)
            return observation, float(self.turn == 6 and self.at == 0), self.turn == 6

    chosen = Chosen(home, Falling)
    assert (chosen.prompt({"at": 1, "turn": 2}), chosen.definition.history) == ("at: 1\nturn: 2", 0)


def open_schema(required, **optional):
    schema = action_schema(**required)
    return {"action": schema | {"properties": schema["properties"] | optional}}


NUMBER, SIDE = {"type": "integer"}, {"enum": ["l", "r"]}
PLUMBING = {"title": {"type": "string", "default": "line"}, "options": {"type": "object"}}


@pytest.mark.parametrize(
    ("description", "observation", "expected"),
    [
        ({"schemas": open_schema({"side": SIDE}, **PLUMBING)}, {}, [{"side": "l"}, {"side": "r"}]),
        (
            {"schemas": open_schema({"n": NUMBER | {"minimum": 1, "maximum": 2}}, side={"enum": ["é", "r"]})},
            {},
            [{"n": n, **side} for n in (1, 2) for side in ({"side": "é"}, {"side": "r"}, {})],
        ),
        ({"schemas": open_schema({"n": NUMBER}, **PLUMBING)}, {"legal_actions": [12]}, [{"n": 12}]),
        ({"schemas": open_schema({"side": SIDE})}, {"legal_actions": []}, [{"side": "l"}, {"side": "r"}]),
        (
            {"schemas": open_schema({"n": NUMBER}, side=SIDE | {"default": "l"})},
            {"legal_actions": [3]},
            [{"n": 3}],
        ),
        (
            {"tools": [Tool(name="wait", input_schema={"properties": {}})]},
            {},
            [{"tool_name": "wait", "arguments": {}}],
        ),
        ({"schemas": open_schema({"n": NUMBER}, **PLUMBING)}, {"legal_actions": []}, []),
        ({"schemas": open_schema({"side": SIDE}, words={"type": "string", "default": ""})}, {}, []),
    ],
)
def test_actions_are_listed_where_they_can_be_and_random_ones_are_spelt_alike(
    description, observation, expected
):
    spec = resolve_spec({"task": "http://127.0.0.1:1", "rollouts": {"constrained": True}})
    task = resolve_task(spec, Description(url=spec.task, **description))
    constraint = task.constraint(observation)
    assert list(map(json.loads, constraint.choices)) == expected
    if expected:
        drawn = {task.random_reply(observation, random.Random(seed)) for seed in range(60)}
        assert drawn == set(constraint.choices)
    else:
        assert "title" not in constraint.json_schema


class Described(Line):
    schemas: ClassVar = {"action": action_schema(move=NUMBER | {"description": "0=stay, 1=walk"})}


class ListedOnce(Line):
    schemas: ClassVar = {"action": action_schema(move=NUMBER)}

    def observe(self):
        return {"at": self.at, "legal_actions": [] if self.turn else [0, 1]}

    def moved(self, move):
        return move % 2


@pytest.mark.slow
@pytest.mark.parametrize("environment", [Described, ListedOnce])
def test_an_unbounded_integer_gets_the_values_that_the_server_names(home, environment):
    assert Chosen(home, environment).definition.actions == [{"move": 0}, {"move": 1}]


def test_free_text_is_held_to_its_schema_and_credited_by_episode(home):
    spec = Chosen(home, Quiz).spec
    assert (spec.rollouts.constrained, spec.rollouts.credit, spec.rollouts.exploration) == (
        True,
        "episode",
        0,
    )


def test_a_schema_that_cannot_be_enforced_keeps_the_warm_start(home):
    class Picky(Quiz):
        schemas: ClassVar = {"action": action_schema(answer={"type": "array", "uniqueItems": True})}

    chosen = Chosen(home, Picky)
    assert (chosen.spec.rollouts.constrained, chosen.spec.warm_start.source) == (False, "random")
    assert "uniqueItems" in chosen.reasons["Constraint"]


def test_long_prompts_get_fewer_steps_and_room_for_their_turns(home):
    class Wordy(Ring):
        def observe(self):
            return {"noise": [self.rng.randrange(100) for _ in range(200)]}

    spec = Chosen(home, Wordy).spec
    assert spec.steps == defaults.STEPS[-1]
    assert spec.rollouts.max_trajectory_tokens > defaults.ENDLESS_TURNS * 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "follows"),
    [
        ({"grpo": {"beta": 0.1}}, {"rollouts.credit": "episode", "rollouts.exploration": 0}),
        ({"rollouts": {"constrained": False}}, {"rollouts.credit": "episode", "warm_start.source": "random"}),
        ({"rollouts": {"exploration": 0.5}}, {"rollouts.credit": "state", "grpo.beta": 0}),
        ({"definition": {"history": 3, "max_turns": 10}, "epochs": 2}, {"steps": None}),
        ({"steps": 0}, {"warm_start.source": "random"}),
        ({"preset": "gpu"}, {"rollouts.credit": "state", "steps": 200, "grpo.learning_rate": 5e-6}),
        ({"compute": {"vllm": "colocate"}}, {"rollouts.constrained": True}),
        ({"compute": {"vllm": "colocate"}, "sampling": {"top_k": 5}}, {"rollouts.constrained": False}),
        (
            {"kind": "eval", "evaluation": {"policies": ["http://127.0.0.1:1/v1#m"]}},
            {"rollouts.constrained": False, "definition.history": 0},
        ),
    ],
)
def test_the_users_values_stand_and_the_choices_fit_them(home, values, follows):
    settings = flatten(Chosen(home, Line, **values).spec.model_dump())
    assert settings.items() >= (flatten(values) | follows).items()


def test_the_users_seeds_stand(home):
    scenarios = [{"reset": {"level": 1}, "train_seeds": "5-6"}]
    chosen = Chosen(home, Line, definition={"scenarios": scenarios})
    assert [(each.seed, each.reset_arguments) for each in chosen.task.train] == [
        (seed, {"level": 1}) for seed in (5, 6)
    ]
    assert (chosen.spec.grpo.prompts_per_step, len(chosen.task.held_out)) == (2, defaults.CASES["held_out"])


@pytest.mark.slow
def test_the_choices_are_stored_printed_and_repeated(standing, home, tiny_model):
    with FaultyServer(Line, 4) as server:
        values = {"task": server.url, "model": str(tiny_model), **PATIENT}
        run = standing.submit(values)
        assert standing.check(values) == run.spec == standing.clone(run.id).spec
        printed = command(home, "train", server.url, "--model", tiny_model, "--set", "definition.history=2")
    choices = recorded_choices(run.provenance)
    assert {"Constraint", "History", "Credit", "Steps"} <= {each.topic for each in choices}
    assert all(each.settings.items() <= flatten(run.spec.model_dump()).items() for each in choices)
    assert "rollouts.constrained=true" in printed.stderr
    assert choices[0].reason in printed.stderr
    assert "definition.history" not in printed.stderr


def test_a_spec_of_the_last_release_keeps_its_meaning(standing, tiny_model):
    with FaultyServer(Line, 4) as server:
        values = {"task": server.url, "model": str(tiny_model), "definition": {"system": "Walk."}}
        stored = (before := resolve_spec(values)).model_dump(mode="json")
        for name in ("constrained", "reasoning_tokens", "prompt", "credit", "exploration"):
            del stored["rollouts"][name]
        run = standing.submit(stored)
    assert run.spec.model_dump() == before.model_dump()
    assert (run.spec.definition.template, run.spec.rollouts.constrained) == (DEFAULT_TEMPLATE, False)


def test_a_run_trains_on_its_choices_and_its_evaluation_takes_them_over(runner, tiny_model):
    with FaultyServer(Line, 32) as server:
        values = {"task": server.url, "model": str(tiny_model), "steps": 2, "evaluation": {"episodes": 4}}
        run = run_to_end(runner, {**values, "definition": {"max_turns": 3}})
        later = runner.check({"task": server.url, "kind": "eval", "evaluation": {"policies": [run.id]}})
    episodes = runner.episodes(run.id, "train")
    assert {each.outcome for each in episodes} == {"scored"}
    assert any(turn.player for each in episodes for turn in runner.episode(each.id).episode.turns)
    assert (later.definition, later.rollouts.constrained) == (run.spec.definition, True)


def _with_prerequisites(*assignments):
    return resolve_spec(with_prerequisites(parse_settings(["task=http://127.0.0.1:8000", *assignments])))


def test_the_prerequisites_of_several_settings_add_up():
    spec = _with_prerequisites("grpo.updates_per_step=2", "definition.parser_function=mine:parse")
    assert (spec.warm_start.source, spec.rollouts.credit) == ("none", "state")
    spec = _with_prerequisites("grpo.updates_per_step=2", "rollouts.reasoning_tokens=8")
    assert (spec.rollouts.constrained, spec.rollouts.credit) == (True, "state")


@pytest.mark.parametrize("zero", ["0", "0.0"])
def test_exploration_that_is_off_has_no_prerequisites(zero):
    assert _with_prerequisites(f"rollouts.exploration={zero}") == _with_prerequisites()
