"""`rollboard doctor`."""

import json
import re

import pytest
from support.processes import command

from rollboard.backend.client import doctor
from rollboard.backend.client.doctor_training import format_markdown, try_training_paths
from rollboard.backend.server.host import visible_gpus


@pytest.fixture
def without_train(monkeypatch, home):
    """Hide torch, as on a laptop without the train extra. It also spares these tests its import."""
    installed = doctor._installed_version
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.path))
    monkeypatch.setattr(
        doctor, "_installed_version", lambda each: None if each.name == "torch" else installed(each)
    )


def details_with_status(status):
    return {each.name: each.detail for each in doctor.run_checks(None) if each.status == status}


@pytest.mark.slow
def test_no_gpu_and_no_extra_is_no_failure_but_a_named_model_must_be_there(home, tiny_model):
    result = command(home, "doctor", "--model", tiny_model, "--json")
    found = {each["name"]: each for each in json.loads(result.stdout)["checks"]}
    assert (result.returncode, found["device"]["status"], found["model"]["status"]) == (0, "ok", "ok")
    assert "trl 1." in found["extra train"]["detail"]
    assert '".[vllm]"' in found["extra vllm"]["detail"] or found["extra vllm"]["status"] == "ok"
    assert not home.database.exists()

    result = command(home, "doctor", "--model", home.path)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "To mend: model.")
    assert "has no config.json" in result.stdout


def test_an_install_without_the_train_extra_has_no_problem(without_train):
    assert details_with_status("problem") == {}
    assert '".[train]"' in details_with_status("note")["extra train"]


def test_each_problem_is_named(without_train, home, dead_url, monkeypatch):
    installed = doctor._installed_version
    monkeypatch.setattr(
        doctor, "_installed_version", lambda each: "1.0" if each.name == "pandas" else installed(each)
    )
    monkeypatch.setenv("ROLLBOARD_URL", dead_url)
    home.runner_settings.write_text("min_free_megabytes = 900000000")
    home.database.write_text("Not a database, and longer than SQLite's header would be. " * 5)
    problems = details_with_status("problem")
    assert problems.keys() == {"packages", "data folder", "disk", "runner"}
    assert problems["packages"].startswith("pandas is 1.0, and must be")
    assert "left untouched" in problems["data folder"]
    assert "does not answer" in problems["runner"]


def test_a_runner_that_is_up_is_described(without_train, client, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_URL", client.url)
    assert details_with_status("ok")["runner"].startswith(f"{client.url}: CPU ")


@pytest.mark.slow
def test_every_training_path_is_tried_or_said_not_to_be():
    results = {each.path: each for each in try_training_paths(seconds=1800)}
    assert {each.status for each in results.values()} <= {"ok", "not tried"}, format_markdown(
        [*results.values()]
    )
    assert all(results[name].gradient < 1e-3 for name in ("fast", "two CPU processes"))
    assert results["bf16, fast"].gradient > 1e-3
    assert (results["fp16, fast"].status == "not tried") == (not visible_gpus())


def test_paths_that_were_not_reached_are_never_ok():
    first, *rest = results = try_training_paths(seconds=0)
    assert (first.status, {each.status for each in rest}) == ("failed", {"not tried"})
    assert re.search(r"\| vLLM +\| not tried \|", format_markdown(results))
