"""A run that is stopped or killed, and resumed, ends as an unbroken one does. Branches and pruning."""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from itertools import islice

import pytest
from support.jobs import inline_runner, run_to_end
from support.results import results_of
from trl.trainer.utils import RepeatSampler

from rollboard.backend.config.building import overlay
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core import checkpoints
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.envs.registry import TASKS, get_presets
from rollboard.backend.schemas.queue import BranchRequest
from rollboard.backend.training.case_order import scenario_batches
from rollboard.backend.training.jobs.reporter import Reporter


class Killed(BaseException):
    """Nothing in a job catches it, so the job ends without a word."""


def kill():
    raise Killed


def stop():
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture(scope="module")
def spec(tiny_spec):
    """Three steps to an epoch, so that resumes cross one."""
    grpo = {"prompts_per_step": 40, "group_size": 2, "checkpoint_every": 3}
    evaluation = {"validation_episodes": 6}
    return overlay(
        tiny_spec,
        {"steps": 7, "grpo": grpo, "evaluation": evaluation, "warm_start": {"examples_per_step": 12}},
    )


@pytest.fixture(scope="module")
def unbroken(spec, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("unbroken"))
    with inline_runner(home) as runner:
        return results_of(runner, home, run_to_end(runner, spec))


@contextmanager
def at(moment, act):
    """When the job first reports progress with those words."""
    report, acts = Reporter.progress, [act]

    def progress(self, phase, detail, *counts):
        report(self, phase, detail, *counts)
        if f"{phase}: {detail}".startswith(moment) and acts:
            acts.pop()()

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(Reporter, "progress", progress)
        yield


def settled(runner):
    runner.supervisor.tick()
    return runner.run(runner.runs("", 1)[0].id)


def resumed(runner, run):
    runner.tick_and_get(runner.queue.resume(run.id))
    return settled(runner)


def test_a_run_broken_off_in_every_phase_ends_exactly_as_an_unbroken_one(runner, home, spec, unbroken):
    with at("warm start: Step 2", kill):
        runner.submit(spec)
    run, seen = settled(runner), []
    for moment, act in [
        ("training: Step 1", kill),
        ("training: Step 2", stop),  # Before that step's validation.
        ("training: Step 5", kill),  # After a validation that the checkpoint does not know of.
        ("training: Step 4", stop),
        ("evaluating: Evaluated base", kill),
    ]:
        with at(moment, act):
            resumed(runner, run)
        seen.append((settled(runner).status, settled(runner).resumes_from))
    assert seen == [("lost", 0), ("stopped", 2), ("lost", 3), ("stopped", 4), ("lost", 7)]
    ended = resumed(runner, run)
    assert (ended.id, ended.status, ended.attempt, ended.error) == (run.id, "succeeded", 7, None)
    assert results_of(runner, home, ended) == unbroken
    assert unbroken["steps"] == list(range(1, 8))
    assert len(set(unbroken["weights"].values())) > 1


def test_the_states_of_earlier_steps_are_resumed_too(runner, home, spec):
    changes = {
        "steps": 5,
        "warm_start": {"source": "none"},
        "rollouts": {"constrained": True, "credit": "state", "exploration": 0.5},
        "grpo": {"beta": 0, "prompts_per_step": 8, "updates_per_step": 2},
        "sampling": {"max_reply_tokens": 40},
    }
    spec = overlay(spec, changes)
    expected = results_of(runner, home, run_to_end(runner, spec))
    with at("training: Step 3", stop):
        runner.submit(spec)
    assert results_of(runner, home, resumed(runner, settled(runner))) == expected


@pytest.mark.parametrize("damage", ["resume/files.json", "optimizer.pt"])
@pytest.mark.slow
def test_a_half_written_checkpoint_is_passed_over(runner, home, spec, unbroken, damage):
    with at("training: Step 7", kill):
        runner.submit(spec)
    run = settled(runner)
    os.truncate(checkpoints.path_for_step(home.run_folder(run.id), 6) / damage, 20)
    assert (run.resumes_from, runner.run(run.id).resumes_from) == (6, 3)
    assert results_of(runner, home, resumed(runner, run)) == unbroken


@pytest.mark.parametrize(
    "changes",
    [
        {"tuning": "full"},
        {"lora": {"dropout": 0.1}, "warm_start": {"source": "none"}, "compute": {"shared_prefixes": False}},
    ],
    ids=["full", "plain with dropout"],
)
@pytest.mark.slow
def test_other_kinds_of_run_resume_exactly_too(runner, home, tiny_spec, changes):
    expected = results_of(runner, home, run_to_end(runner, overlay(tiny_spec, changes)))
    with at("training: Step 3", stop):
        runner.submit(overlay(tiny_spec, changes))
    assert results_of(runner, home, resumed(runner, settled(runner))) == expected


@pytest.mark.slow
def test_weights_alone_are_never_written_over_by_a_resume(runner, tiny_spec):
    with at("training: Step 3", stop):
        runner.submit(overlay(tiny_spec, {"trl": {"save_only_model": True}}))
    run = settled(runner)
    assert (run.status, run.resumes_from) == ("stopped", None)
    with pytest.raises(BadInput, match="rollboard branch"):
        resumed(runner, run)


@pytest.mark.parametrize("rows", [80, 4], ids=["as many", "fewer than a step needs"])
def test_a_resume_refuses_other_cases(runner, home, tiny_spec, tmp_path, rows):
    file = tmp_path / "sums.csv"
    file.write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(80)))
    values = {"task": "dataset", "dataset": {"source": str(file)}, "sampling": {"max_reply_tokens": 4}}
    with at("training: Step 1", stop):
        runner.submit(overlay(tiny_spec, {**values, "warm_start": {"source": "none"}}))
    file.write_text("question,answer\n" + "".join(f"{n} plus 1?,{n + 1}\n" for n in range(rows)))
    refused = resumed(runner, settled(runner))
    assert (refused.status, refused.resumes_from) == ("failed", 1)
    assert "cases have changed" in refused.error


@pytest.mark.slow
def test_a_branch_shows_its_lineage_and_keeps_its_checkpoint_from_pruning(runner, home, tiny_spec):
    pruned = overlay(tiny_spec, {"steps": 5, "grpo": {"checkpoint_every": 1, "keep_checkpoints": 2}})
    with at("training: Step 2", stop):
        runner.submit(pruned)
    parent = settled(runner)
    request = BranchRequest(checkpoint="checkpoint-1", changes={"steps": 1})
    runner.tick_and_get(runner.queue.branch(parent.id, request))
    child = settled(runner)
    assert (child.status, child.spec.warm_start.source) == ("succeeded", "none")
    assert child.provenance["adapter"] == str(checkpoints.path_for_step(home.run_folder(parent.id), 1))
    runner.queue.branch(child.id, BranchRequest(changes={"steps": 1}))
    with pytest.raises(BadInput, match="are needed by"):
        runner.queue.stop(runner.runs("", 1)[0].id)
        runner.delete(child.id, child.id)
    lineage = [(each.run_id, each.checkpoint, each.step) for each in settled(runner).ancestors]
    assert lineage == [(child.id, "trained", 1), (parent.id, "checkpoint-1", 1)]

    resumed(runner, parent)
    kept = {"warm-start", "trained", "checkpoint-1", "checkpoint-4", "checkpoint-5"}
    assert {each.name for each in runner.run(parent.id).checkpoints} == kept
    assert {each.name for each in home.run_folder(parent.id).checkpoints.glob("*/")} == kept
    runner.delete(parent.id, parent.id)
    assert runner.run(child.id).ancestors[0].is_deleted


def test_a_models_own_code_runs_only_if_the_run_asks_and_the_runner_allows(
    home, tiny_spec, tmp_path, monkeypatch
):
    folder, proof = shutil.copytree(tiny_spec["model"], tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import LlamaForCausalLM\nopen({str(proof)!r}, 'w').close()\n"
        "class Own(LlamaForCausalLM): pass\n"
    )
    config = folder / "config.json"
    config.write_text(config.read_text().replace("{", '{"auto_map": {"AutoModelForCausalLM": "own.Own"},', 1))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    values = {
        "kind": "eval",
        "task": "bank",
        "model": str(folder),
        "evaluation": {"policies": ["base"], "episodes": 1},
    }
    asking = {**values, "compute": {"trust_remote_code": True}}
    with inline_runner(home) as runner, pytest.raises(BadInput, match="does not allow it"):
        runner.submit(asking)
    home.runner_settings.write_text("trust_remote_code = true")
    with inline_runner(home) as runner:
        run_to_end(runner, values)
        assert not proof.exists()
        run_to_end(runner, asking)
        assert proof.exists()


def test_scenarios_come_in_trls_order():
    sampler = RepeatSampler(range(11), 1, 3, seed=5)
    spec = RunSpec(task="bank", model="tiny", steps=1, seed=5, grpo={"prompts_per_step": 3})
    ours = [place for step in islice(scenario_batches(range(11), spec), 9) for place in step]
    assert ours == [*sampler, *sampler, *sampler]


@pytest.mark.parametrize("task", TASKS)
def test_presets_save_at_least_every_25_steps(task):
    assert all(each.get("grpo", {}).get("checkpoint_every", 25) <= 25 for each in get_presets(task).values())
