"""What every part of a job works with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rollboard.backend.environments.openenv_client import Endpoint
from rollboard.backend.environments.openenv_server import MAX_SESSIONS, serving
from rollboard.backend.environments.slots import ProcessSlots
from rollboard.backend.errors import RollboardError
from rollboard.backend.home import RunFolder
from rollboard.backend.jobs.reporter import Reporter
from rollboard.backend.play import Arena
from rollboard.backend.spec import RunSpec
from rollboard.backend.tasks import find_task
from rollboard.backend.urls import fits_a_header


class Stopped(Exception):
    """Training ended early because it was asked to."""


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    sources: dict[str, str]
    folder: RunFolder
    arena: Arena
    reporter: Reporter


@contextmanager
def open_arena(spec: RunSpec) -> Iterator[Arena]:
    """On the spec's endpoint, or on the task's own environment, started here."""
    task = find_task(spec.task)
    if spec.endpoint is not None:
        yield Arena(task, Endpoint(spec.endpoint, ProcessSlots(spec.endpoint_sessions), _token(spec)))
        return
    with serving(task.simulator) as url:
        # Half the server's cap, so that sessions still closing never turn a new one away.
        yield Arena(task, Endpoint(url, ProcessSlots(MAX_SESSIONS // 2)))


def _token(spec: RunSpec) -> str | None:
    if spec.endpoint_token_variable is None:
        return None
    token = os.environ.get(spec.endpoint_token_variable, "").strip()
    if not fits_a_header(token):
        raise RollboardError(f"The runner's variable {spec.endpoint_token_variable} holds no usable token.")
    return token
