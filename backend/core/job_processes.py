"""Finding and ending all that a job has started, even what has left its process group and lost its parent."""

import os
import time
from contextlib import suppress

import psutil

from rollboard.backend.core.home import RunFolder

MARK = "ROLLBOARD_JOB"
_PATIENCE_SECONDS = 5.0


def mark_of(folder: RunFolder) -> dict[str, str]:
    """For a job's environment, which its descendants inherit."""
    return {MARK: str(folder.path.resolve())}


def processes_of(folder: RunFolder) -> set[psutil.Process]:
    """Without the caller itself."""
    mark, found = mark_of(folder)[MARK], set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                found |= {process, *process.children(recursive=True)}
    return {each for each in found if each.pid != os.getpid() and _lives(each)}


def end_processes(folder: RunFolder) -> None:
    """In rounds, since one may start another as it is found."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (left := processes_of(folder)) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        while any(map(_lives, left)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _lives(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
