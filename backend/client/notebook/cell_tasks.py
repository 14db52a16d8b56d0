"""Putting a notebook's task into the tasks folder, the only place that a runner takes code from."""

import hashlib
from pathlib import Path

import cloudpickle

from rollboard.backend.config.references import CELL_TASK_PREFIX
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.envs.plugins.declarations import Declaration

_LOADER = """\
# Written by rollboard.train. Runs of this task need it and the pickle beside it.
import pickle
import sys
from pathlib import Path

sys.path.append({folder!r})  # For the modules that the notebook imported from its own folder.
task = pickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())
"""


def save_task(home: Home, task: Declaration) -> str:
    """Return the task's `FILE:NAME`. The name follows from its content, so an edit changes no earlier run."""
    try:
        content = cloudpickle.dumps(task)
    except Exception as error:
        raise BadInput(
            f"task: it cannot be handed to another process: {error}. Give rows as a list, and open "
            "clients, files and locks inside its functions instead of beside them."
        ) from error
    file = home.tasks / f"{CELL_TASK_PREFIX}{hashlib.sha256(content).hexdigest()[:12]}.py"
    if not file.exists():
        home.tasks.mkdir(parents=True, exist_ok=True)
        # It holds whatever its functions refer to, which may be a key.
        (pickled := file.with_suffix(".pickle")).touch(mode=0o600)
        pickled.write_bytes(content)
        file.write_text(_LOADER.format(folder=str(Path.cwd())), encoding="utf-8")
    return f"{file.stem}:task"
