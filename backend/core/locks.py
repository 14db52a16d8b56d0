"""File locks that show that a process is alive: the system frees them however it ends."""

import fcntl
import time
from pathlib import Path
from typing import TextIO


def try_acquire(path: Path, timeout_seconds: float = 0) -> TextIO | None:
    """Lock a file and return it emptied, or return None if another holder does not let go in time.

    The lock lasts until every copy of the descriptor is closed, including those that children inherit.
    """
    file = path.open("a+", encoding="utf-8")
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.02)  # The holder may only be `read_holder_note`, for a moment.
        else:
            file.truncate(0)
            return file


def read_holder_note(path: Path) -> str | None:
    """Return what the lock's holder wrote in the file; None if nobody holds it, so it is never stale."""
    try:
        with path.open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip()
    except FileNotFoundError:
        pass
    return None
