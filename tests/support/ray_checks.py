"""Tests that apply only to the Ray executor. ray_cluster.py runs them."""

import os
import shlex
import sys
from functools import partial

import httpx
from integration.test_executors import configure, runner_process
from integration.test_executors import gate as gate
from integration.test_executors import settings as settings

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.core import checkpoints
from rollboard.backend.core.home import Home
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.scheduling import ingest
from rollboard.backend.server.scheduling.ray_executor import RayExecutor
from rollboard.backend.server.settings import load_settings
from support.gated import GATED
from support.hosts import tunnel
from support.processes import sampler_processes, wait_for_run, wait_until
from support.ray_cluster import DASHBOARD


def ray_job(run_id):
    return httpx.get(f"{DASHBOARD}/api/jobs/{run_id}").json()


def test_a_sweep_trains_on_both_nodes_with_checkpoints_in_the_shared_folder(home, settings, tiny_spec):
    configure(home, **settings, cpu_slots=2)
    section = {"seeds": [0, 1], "grid": {"grpo.learning_rate": [1e-3, 1e-2]}}
    with runner_process(home) as client:
        sweep = client.submit_sweep({**tiny_spec, "name": "$(touch hacked); 'x'", "sweep": section})
        wait_until(lambda: client.sweep(sweep.id).is_finished, 900)
        sweep = client.sweep(sweep.id)
    assert sweep.statuses == {"succeeded": 4}
    assert [cell.held_out.n for cell in sweep.cells] == [2, 2]
    jobs = {run.id: ray_job(run.id) for cell in sweep.cells for run in cell.runs}
    assert len({job["driver_node_id"] for job in jobs.values()}) == 2
    for run_id, job in jobs.items():
        assert (
            job["entrypoint"]
            == f'exec "$ROLLBOARD_PYTHON" -P -m rollboard.backend.training.jobs.watchdog {run_id}'
        )
        assert checkpoints.last_complete_step(Home(home.runs.resolve().parent).run_folder(run_id)) == 4
        assert home.token() not in str(job)
    assert str(home.runs.resolve().parent) == settings["shared_folder"]


def test_one_run_samples_on_the_other_node_and_outlives_its_sampler(home, settings, tiny_spec, tmp_path):
    # The cluster's Ray is in a venv of its own, and the job must import it.
    (packages := tmp_path / "packages").mkdir()
    (packages / "sitecustomize.py").write_text(
        f"import sys; sys.path.append({os.environ['TEST_RAY_PACKAGES']!r})"
    )
    python = tmp_path / "python"
    path = shlex.quote(os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")])))
    python.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    configure(home, **settings | {"ray_python": str(python)})
    with runner_process(home) as client:
        run = client.submit(overlay(tiny_spec, {"steps": 30, "rollouts": {"ahead": 1}}))
        wait_until(lambda: client.run(run.id).step >= 2 or client.run(run.id).is_finished, 600)
        (place,) = client.run(run.id).provenance["samplers"]
        (sampler,) = sampler_processes(home)
        sampler.parent().kill()  # Its actor, as if the node were lost.
        run = wait_for_run(client, run, 600)
        assert run.status == "succeeded", client.log(run.id)
        assert [value for _, value in client.metrics(run.id)["staleness"]] == [0] + [1] * 29
        assert "the loss of its Ray actor" in client.log(run.id)
    assert place.startswith("Ray node ")
    assert ray_job(run.id)["driver_node_id"] not in place
    wait_until(lambda: not sampler_processes(home))


def test_stop_saves_a_checkpoint_and_is_not_left_to_ray(home, settings, tiny_spec):
    configure(home, **settings | {"stop_grace_seconds": 120})
    slow_steps = {"steps": 1000, "grpo": {"prompts_per_step": 64, "group_size": 32, "checkpoint_every": 1000}}
    with runner_process(home) as client:
        run = client.submit(overlay(tiny_spec, {**slow_steps, "warm_start": {"source": "none"}}))
        wait_until(lambda: client.run(run.id).step >= 1, 600)
        client.stop(run.id)
        stopped = wait_for_run(client, run)
    assert (stopped.status, stopped.error, stopped.resumes_from) == ("stopped", None, stopped.step)
    assert ray_job(run.id)["status"] != "STOPPED"


def test_a_job_that_ray_gives_up_waiting_for_is_submitted_again(home, settings, gate):
    configure(home, **settings, cpu_slots=4)
    with runner_process(home) as client:
        gate.held(client), gate.held(client)
        third, cancelled = client.submit(GATED), client.submit(GATED)
        first_try = ray_job(third.id)["start_time"]
        client.stop(cancelled.id)
        wait_until(
            lambda: (
                httpx.get(f"{DASHBOARD}/api/jobs/{third.id}").is_success
                and ray_job(third.id)["start_time"] > first_try
            )
        )
        assert (client.run(third.id).status, wait_for_run(client, cancelled).status) == (
            "starting",
            "stopped",
        )
        gate.open()
        assert (wait_for_run(client, third).status, gate.starts(third), gate.starts(cancelled)) == (
            "succeeded",
            [1],
            [],
        )


def test_a_cluster_that_cannot_be_reached_loses_no_run(home, settings, gate):
    with tunnel(DASHBOARD) as port:
        configure(home, **settings | {"ray_address": f"http://127.0.0.1:{port}"})
        with runner_process(home) as client:
            run = gate.held(client)
    with runner_process(home) as client:
        assert "cannot be used" in wait_until(lambda: client.queue().problem)
        assert client.run(run.id).status == "running"
        gate.open()
        assert wait_for_run(client, run).status == "succeeded"


def test_a_node_without_rollboard_says_so(home, settings, gate):
    configure(home, **settings | {"ray_python": "/no/such/python"})
    with runner_process(home) as client:
        run = wait_for_run(client, client.submit(GATED))
    assert run.status == "failed"
    assert "/no/such/python" in run.error


def test_events_arrive_by_the_jobs_token_when_the_folder_shows_none(home, settings, gate, monkeypatch):
    monkeypatch.setattr(ingest.events, "read_events", lambda _, offset: ([], offset))
    with private_runner(home) as url, Client(url, home.token()) as client:
        executor = RayExecutor(home, load_settings(home).model_copy(update={"events_url": url}), DASHBOARD)
        monkeypatch.setattr(RayExecutor, "_variables", partial(RayExecutor._variables, executor))
        run = wait_for_run(client, client.submit(GATED))
        assert (run.status, len(client.episodes(run.id))) == ("succeeded", 3)
