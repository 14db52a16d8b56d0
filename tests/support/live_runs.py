"""A run that seems to be going on, and a dashboard whose runner notes every point that it hands out."""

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
def going_run(home, **values):
    """Its job's lock is held, so a supervisor stores its events. Enter this before a runner is up."""
    run = PlantedRun(home, status="running", **values)
    with locks.try_hold(home.run_folder(run.id).lock):
        yield run


@contextmanager
def counted_dashboard(home):
    """Yields the dashboard's URL, and a list that gets each point sent to it as (metric, step)."""
    sent, read = [], Runner.curves

    def noting(*arguments):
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
        patch.object(Runner, "curves", noting),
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
