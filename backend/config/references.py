"""References to users' code: `FILE:NAME`, and scripts' file names.

They can name only files in the tasks folder, never a path or an installed module.
"""

import re
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

FILE_NAME = re.compile(r"[^\W_][\w-]{0,99}")
SCRIPT_NAME = re.compile(rf"{FILE_NAME.pattern}\.(py|sh)")
_REFERENCE = re.compile(rf"({FILE_NAME.pattern})(?:\.py)?:([^\W\d]\w*)")


def is_user_reference(text: str) -> bool:
    """Return whether the text has the form `FILE:NAME`."""
    return _REFERENCE.fullmatch(text) is not None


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
