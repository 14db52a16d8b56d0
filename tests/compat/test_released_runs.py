"""Upgrading with work under way: this release finishes what an earlier one stopped or queued."""

import json
import subprocess

import pytest
from support.processes import REPOSITORY, command_json, wait_for_run, wait_until
from support.results import results_of

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.config.building import overlay
from rollboard.backend.core import locks
from rollboard.backend.server.api.servers import private_runner

RELEASES = ["a71fe9b"]


def checkout(commit, home, tmp_path):
    """Return a function that runs one of that release's commands on `home`, and returns its JSON."""
    (source := tmp_path / commit).mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    return lambda *arguments: command_json(home, *arguments, PYTHONPATH=str(source))


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_stopped_and_a_queued_run_end_as_the_release_would_have_ended_them(
    commit, home, tiny_spec, tmp_path, monkeypatch
):
    # Products that are chosen by processor may change between releases, and they round differently.
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    release = checkout(commit, home, tmp_path)
    changes = {"steps": 60, "grpo": {"checkpoint_every": 25}, "evaluation": {"validate_every": 20}}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(overlay(tiny_spec, changes)))
    release("train", spec, "--name", "unbroken", "--wait")
    release("train", spec, "--name", "stopped")
    wait_until(lambda: release("show", "stopped")["step"] >= 2, 600)
    release("stop", "stopped")
    wait_until(lambda: release("show", "stopped")["status"] == "stopped", 600)
    assert 2 <= release("show", "stopped")["resumes_from"] < 60
    with locks.try_acquire(home.supervisor_lock):
        assert release("train", spec, "--name", "queued")["status"] == "queued"

    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        expected = results_of(client, home, client.run("unbroken"))
        for run in (client.run("queued"), client.resume("stopped")):
            found = results_of(client, home, wait_for_run(client, run, 600))
            # The reported loss is a sum in double precision, which the release rounded to single.
            curves = {
                name: [pytest.approx(each) for each in points] for name, points in found["curves"].items()
            }
            assert found | {"curves": curves} == expected


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_runs_of_a_task_with_a_new_preset_and_more_cases_resume_and_pair(commit, home, tiny_spec, tmp_path):
    release = checkout(commit, home, tmp_path)
    changes = {"task": "bank-calls", "steps": 40, "rollouts": {"state_episodes": 3}}
    changes["evaluation"] = {"episodes": 2, "validate_every": 0}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(overlay(tiny_spec, changes)))
    old = release("eval", "bank-calls", "--policy", "random", "--wait")
    release("train", spec, "--name", "stopped")
    wait_until(lambda: release("show", "stopped")["step"] >= 1, 600)
    assert release("stop", "stopped")["status"] == "stopped"

    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        resumed = wait_for_run(client, client.resume("stopped"), 600)
        assert (resumed.status, resumed.spec.rollouts.constrained) == ("succeeded", False)
        assert resumed.provenance["resumed_from_step"] >= 1
        values = {"kind": "eval", "task": "bank-calls", "evaluation": {"policies": ["random"]}}
        new = wait_for_run(client, client.submit(values), 600)
        comparison = client.compare([old["id"], new.id])
    assert [each.cases for each in comparison.policies] == [84, 168]
    assert [(each.paired, each.n) for each in comparison.pairs] == [(True, 84)]
