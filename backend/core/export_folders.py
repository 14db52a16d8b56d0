"""The folder that an export is downloaded to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollboard.backend.core.errors import BadInput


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
