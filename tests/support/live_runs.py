"""A run that looks live without a job, and a dashboard that records every curve point that it fetches."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from unittest.mock import patch

import httpx

from rollboard.backend.core import locks
from rollboard.backend.server.api.servers import private_runner
from rollboard.backend.server.service import Runner
from support.planted import PlantedRun
from support.processes import ROLLBOARD, environment, wait_until


@contextmanager
def live_run(home, **values):
    """Yield a planted run that counts as running. Enter this before a runner is up.

    Its job's lock is held, so a supervisor stores its events instead of marking it lost.
    """
    run = PlantedRun(home, status="running", **values)
    with locks.try_acquire(home.run_folder(run.id).lock):
        yield run


@contextmanager
def recording_dashboard(home):
    """Yield the dashboard's URL, and a list that collects each point sent to it as (metric, step)."""
    sent, read = [], Runner.curves

    def record(*arguments):
        found = read(*arguments)
        for run in found:
            sent.extend((name, step) for name, curve in run.curves.items() for step in curve.steps.tolist())
        return found

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, (home.path / "server.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    with (
        patch.object(Runner, "curves", record),
        private_runner(home) as runner,
        (home.path / "server.log").open("w") as log,
    ):
        program = [*ROLLBOARD, "serve", "--port", str(port), "--no-browser"]
        process = subprocess.Popen(
            program, env=environment(home, ROLLBOARD_URL=runner), cwd=home.path, stdout=log, stderr=log
        )
        try:
            wait_until(is_up)
            yield url, sent
        finally:
            process.kill()
            process.wait()
