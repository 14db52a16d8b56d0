"""Writing files that outlast a power cut, and knowing a full disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

DISK_IS_FULL = "The disk is full. Make room, for example by deleting old runs, then resume this one."
_FULL_BYTES = 2**16


def is_full(folder: Path) -> bool:
    """Libraries report it in many ways, so the disk itself is asked."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_BYTES
    return False


def flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a file that is never rewritten in place."""
    try:
        Path(target).hardlink_to(source)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.copy2(source, target)
