"""Running the real commands and servers."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from rollboard.backend.core import locks
from rollboard.backend.core.home import RunFolder
from rollboard.backend.core.processes import kill_job_processes

REPOSITORY = Path(__file__).parents[2]
ROLLBOARD = [sys.executable, "-m", "rollboard"]


def read_files(folder):
    """Every file's bytes, by its path. A runner or a job that is ending may remove some meanwhile."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                if path.is_file():
                    found[path] = path.read_bytes()
    return found


def wait_until(condition, seconds=120):
    """Poll `condition`, and return its first true value. The limit only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def wait_for_run(client, run, seconds=240):
    """Wait for a run to finish, and return it."""
    wait_until(lambda: client.run(run.id).is_finished, seconds)
    return client.run(run.id)


def environment(home, **variables):
    """Return the environment variables for a child process whose data folder is `home`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ROLLBOARD_")}
    return {**inherited, "ROLLBOARD_HOME": str(home.path), **variables}


def command(home, *arguments, program=ROLLBOARD, cwd=None, **variables):
    """Run a `rollboard` command on `home`, and return the completed process."""
    return subprocess.run(
        [*program, *map(str, arguments)],
        env=environment(home, **variables),
        cwd=cwd or home.path,
        capture_output=True,
        text=True,
        timeout=900,
    )


def strict_json(text):
    """Parse JSON, refusing NaN and Infinity."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def command_json(home, *arguments, **options):
    """Run a command with --json, assert that it succeeds, and return its parsed output."""
    result = command(home, *arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return strict_json(result.stdout)


@contextmanager
def server(home, program, cwd=None):
    """Start a server that announces itself in the runner lock. Yield its process and its URL."""
    log = home.path / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            program, env=environment(home), cwd=cwd or home.path, stdout=output, stderr=output
        )

    def url_once_up():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            if url := locks.read_holder_note(home.runner_lock):
                return httpx.get(f"{url}/api/health", trust_env=False).is_success and url
        return None

    try:
        yield process, wait_until(url_once_up)
    finally:
        process.kill()
        process.wait()


def sampler_processes(home):
    """Return the live samplers of the runs in `home`."""
    runs = str(home.runs.resolve())
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if "rollboard.backend.training.jobs.ahead" in (line := each.info["cmdline"] or [])
        and runs in line[-2]
    ]


def kill_jobs(home):
    for order in home.path.glob("runs/*/job.json"):
        kill_job_processes(RunFolder(order.parent))
