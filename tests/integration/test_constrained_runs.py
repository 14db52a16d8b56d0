"""Runs under `rollouts.constrained`, on each kind of task. A random model writes no action by itself."""

import json
import textwrap
from typing import ClassVar

import pytest
from support.fake_vllm import FakeVllm
from support.faulty_server import Corridor, FaultyServer, action_schema
from support.jobs import run_to_end
from support.tiny_model import load

from rollboard.backend.config import checks
from rollboard.backend.config.building import overlay
from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import Request
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import bundled_runner
from rollboard.backend.schemas.endpoints import Description, Tool
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.training import support
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.transcripts import episode_lines

CONSTRAINED = {"rollouts": {"constrained": True}}
VLLM = {"compute": {"vllm": "colocate"}}
ROOMY = SamplingSettings(max_reply_tokens=200, temperature=10)


@pytest.fixture
def short_run(tiny_spec):
    changes = {"steps": 2, "warm_start": {"source": "none"}, "sampling": {"max_reply_tokens": 80}}
    return overlay(overlay(tiny_spec, changes), {**CONSTRAINED, "evaluation": {"validation_episodes": 2}})


def outcomes(runner, run):
    return {each.outcome for split in ("train", "held_out") for each in runner.episodes(run.id, split)}


def test_the_base_model_is_held_to_the_constraint_too_and_so_is_a_later_evaluation(runner, short_run):
    run = run_to_end(runner, short_run)
    assert outcomes(runner, run) == {"scored"}
    comparison = runner.compare([run.id])
    assert {each.name: each.constrained for each in comparison.policies} == {
        "base": True,
        "trained": True,
        "expert": False,
    }
    assert "Both could give only the task's legal replies." in comparison.pairs[0].explanation
    evaluation = {"kind": "eval", "task": "bank", "evaluation": {"policies": [run.id], "episodes": 3}}
    assert outcomes(runner, run_to_end(runner, evaluation)) == {"scored"}
    free = run_to_end(runner, {**evaluation, "rollouts": {"constrained": False}})
    assert outcomes(runner, free) == {"invalid"}
    assert "rollouts.constrained" in " ".join(alert.message for alert in free.alerts)
    assert any("rollouts.constrained" in each for each in runner.compare([run.id, free.id]).cautions)


def test_a_url_task_reasons_and_then_gives_an_action_of_its_schema(runner, short_run):
    with FaultyServer(Corridor) as server:
        settings = {"task": server.url, "rollouts": {"reasoning_tokens": 3, "max_turns": 2}}
        run = run_to_end(runner, overlay(short_run, settings))
    assert outcomes(runner, run) == {"scored"}
    assert all(each.reply.startswith("<think>") for each in runner.episodes(run.id, "held_out"))


def test_exploration_plays_its_share_of_turns_in_training_alone(runner, short_run):
    rollouts = {"mode": "episodes", "prompt": "state", "credit": "state", "exploration": 0.5}
    run = run_to_end(
        runner, overlay(short_run, {"task": "bank-calls", "rollouts": rollouts, "grpo": {"beta": 0}})
    )
    turns = {
        split: [
            turn for each in runner.episodes(run.id, split) for turn in runner.episode(each.id).episode.turns
        ]
        for split in ("train", "validation", "held_out")
    }
    explored = {split: [turn for turn in own if turn.player] for split, own in turns.items()}
    assert 0.2 < len(explored.pop("train")) / len(turns["train"]) < 0.55
    assert not any(explored.values())
    assert {turn.advantage > 0 for turn in turns["train"]} == {True, False}
    assert outcomes(runner, run) == {"scored"}
    assert run.provenance["weights_changed"]
    assert all(turn.credit_reason for turn in turns["train"])
    for summary in runner.episodes(run.id, "train")[:12]:
        episode = runner.episode(summary.id).episode
        assert summary.advantage == pytest.approx(sum(turn.advantage for turn in episode.turns))
        worth_imitating = [turn for turn in episode.turns if turn.advantage or not turn.player]
        assert len(list(episode_lines(episode))) == len(worth_imitating)


@pytest.mark.slow
def test_a_run_on_vllm_explores_and_is_constrained_in_every_split(runner, short_run, tiny_model, monkeypatch):
    vllm = FakeVllm(monkeypatch, tiny_model)
    monkeypatch.setattr(checks, "find_spec", lambda name: name)
    monkeypatch.setattr(support, "require_gpu_for", lambda *_: None)
    monkeypatch.setattr(runner.catalog, "hardware_problem", support.require_support)
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    rollouts = {"mode": "episodes", "prompt": "state", "credit": "state", "exploration": 0.5}
    changes = {"task": "bank-calls", "rollouts": rollouts, "grpo": {"beta": 0}, **VLLM}
    run = run_to_end(runner, overlay(short_run, changes))
    for split in ("train", "validation", "held_out"):
        assert {each.outcome for each in runner.episodes(run.id, split)} == {"scored"}
    played = [runner.episode(each.id).episode for each in runner.episodes(run.id, "train")]
    assert {turn.player is None for each in played for turn in each.turns} == {True, False}
    assert vllm.syncs == 2
    assert run.provenance["weights_changed"]


def test_a_python_environment_lists_its_replies_for_each_turn(runner, home, short_run):
    source = """
        from rollboard import EnvironmentTask, Step

        class Count:
            def reset(self, seed):
                self.now = seed % 7
                return str(self.now)

            def step(self, reply):
                assert int(reply) - self.now in (1, 10)
                self.now = int(reply)
                return Step(reply, reward=self.now % 2)

        shared = dict(environment=Count, max_turns=2)
        task = EnvironmentTask(**shared, legal_replies=lambda now: [str(int(now) + n) for n in (1, 10)])
        broken = EnvironmentTask(**shared, legal_replies=lambda now: [1 / 0])
    """
    (home.tasks / "count.py").write_text(textwrap.dedent(source))
    assert outcomes(runner, run_to_end(runner, {**short_run, "task": "count:task"})) == {"scored"}
    failed = run_to_end(runner, {**short_run, "task": "count:broken"}, "failed")
    assert "legal_replies raised ZeroDivisionError" in failed.error

    at_random = {"kind": "eval", "evaluation": {"policies": ["random"], "episodes": 8}}
    played = runner.episodes(run_to_end(runner, {**at_random, "task": "count:task"}).id, "held_out")
    assert {each.outcome for each in played} == {"scored"} and len(played) == 8
    failed = run_to_end(runner, {**at_random, "task": "count:broken"}, "failed")
    assert "legal_replies raised ZeroDivisionError" in failed.error


@pytest.mark.parametrize("name", ["bank", "bank-calls", "audit"])
def test_a_bundled_constraint_allows_the_experts_replies_and_no_invalid_one(name, tiny_model):
    spec = resolve_spec({"task": name, "rollouts": {"constrained": True, "reasoning_tokens": 0}})
    task, model = resolve_task(spec), load(tiny_model)
    expert = scripted_policy("expert", task, 0)
    copying = ModelPolicy(model, ROOMY, task.is_complete, explore=lambda each: expert.reply([each])[0].text)
    with bundled_runner(task) as rollout_runner:
        assert all(each.success for each in rollout_runner.play(copying, task.validation[:12]))
        episodes = rollout_runner.play(ModelPolicy(model, ROOMY, task.is_complete), task.validation[:12])
    assert {each.outcome for each in episodes} == {"scored"}


COLUMN = {"type": "integer"}
TOOLS = [
    Tool(name=name, input_schema={"properties": {"n": {"enum": [1]}}, "required": ["n"]}) for name in "ab"
]


@pytest.mark.parametrize(
    ("description", "definition", "observation", "expected"),
    [
        (
            {"schemas": {"action": action_schema(column=COLUMN)}},
            {},
            {"legal_actions": [1, 12]},
            [{"column": 1}, {"column": 12}],
        ),
        (
            {"schemas": {"action": action_schema(column=COLUMN)}},
            {"actions": [{"column": 3}]},
            {},
            [{"column": 3}],
        ),
        (
            {"schemas": {"action": action_schema(column=COLUMN, fast={"type": "boolean"})}},
            {},
            {"legal_actions": [4, 5]},
            [{"column": column, "fast": fast} for column in (4, 5) for fast in (False, True)],
        ),
        (
            {"schemas": {"action": action_schema(id={"type": "string", "pattern": "^[xy]$"})}},
            {},
            {},
            [{"id": "x"}, {"id": "y"}],
        ),
        ({"tools": TOOLS}, {}, {}, [{"tool_name": name, "arguments": {"n": 1}} for name in "ab"]),
    ],
    ids=["listed by the server", "listed by the user", "partly listed", "a pattern", "tools"],
)
def test_a_servers_legal_actions(description, definition, observation, expected, tiny_model):
    spec = resolve_spec({"task": "http://127.0.0.1:1", "definition": definition, **CONSTRAINED})
    task = resolve_task(spec, Description(url=spec.task, **description))
    request = Request(
        [{"role": "user", "content": "Go."}], observation, constraint=task.constraint(observation)
    )
    replies = ModelPolicy(load(tiny_model), ROOMY, bool).reply([request] * 60)
    assert {each.text for each in replies} == set(map(json.dumps, expected))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "flatmate"}, "does not say which replies are legal"),
        ({"task": "math"}, "an agent program writes its own prompts"),
        ({**VLLM, "sampling": {"top_p": 0.9}}, "Set sampling.top_p to 1"),
        ({**VLLM, "sampling": {"top_k": 5}}, "sampling.top_k to 0"),
        ({**VLLM, "trl": {"vllm_enable_sleep_mode": True}}, "would load its weights again"),
        ({"rollouts": {"prompt": "state"}}, "has only its usual prompt"),
        ({"rollouts": {"exploration": 0.1}}, "credit set to state"),
        ({"rollouts": {"exploration": 0.1, "credit": "state"}}, "Set grpo.beta to 0"),
        ({"rollouts": {"exploration": 0.1, "credit": "state", "reasoning_tokens": 9}}, "has no reasoning"),
        ({"rollouts": {"constrained": False, "reasoning_tokens": 9}}, "set constrained too"),
    ],
)
def test_what_cannot_be_constrained_is_refused(runner, short_run, changes, message):
    with pytest.raises(BadInput, match=message):
        runner.submit(overlay(short_run, changes))


def test_a_schema_that_cannot_be_enforced_is_named_before_the_run(runner, short_run):
    class Picky(Corridor):
        schemas: ClassVar = {
            "action": action_schema(
                move={"enum": ["left", "right"]}, tags={"type": "array", "uniqueItems": True}
            )
        }

        def step(self, action):
            return super().step({"move": action.get("move")})

    with FaultyServer(Picky) as server, pytest.raises(BadInput, match=r"cannot be enforced.*uniqueItems"):
        runner.submit({**short_run, "task": server.url})
    assert not runner.runs("", 9)
