"""References to code from elsewhere: `FILE:NAME`, scripts' file names, and `SUITE:NAME`.

They can name only files in the tasks folder and these suites, never a path or another installed module.
"""

import re
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

FILE_NAME = re.compile(r"[^\W_][\w-]{0,99}")
CELL_TASK_PREFIX = "notebook-"  # Of the files that `rollboard.train` writes.
SCRIPT_NAME = re.compile(rf"{FILE_NAME.pattern}\.(py|sh)")
_REFERENCE = re.compile(rf"({FILE_NAME.pattern})(?:\.py)?:([^\W\d]\w*)")
# Each is also the name of an extra, and has its package.
SUITES = {
    "gym": "gymnasium",
    "textarena": "textarena",
    "reasoning-gym": "reasoning_gym",
    "verifiers": "verifiers",
}
_SUITE_REFERENCE = re.compile(rf"({'|'.join(SUITES)}):\w[\w./-]{{0,99}}", re.ASCII)


def is_user_reference(text: str) -> bool:
    """Return whether the text has the form `FILE:NAME`."""
    return _REFERENCE.fullmatch(text) is not None


def runs_outside_code(task: str) -> bool:
    """Return whether a task comes from a user's file or a suite, so that only child processes may load it."""
    return is_user_reference(task) or _SUITE_REFERENCE.fullmatch(task) is not None


def is_suite_task(home: Home, task: str) -> bool:
    """Return whether the text is `SUITE:NAME`. A user's own file of the suite's name comes first."""
    found = _SUITE_REFERENCE.fullmatch(task)
    return found is not None and not (is_user_reference(task) and (home.tasks / f"{found[1]}.py").is_file())


def is_script(task: object) -> bool:
    """Return whether a spec's `task` is the name of a `.py` or `.sh` file."""
    return isinstance(task, str) and SCRIPT_NAME.fullmatch(task.strip()) is not None


def resolve_reference(home: Home, reference: str) -> tuple[Path, str]:
    """Return the file's path and the name in it for `FILE:NAME`. Raises BadInput if there is no such file."""
    found = _REFERENCE.fullmatch(reference)
    if found is None or not (path := home.tasks / f"{found[1]}.py").is_file():
        raise BadInput(
            f"{reference} names no file in the runner's tasks folder, {home.tasks}. "
            "Code is taken from there alone: put the file in it, and give FILE:NAME."
        )
    return path, found[2]
