"""File helpers: syncing to disk, detecting a full disk, private token files and all-or-nothing folders."""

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
_MIN_FREE_BYTES = 2**16

logger = logging.getLogger(__name__)


def is_disk_full(folder: Path) -> bool:
    """Return whether the folder's disk is full.

    Libraries report a full disk in many ways, so this asks the disk instead of reading an error.
    """
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _MIN_FREE_BYTES
    return False


def fsync(*paths: Path) -> None:
    """Sync files or folders to disk, so that they survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link a file, or copy it where that fails. Use it only for files never rewritten in place."""
    try:
        Path(target).hardlink_to(source)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.copy2(source, target)


def make_private(file: Path, advice: str) -> None:
    """Take away other users' access to a token file, which a copy or a restored backup may have given.

    Logs a warning with `advice` if it had to, and raises BadInput if it cannot. A missing file is ignored.
    """
    try:
        if _is_open_to_others(file):
            file.chmod(0o600)
            if _is_open_to_others(file):
                raise OSError(0, "its file system keeps no permissions")
            logger.warning("Other users had access to %s, so it was made private. %s", file, advice)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadInput(
            f"Other users have access to {file}, and it cannot be made private: {error.strerror}. "
            "Remove it, and give the token through an environment variable."
        ) from None


def load_private_token(home: Home) -> str:
    """Return the API's token for a server that is about to rely on it, and make its file private."""
    token = home.token()
    if not os.environ.get("ROLLBOARD_TOKEN", "").strip():
        make_private(home.path / "token", "If they may have read it, delete it and start the runner again.")
    return token


def _is_open_to_others(file: Path) -> bool:
    return bool(file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))


def require_empty_folder(folder: Path) -> None:
    """Raise BadInput unless the folder is empty or does not exist."""
    try:
        has_entries = any(folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise _write_error(folder, error) from None
    if has_entries:
        raise BadInput(f"{folder} is not empty, and nothing is overwritten. Name a new or empty folder.")


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files move to `folder` when the block ends. A failure leaves none.

    `folder` must be empty or new.
    """
    require_empty_folder(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Inside it, since it may be a mount point or the current folder.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
            yield Path(staging)
            for file in list(Path(staging).iterdir()):
                file.rename(folder / file.name)
    except OSError as error:
        raise _write_error(folder, error) from None
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # Only if it stayed empty.


def _write_error(folder: Path, error: OSError) -> BadInput:
    return BadInput(f"Cannot write to the folder {folder}: {error.strerror}.")
