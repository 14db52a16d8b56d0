"""The queue, Stop, and what happens when a process dies."""

import os
import signal
import sys
import threading

import psutil
import pytest
import torch
from support.gated import GATED, Gate, processes_in
from support.jobs import inline_runner, run_to_end
from support.processes import ROLLBOARD, command, read_files, server, wait_for_run, wait_until
from support.servers import observation, scripted_server

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.scheduling.executor import WATCHDOG
from rollboard.backend.server.scheduling.local_executor import local_pid

EXPERT = {"kind": "eval", "task": "bank", "evaluation": {"policies": ["expert"], "episodes": 3}}


@pytest.fixture
def held():
    """Yield a spec whose job blocks on its server, and the event that releases it."""
    release = threading.Event()
    with scripted_server(lambda *_: release.wait() and observation({"status": "resolved"}, 1, True)) as url:
        yield {**EXPERT, "endpoint": url}, release
        release.set()


def running(client, run):
    wait_until(lambda: client.run(run.id).status == "running")
    return client.run(run.id)


def test_runs_wait_their_turn_and_a_queued_one_can_be_stopped(client, held):
    spec, release = held
    first, second, third = client.submit(spec), client.submit(EXPERT), client.submit(EXPERT)
    assert (second.status, third.status) == ("queued", "queued")
    assert client.stop(second.id).status == "stopped"
    release.set()
    first, third = wait_for_run(client, first), wait_for_run(client, third)
    assert (first.status, third.status) == ("succeeded", "succeeded")
    assert first.finished_at <= third.started_at
    assert client.run(second.id).started_at is None
    assert client.stop(first.id).status == "succeeded"


def test_killing_the_watchdog_ends_the_job_and_its_server(client, home):
    run = Gate(home).held(client)
    psutil.Process(run.pid).parent().kill()
    lost = wait_for_run(client, run)
    assert (lost.status, processes_in(home.runs)) == ("lost", [])
    assert "killed" in lost.error


def test_a_start_that_a_crash_cut_short_is_made_again_and_only_once(home):
    gate = Gate(home)
    with inline_runner(home) as crashing:
        crashing.supervisor._launch = lambda _: None
        run = crashing.submit(GATED)
    assert run.status == "starting"
    with private_runner(home) as url, Client(url, home.token()) as client:
        assert wait_for_run(client, run).status == "succeeded"
    again = command(home, run.id, program=[sys.executable, "-m", WATCHDOG])
    assert (again.returncode, gate.starts(run)) == (1, [1])
    assert "started before" in again.stderr


def test_a_second_runner_on_the_same_folder_is_refused(home):
    with server(home, [*ROLLBOARD, "runner", "--port", "0"]) as (_, url):
        second = command(home, "runner", "--port", "0")
    assert second.returncode == 2
    assert f"already up for {home.path}, at {url}" in second.stderr


def test_running_out_of_memory_is_named(runner, tiny_spec, monkeypatch):
    monkeypatch.setattr(
        "rollboard.backend.training.jobs.train.prepare_to_train", lambda *_: torch.empty(2**55)
    )
    assert run_to_end(runner, tiny_spec, "failed").error.startswith("The machine ran out of memory.")


def test_stop_during_training_saves_a_checkpoint(client, tiny_spec):
    run = client.submit(overlay(tiny_spec, {"steps": 100_000, "grpo": {"checkpoint_every": 100_000}}))
    wait_until(lambda: client.run(run.id).step >= 1)
    client.stop(run.id)
    stopped = wait_for_run(client, run)
    assert (stopped.status, stopped.error) == ("stopped", None)
    assert f"checkpoint-{stopped.step}" in [each.name for each in stopped.checkpoints]


@pytest.mark.slow
def test_a_run_outlives_a_killed_runner_and_loses_nothing(home, tiny_spec):
    with (
        server(home, [*ROLLBOARD, "runner", "--port", "0"]) as (process, url),
        Client(url, home.token()) as client,
    ):
        run = client.submit(overlay(tiny_spec, {"steps": 40, "evaluation": {"validate_every": 0}}))
        wait_until(lambda: client.run(run.id).step >= 1)
        pid = client.run(run.id).pid
        os.kill(pid, signal.SIGSTOP)  # So that the job surely has steps left when the runner dies.
        assert client.run(run.id).step < 40
        process.kill()
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: local_pid(home.run_folder(run.id)) is None)
    with private_runner(home) as url, Client(url, home.token()) as client:
        assert client.run(run.id).status == "succeeded"
        assert [step for step, _ in client.metrics(run.id)["reward"]] == list(range(1, 41))
        assert len(client.episodes(run.id, "train")) == 40 * 12


def test_a_second_supervisor_takes_over_a_live_job(home, held):
    spec, release = held
    with private_runner(home) as url, Client(url, home.token()) as first:
        run = running(first, first.submit(spec))
        with private_runner(home) as other_url, Client(other_url, home.token()) as other:
            queued = other.submit(EXPERT)
    with private_runner(home) as url, Client(url, home.token()) as second:
        assert (second.run(run.id).status, second.run(run.id).pid) == ("running", run.pid)
        release.set()
        assert wait_for_run(second, queued).attempt == 1
        assert len(second.episodes(run.id)) == 3


@pytest.mark.slow
def test_an_evaluation_that_scores_nothing_fails_with_its_count(client, dead_url):
    run = wait_for_run(client, client.submit({**EXPERT, "endpoint": dead_url}))
    (expert,) = client.compare([run.id]).policies
    assert (run.status, expert.unscored, expert.mean_reward) == ("failed", 3, None)
    assert "Could not connect" in run.error


def test_no_token_reaches_the_data_folder(client, home, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "s3cret-value")

    def echo(connection, _):
        return observation(
            {"status": "resolved", "you sent": connection.request.headers["Authorization"]}, 1, True
        )

    with scripted_server(echo) as url:
        run = wait_for_run(
            client, client.submit({**EXPERT, "endpoint": url, "endpoint_token_variable": "BANK_TOKEN"})
        )
    assert client.episode(client.episodes(run.id)[0].id).episode.observation["you sent"] == "Bearer [token]"
    for path, data in read_files(home.path).items():
        if path.name != "token":
            assert b"s3cret-value" not in data and home.token().encode() not in data, path
