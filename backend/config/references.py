"""`FILE:NAME`: something that a file in the tasks folder defines. It can name nothing else."""

import re
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

FILE_NAME = re.compile(r"[^\W_][\w-]{0,99}")
SCRIPT_NAME = re.compile(rf"{FILE_NAME.pattern}\.(py|sh)")
_REFERENCE = re.compile(rf"({FILE_NAME.pattern})(?:\.py)?:([^\W\d]\w*)")


def is_user_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def is_script(task: object) -> bool:
    return isinstance(task, str) and SCRIPT_NAME.fullmatch(task.strip()) is not None


def locate(home: Home, reference: str) -> tuple[Path, str]:
    """The file and the name in it."""
    found = _REFERENCE.fullmatch(reference)
    if found is None or not (path := home.tasks / f"{found[1]}.py").is_file():
        raise BadInput(
            f"{reference} names no file in the runner's tasks folder, {home.tasks}. "
            "Code is taken from there alone: put the file in it, and give FILE:NAME."
        )
    return path, found[2]
