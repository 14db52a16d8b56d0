"""File locks that show a process is alive: the system frees them however it ends."""

import fcntl
import time
from pathlib import Path
from typing import TextIO


def try_hold(path: Path, patience_seconds: float = 0) -> TextIO | None:
    """The emptied file, locked until every copy of its descriptor is closed; None if another holds it."""
    file = path.open("a+", encoding="utf-8")
    deadline = time.monotonic() + patience_seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.02)  # It may only be `holders_note` looking.
        else:
            file.truncate(0)
            return file


def holders_note(path: Path) -> str | None:
    """What the lock's holder wrote in it; None if nobody holds it, so a stale note is never read."""
    try:
        with path.open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip()
    except FileNotFoundError:
        pass
    return None
