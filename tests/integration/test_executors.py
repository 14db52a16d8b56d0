"""The contract of every executor. test_ray.py runs this file again, against a Ray cluster."""

import json
import os
import signal
import sys
from contextlib import contextmanager

import psutil
import pytest
from support.gated import GATED, Gate, processes_in
from support.processes import ROLLBOARD, server, wait_for_run, wait_until

from rollboard.backend.client.public import Client
from rollboard.backend.server.settings import link_shared_folder


def configure(home, **settings):
    home.runner_settings.write_text(
        "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    )


@pytest.fixture
def settings(home, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    link_shared_folder(home, shared)
    chosen = {"shared_folder": str(shared), "stop_grace_seconds": 3}
    if address := os.environ.get("TEST_RAY_ADDRESS"):
        chosen |= {"executor": "ray", "ray_address": address, "ray_python": sys.executable}
    configure(home, **chosen)
    return chosen


@pytest.fixture
def gate(home, settings):
    return Gate(home)


@contextmanager
def runner_process(home, port=0):
    """Yield a client of a runner in its own process, which is ended with SIGKILL."""
    with (
        server(home, [*ROLLBOARD, "runner", "--port", str(port)]) as (_, url),
        Client(url, home.token()) as client,
    ):
        yield client


def job_process(home):
    (job,) = (each for each in processes_in(home.runs) if "rollboard.backend.training.jobs" in each.cmdline())
    return job


def test_a_job_runs_once_logs_and_leaves_nothing(gate, client, home):
    run = wait_for_run(client, client.submit(GATED))
    assert (run.status, gate.starts(run), len(client.episodes(run.id))) == ("succeeded", [1], 3)
    assert "The server is up." in client.log(run.id)
    wait_until(lambda: not processes_in(home.runs))


def test_a_failure_names_its_cause_and_the_queue_moves_on(gate, client):
    gate.broken.touch()
    first = client.submit(GATED)
    second = client.submit({**GATED, "task": "bank"})
    first = wait_for_run(client, first)
    assert (first.status, wait_for_run(client, second).status) == ("failed", "succeeded")
    assert "This task is broken." in first.error


def test_stop_ends_the_whole_tree_and_resume_keeps_the_id(gate, client, home):
    run = gate.held(client)
    assert len(processes_in(home.runs)) == 3
    client.stop(run.id)
    assert (wait_for_run(client, run).status, client.run(run.id).error, processes_in(home.runs)) == (
        "stopped",
        None,
        [],
    )
    gate.open()
    resumed = wait_for_run(client, client.resume(run.id))
    assert (resumed.id, resumed.status, gate.starts(run)) == (run.id, "succeeded", [1, 2])


@pytest.mark.slow
def test_a_job_that_ignores_stop_is_killed_after_its_grace(gate, client, home):
    run = gate.held(client)
    (job := job_process(home)).suspend()
    wait_until(lambda: job.status() == psutil.STATUS_STOPPED)
    client.stop(run.id)
    stopped = wait_for_run(client, run)
    assert (stopped.status, processes_in(home.runs)) == ("stopped", [])
    assert "did not stop in time" in stopped.error


def test_a_killed_job_is_lost_with_its_cause(gate, client, home):
    run = gate.held(client)
    job_process(home).send_signal(signal.SIGKILL)
    lost = wait_for_run(client, run)
    assert (lost.status, lost.pid, lost.resumes_from, processes_in(home.runs)) == ("lost", None, 0, [])
    assert "killed with SIGKILL" in lost.error


@pytest.mark.slow
def test_a_new_runner_takes_a_live_job_over(gate, home):
    with runner_process(home) as client:
        run, waiting = gate.held(client), client.submit(GATED)
    with runner_process(home) as client:
        assert [client.run(each.id).status for each in (run, waiting)] == ["running", "queued"]
        gate.open()
        assert [wait_for_run(client, each).status for each in (run, waiting)] == ["succeeded"] * 2
        assert (gate.starts(run), len(client.episodes(run.id))) == ([1], 3)
