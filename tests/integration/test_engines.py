"""Runs whose engine is Unsloth or AReaL, with a stand-in for its script. `compat` has the real packages."""

import json
import venv

import pytest
from support.engines import SMALL, add_empty_packages, divert_module
from support.faulty_server import Corridor, FaultyServer
from support.jobs import inline_runner, run_to_end
from transformers import AutoTokenizer

from rollboard import BadInput
from rollboard.backend.config.building import overlay
from rollboard.backend.config.engines import ENGINES
from rollboard.backend.envs.tasks.bank.callers import answer_key
from rollboard.backend.envs.tasks.math.agents import CHECK_PROMPT
from rollboard.backend.schemas.queue import BranchRequest

STOP_AT_1 = "if step == 1: os.kill(os.getppid(), 15)"


@pytest.fixture
def runner(home, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    home.runner_settings.write_text('gpus = ["0", "1"]')
    with inline_runner(home) as runner:
        yield runner


@pytest.fixture
def install(home, tmp_path, tiny_model):
    """Give an engine a stand-in, whose rollouts have these replies. Returns a run's settings."""
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)

    def install(engine, *rollouts, then="", lacks=None, **values):
        venv.create(tmp_path / "bare")
        python, file = tmp_path / "bare/bin/python", tmp_path / "stand-in.json"
        add_empty_packages(python, *(each for each in ENGINES[engine].packages if each != lacks))
        divert_module(home.engine_python(engine), python, "engine_stand_in.py", file)
        sampled = [
            {"replies": [{"text": text, "token_ids": tokenizer.encode(text)} for text in each or ()]}
            | {"error": None if each else "The sampler is down."}
            for each in rollouts
        ]
        file.write_text(json.dumps({"rollouts": sampled, "then": then}))
        small = {"steps": 2, "warm_start": {"source": "none"}, "compute": {"quantization": "none"}}
        small |= {"evaluation": {"episodes": 2, "validation_episodes": 2}, "model": str(tiny_model)}
        return overlay(overlay(SMALL, small), {"task": "bank", "engine": engine, **values})

    return install


def written(home, run, name):
    return json.loads((home.run_folder(run.id).output / name).read_text())


def test_the_task_grades_a_stopped_and_resumed_run_whose_adapter_is_then_compared(install, runner, home):
    calls = [[f'{{"tool": "{tool}"}} and so on'] for tool in sorted(set(answer_key().values()))]
    values = install("unsloth", *calls, ["nonsense"], None, then=STOP_AT_1, warm_start={"source": "random"})
    run = run_to_end(runner, values, "stopped")
    assert [each.name for each in run.checkpoints] == ["warm-start", "checkpoint-1"]
    runner.tick_and_get(runner.queue.resume(run.id))
    run = runner.tick_and_get(run.id)
    assert (run.status, run.provenance["resumed_from_step"]) == ("succeeded", 1), run.error
    assert run.provenance["engine_versions"]["unsloth"] == "99"
    assert "weights_unchanged" in [each.code for each in run.alerts]  # The stand-in trains nothing.

    plan, advantages = written(home, run, "plan.json"), written(home, run, "advantages.json")
    for prompt, (*of_calls, of_nonsense, of_failure) in zip(plan["prompts"], advantages, strict=False):
        (right,) = {tool for wording, tool in answer_key().items() if wording in prompt[-1]["content"]}
        assert right in calls[of_calls.index(max(of_calls))][0]
        assert of_failure is None and sum(of_calls) + of_nonsense == pytest.approx(0, abs=1e-6)
    curves = runner.metrics(run.id, None)
    assert curves["loss"] == [(1, 1.0), (2, 0.5)]
    assert curves["success_rate"] == [(step, pytest.approx(1 / (len(calls) + 1))) for step in (1, 2)]
    assert curves["episodes/unscored"] == [(1, 2), (2, 2)]
    assert [step for step, _ in curves["eval_reward"]] == [0, 2]
    variables = written(home, run, "variables.json")
    assert (variables["UNSLOTH_DISABLE_STATISTICS"], variables["HF_HUB_OFFLINE"]) == ("1", "1")

    adapter = json.loads((home.run_folder(run.id).checkpoints / "trained/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == values["model"]
    scored = {each.name for each in runner.compare([run.id]).policies}
    assert scored >= {"base", "warm-start", "trained"}
    branch = runner.tick_and_get(runner.queue.branch(run.id, BranchRequest(changes={"steps": 1})))
    assert runner.tick_and_get(branch.id).provenance["adapter"].endswith(f"{run.id}/checkpoints/trained")


def test_an_agents_first_call_gets_the_discounted_advantage_of_its_last(install, runner, home, tmp_path):
    rows = [{"question": f"What is {n} - {n} + 7?", "answer": "7"} for n in range(20)]
    (sums := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rollouts = ["#### 1", "#### 7"], ["#### 7", "#### 1"], ["#### 7"], None
    given = {"task": "math", "dataset": {"source": str(sums)}, "rollouts": {"turn_discount": 0.5}}
    run = run_to_end(runner, install("areal", *rollouts, steps=1, **given))
    corrected, spoilt, cut_short, failed = written(home, run, "advantages.json")[0]
    assert corrected == cut_short > 0 > spoilt and failed is None
    assert written(home, run, "plan.json")["follow_ups"] == [CHECK_PROMPT]
    assert written(home, run, "variables.json")["CUDA_VISIBLE_DEVICES"] == "0,1"
    first = runner.episode(runner.episodes(run.id, "train")[0].id).episode
    assert [each.advantage for each in first.turns] == [corrected / 2, corrected]
    assert (home.run_folder(run.id).checkpoints / "trained/model.safetensors").exists()


def test_a_url_task_of_several_turns_is_graded_from_stored_states(install, runner, home):
    moves = [[json.dumps({"move": each})] for each in ("left", "right")]
    with FaultyServer(Corridor) as server:
        given = {"task": server.url, "steps": 1, "sampling": {"max_reply_tokens": 32}}
        run = run_to_end(runner, install("unsloth", *moves, **given))
    assert (run.spec.rollouts.mode, run.spec.rollouts.constrained) == ("states", False)
    played = [runner.episode(each.id).episode for each in runner.episodes(run.id, "train")]
    assert [each.own_turns[-1].action["move"] for each in played] == 2 * ["left", "right"]
    assert all(each.reward is not None for each in played)


@pytest.mark.parametrize(
    ("reply", "options", "cause"),
    [
        (["x"], {"lacks": "trl"}, "cannot import trl, which Unsloth needs"),
        (["x"], {"then": "raise KeyError('rope')"}, "Unsloth failed. KeyError: 'rope'"),
        (
            ["x"],
            {"then": "print('Bye'); os._exit(0)"},
            "At step 0 of 2, Unsloth ended with exit status 0.\nBye",
        ),
        (None, {}, "No episode was scored in 4 groups in a row. Sampling failed. The sampler is down."),
        (["x"], {"sampling": {"max_prompt_tokens": 5}}, "8 of 8 prompts are longer than 5 tokens"),
    ],
)
def test_a_failure_names_its_cause(install, runner, reply, options, cause):
    values = install("unsloth", reply, reply, evaluation={"validate_every": 0}, **options)
    assert cause in run_to_end(runner, values, "failed").error


def test_a_missing_interpreter_or_gpu_is_refused_with_what_to_do(runner, home):
    with pytest.raises(BadInput, match=f"python3 -m venv {home.path}/engines/unsloth && "):
        runner.check({"task": "bank", "engine": "unsloth"})
    runner.supervisor.slots.gpus = ["0"]
    with pytest.raises(BadInput, match="AReaL needs a GPU to train on and another"):
        runner.check({"task": "math", "engine": "areal"})


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
def test_unsloth_takes_each_bundled_task_with_one_turn_or_stored_states(install, runner, preset):
    install("unsloth")
    given = {"engine": "unsloth", "preset": preset, "compute": {"quantization": "none"}}
    tasks = ("bank", "audit", "maze", "math", "bank-calls", "flatmate")
    modes = [runner.check({"task": task, **given}).rollouts.mode for task in tasks]
    assert modes == 4 * ["episodes"] + 2 * ["states"]
    with pytest.raises(BadInput, match="maze-steps has several turns"):
        runner.check({"task": "maze-steps", **given})
