"""Playing a task on its own environment, over a socket like any other."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.envs.openenv.server import serving
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.runner import ServerArena
from rollboard.backend.rollouts.sessions.pool import Pool

_SESSIONS = 32


@contextmanager
def bundled_arena(task: Task, timeout_seconds: float = 60.0) -> Iterator[ServerArena]:
    if task.simulator is None:
        raise BadInput(f"The task {task.name} has no environment of its own.")
    with serving(task.simulator) as url, tempfile.TemporaryDirectory() as folder:
        endpoint, slots = Endpoint(url, None, timeout_seconds), Slots(Path(folder), _SESSIONS)
        yield ServerArena(task, Pool(endpoint, slots, replays=task.simulator_replays))
