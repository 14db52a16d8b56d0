"""Playing a task on its own environment, over a real socket."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from rollboard.backend.endpoints.pool import Pool
from rollboard.backend.environments.openenv_client import Endpoint
from rollboard.backend.environments.openenv_server import serving
from rollboard.backend.environments.slots import Slots
from rollboard.backend.play import ServerArena


@contextmanager
def bundled_arena(task, **options):
    with serving(task.simulator) as url, tempfile.TemporaryDirectory() as folder:
        pool = Pool(Endpoint(url), Slots(Path(folder), 8), replays=task.simulator_replays)
        yield ServerArena(task, pool, **options)
