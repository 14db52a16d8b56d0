"""`rollboard.train` and `rollboard.evaluate`."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from rollboard.backend.client.notebook.cell_tasks import save_task
from rollboard.backend.client.notebook.display import FinishedRun, LiveDisplay, ShownComparison
from rollboard.backend.client.public import Client
from rollboard.backend.config.building import nest, overlay
from rollboard.backend.core.errors import BadInput, RollboardError, RunnerUnreachable
from rollboard.backend.core.home import Home, runner_url
from rollboard.backend.core.processes import module_command
from rollboard.backend.envs.plugins.declarations import Declaration
from rollboard.backend.schemas.runs import Run

_POLL_SECONDS = 1.0
_START_SECONDS = 180.0
_RECONNECT_SECONDS = 120.0


def train(task: str | Declaration, **settings: Any) -> FinishedRun:
    """Train on a task, show the progress, and return the finished run with its `comparison`.

        run = rollboard.train("bank", steps=20, grpo={"beta": 0.02})

    `task` is a task's name, a URL, or a `DatasetTask`, `EnvironmentTask` or `AgentTask`. `settings` are
    nested as in a spec file. If no runner is up, one is started with its dashboard, and outlives the caller.

    An interrupt leaves the run going: `Client().wait` picks it up again. Raises BadInput if the run is
    refused, and RollboardError if it fails.
    """
    return _run(task, {"kind": "train"}, settings)


def evaluate(
    task: str | Declaration, policies: str | Run | Sequence[str | Run] = "base", **settings: Any
) -> FinishedRun:
    """Play policies on a task's held-out cases, and return the finished run. In all else it is as `train`.

    A policy is `base`, `expert`, `random`, a run, `RUN:CHECKPOINT`, a model or a server.
    """
    listed = [policies] if isinstance(policies, str | Run) else policies
    names = [each.id if isinstance(each, Run) else each for each in listed]
    return _run(task, {"kind": "eval", "evaluation": {"policies": names}}, settings)


def _run(task: str | Declaration, own: dict[str, Any], settings: dict[str, Any]) -> FinishedRun:
    home = Home.from_environment()
    if isinstance(task, Declaration):
        if os.environ.get("ROLLBOARD_URL"):
            raise BadInput(
                "task: code is never sent to a runner, and ROLLBOARD_URL names one elsewhere. "
                "Put the task in a file in that runner's tasks folder, and give FILE:NAME."
            )
        task = save_task(home, task)
    elif not isinstance(task, str):
        raise BadInput("task: give a name, a URL, or a DatasetTask, EnvironmentTask or AgentTask.")
    if runner_url(home) is None:
        _start_runner(home)
    with Client() as client:
        run = client.submit(overlay(nest(settings), {**own, "task": task}))
    return _follow(run)


def _follow(run: Run) -> FinishedRun:
    display, answered_at = LiveDisplay(), time.monotonic()
    try:
        while True:
            try:
                with Client() as client:  # Anew each time, since a restarted runner may have another port.
                    display.show(run := client.run(run.id), client)
                    if run.is_finished:
                        return _finished(client, run)
                answered_at = time.monotonic()
            except RunnerUnreachable:
                if time.monotonic() - answered_at > _RECONNECT_SECONDS:
                    raise
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        print(f'The run goes on. Wait for it with rollboard.Client().wait("{run.id}"), or stop it with stop.')
        raise


def _finished(client: Client, run: Run) -> FinishedRun:
    if run.status in ("failed", "lost"):
        raise RollboardError(
            f"Run {run.id} {'failed' if run.status == 'failed' else 'was lost'}: {run.error}"
        )
    comparison = ShownComparison(**dict(client.compare([run.id]))) if run.held_out_episodes else None
    return FinishedRun(**dict(run), comparison=comparison)


def _start_runner(home: Home) -> None:
    """Start `rollboard serve` in a session of its own, so that neither an interrupt nor an exit ends it."""
    home.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (log := home.path / "serve.log").open("wb") as output:
        server = subprocess.Popen(
            module_command("rollboard", "serve", "--no-browser"),
            cwd=home.path,
            env=os.environ | {"ROLLBOARD_HOME": str(home.path)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    while not _answers():
        if (server.poll() is not None and runner_url(home) is None) or time.monotonic() > deadline:
            raise RollboardError(f"The runner did not start:\n{log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.2)
    print(f"The dashboard is at {runner_url(home)}. It goes on until: kill {server.pid}", file=sys.stderr)


def _answers() -> bool:
    try:
        with Client() as client:
            return client.runs(limit=1) is not None
    except RunnerUnreachable:
        return False
