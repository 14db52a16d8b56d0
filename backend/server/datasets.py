"""Keeping datasets that were uploaded, so that a runner on another machine can train on them."""

import hashlib
import re
import shutil
from pathlib import Path

from rollboard.backend.config.dataset import FILE_KINDS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home


def keep_dataset(home: Home, upload: Path, file_name: str) -> Path:
    """Move an upload to a path made of its name and its content, so that no run's data is ever replaced."""
    given = Path(file_name)
    if (suffix := given.suffix.lower()) not in FILE_KINDS:
        raise BadInput(f"A dataset's name must end in one of: {', '.join(FILE_KINDS)}.")
    with upload.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    stem = re.sub(r"[^\w-]+", "_", given.stem)[:48]
    target = home.uploaded_datasets / f"{stem}-{digest}{suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(upload, target)
    except OSError as error:
        raise BadInput(f"The dataset cannot be kept in {target.parent}: {error.strerror}.") from None
    return target
