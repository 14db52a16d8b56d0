"""Writing files that outlast a power cut, and knowing a full disk."""

import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

DISK_IS_FULL = "The disk is full. Make room, for example by deleting old runs, then resume this one."
_FULL_BYTES = 2**16

logger = logging.getLogger(__name__)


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


def keep_private(file: Path, advice: str) -> None:
    """A copy or a restored backup may have left it open to other users."""
    try:
        if _is_shared(file):
            file.chmod(0o600)
            if _is_shared(file):
                raise OSError(0, "its file system keeps no permissions")
            logger.warning("Other users had access to %s, so it was made private. %s", file, advice)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadInput(
            f"Other users have access to {file}, and it cannot be made private: {error.strerror}. "
            "Remove it, and give the token through an environment variable."
        ) from None


def private_token(home: Home) -> str:
    """The API's token, for a server that is about to rely on it."""
    token = home.token()
    if not os.environ.get("ROLLBOARD_TOKEN", "").strip():
        keep_private(home.path / "token", "If they may have read it, delete it and start the runner again.")
    return token


def _is_shared(file: Path) -> bool:
    return bool(file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))


def require_vacant(folder: Path) -> None:
    try:
        is_taken = any(folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise _unusable(folder, error) from None
    if is_taken:
        raise BadInput(f"{folder} is not empty, and nothing is overwritten. Name a new or empty folder.")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Files put in the yielded folder move to `folder` once all are there. A failure leaves none."""
    require_vacant(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Inside it, since it may be a mount point or the current folder.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as draft:
            yield Path(draft)
            for file in list(Path(draft).iterdir()):
                file.rename(folder / file.name)
    except OSError as error:
        raise _unusable(folder, error) from None
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # Only if it stayed empty.


def _unusable(folder: Path, error: OSError) -> BadInput:
    return BadInput(f"Cannot write to the folder {folder}: {error.strerror}.")
