"""Temporary folders in the data folder, which are cleared away even if their process is killed."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollboard.backend.core import locks

_LOCK = "scratch.lock"
_UNCLAIMED_SECONDS = 3600


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new folder that is deleted when the block ends, and holds a lock until then."""
    parent.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        if (lock := locks.try_acquire(folder / _LOCK, timeout_seconds=10)) is None:
            raise OSError(f"{folder} cannot be locked")
        with lock:
            os.write(lock.fileno(), str(os.getpid()).encode())
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def abandoned_folders(parent: Path, prefix: str) -> list[Path]:
    """Return the scratch folders whose process has gone."""
    found = []
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # Its owner may delete it at any moment.
            lock = folder / _LOCK
            # Without a written lock it is either just being made, or from a release that took none.
            was_claimed = lock.exists() and lock.stat().st_size > 0
            is_old = time.time() - folder.stat().st_mtime > _UNCLAIMED_SECONDS
            if (was_claimed or is_old) and locks.read_holder_note(lock) is None:
                found.append(folder)
    return found
