"""Specs and cases that a release wrote keep their meaning, whatever the presets have become."""

from contextlib import closing

import pytest
from support.jobs import run_to_end
from support.presets import use_no_expert_preset
from support.released_specs import URL, released_tasks

from rollboard.backend.config import released
from rollboard.backend.config.building import PLAY_SETTINGS, flatten, nest, overlay
from rollboard.backend.config.files import parse_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import TASKS, get_presets
from rollboard.backend.schemas.queue import BranchRequest
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.server.store import open_database
from rollboard.backend.training.jobs.provenance import scenarios_hash
from rollboard.storage import runs

RELEASED = released_tasks()
BUNDLED = [name for name in RELEASED if name != URL]
RETUNED = ["bank-calls", "audit", "flatmate", URL]
STORED = RELEASED["bank-calls"]["stored"]
SMALL = {
    "steps": 1,
    "rollouts": {"state_episodes": 2},
    "grpo": {"prompts_per_step": 1, "group_size": 2},
    "warm_start": {"steps": 1, "examples_per_step": 2},
    "evaluation": {"episodes": 1, "validate_every": 0},
}


def store_as_released(home, run_id, stored):
    """Replace a run's spec in the store by one without the newer settings."""
    with closing(open_database(home)) as database, database.writing() as connection:
        runs.change(connection, runs.by_id(connection, run_id)["number"], spec=stored)


def play_settings(spec):
    return [flatten(spec.model_dump())[name] for name in PLAY_SETTINGS if name.startswith("rollouts.")]


def test_the_record_of_the_releases_settings_is_true():
    assert {*flatten(RELEASED[URL]["stored"]), "trl"} == released.SETTINGS


@pytest.mark.parametrize("task", RETUNED)
def test_the_record_of_the_releases_presets_is_true(task):
    preset = released.first_preset(task, "cpu", flatten(get_presets(task)["cpu"]))
    stored = RELEASED[task]["stored"]
    values = {"task": task, "definition": stored["definition"]}
    assert RunSpec(**nest(preset), **values) == RunSpec(**stored)


@pytest.mark.parametrize("task", RELEASED)
def test_a_whole_spec_means_what_it_did(monkeypatch, task):
    use_no_expert_preset(monkeypatch, task)
    stored, file = RELEASED[task]["stored"], parse_spec(RELEASED[task]["file"].encode(), "spec.yaml")
    assert resolve_spec(file) == resolve_spec(stored) == RunSpec(**stored)


@pytest.mark.parametrize("task", RETUNED)
def test_so_does_one_with_lines_deleted(monkeypatch, task):
    use_no_expert_preset(monkeypatch, task)
    file = parse_spec(RELEASED[task]["file"].encode(), "spec.yaml")
    del file["dataset"], file["warm_start"], file["steps"], file["grpo"]["beta"]
    assert resolve_spec(file) == RunSpec(**RELEASED[task]["stored"])


def test_a_whole_spec_of_today_takes_no_setting_that_is_newer_still(monkeypatch):
    use_no_expert_preset(monkeypatch, "bank-calls")
    values = (today := resolve_spec({"task": "bank-calls"})).model_dump()
    del values["grpo"]["refills"], values["grpo"]["beta"]
    assert resolve_spec(values).grpo == today.grpo.model_copy(update={"refills": 0})


def test_a_command_with_an_endpoint_means_what_it_did(monkeypatch):
    use_no_expert_preset(monkeypatch, "bank-calls")
    assert resolve_spec({"task": "bank-calls", "endpoint": URL}) == RunSpec(**STORED | {"endpoint": URL})


def test_a_stored_run_is_read_cloned_edited_requeued_and_archived_as_it_was(
    standing, home, monkeypatch, tmp_path
):
    use_no_expert_preset(monkeypatch, "bank-calls")
    sweep = standing.submit_sweep({"task": "bank-calls", "sweep": {"seeds": [0]}})
    store_as_released(home, run_id := sweep.cells[0].runs[0].id, STORED)
    expected = RunSpec(**STORED)
    assert standing.run(run_id).spec == standing.clone(run_id).spec == expected
    assert standing.resume(standing.stop(run_id).id).spec == expected
    renamed = standing.edit(run_id, {"name": "renamed"})
    assert (renamed.spec, renamed.sweep) == (expected.model_copy(update={"name": "renamed"}), sweep.id)

    store_as_released(home, standing.stop(run_id).id, STORED)
    standing.save_archive(run_id, archive := tmp_path / "run.zip")
    standing.delete(run_id, confirm=run_id)
    (imported,) = standing.import_runs(archive)
    assert imported.spec == standing.clone(imported.id).spec == expected


def test_a_runs_model_is_played_as_it_was_trained(runner, home, monkeypatch, tiny_model):
    use_no_expert_preset(monkeypatch, "bank-calls")
    stored = overlay(STORED, {**SMALL, "model": str(tiny_model)})
    store_as_released(home, old := run_to_end(runner, stored).id, stored)
    sizes = {name: SMALL[name] for name in ("steps", "grpo", "evaluation")}
    new = run_to_end(runner, {"task": "bank-calls", "model": str(tiny_model), **sizes}).id

    def evaluation(*policies, **values):
        values |= {"task": "bank-calls", "kind": "eval", "evaluation": {"policies": list(policies)}}
        return runner.check(values)

    for run_id, expected in ((old, [False, 0, "history"]), (new, [True, 0, "state"])):
        specs = [
            evaluation(run_id, "base"),
            evaluation(f"{run_id}:checkpoint-1"),
            evaluation("base", model=run_id),
            runner.check({"task": "bank-calls", "model": run_id}),
        ]
        assert list(map(play_settings, specs)) == [expected] * len(specs)
    with pytest.raises(BadInput, match=r"trained with different rollouts\.constrained and rollouts\.prompt"):
        evaluation(old, new)
    alike = evaluation(old, new, rollouts={"constrained": True, "prompt": "history"})
    assert play_settings(alike) == [True, 0, "history"]

    branch = runner.run(runner.queue.branch(old, BranchRequest()))
    assert branch.spec == RunSpec(
        **overlay(stored, {"model": f"{old}:trained", "warm_start": {"source": "none"}})
    )


@pytest.mark.parametrize("name", BUNDLED)
def test_the_releases_cases_are_still_the_first(name):
    task, record = TASKS[name], RELEASED[name]
    cases = [*task.train, *task.validation, *task.held_out[: record["held_out"]]]
    assert scenarios_hash(cases) == record["scenarios_hash"]
