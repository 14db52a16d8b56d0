"""Finding a run's checkpoints, and telling a complete one from one whose save was cut short.

A manifest of the checkpoint's files and their sizes is written last, once they are all on disk.
"""

import json
import re
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.core.home import RunFolder

_STEP_NAME = re.compile(r"checkpoint-([0-9]{1,9})")


def path_for_step(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"checkpoint-{step}"


def parse_step(name: str) -> int | None:
    """Return the step in a name such as `checkpoint-25`, or None for `trained` and `warm-start`."""
    return int(found[1]) if (found := _STEP_NAME.fullmatch(name)) else None


def resume_folder(checkpoint: Path) -> Path:
    """Return the subfolder for state that only a resume needs, out of the way of what loads the weights."""
    return checkpoint / "resume"


def mark_complete(checkpoint: Path) -> None:
    """Sync the checkpoint's files to disk, then write the manifest that marks it complete."""
    resume_folder(checkpoint).mkdir(exist_ok=True)
    paths = [each for each in checkpoint.rglob("*") if each != _manifest_path(checkpoint)]
    files.fsync(*paths, checkpoint, checkpoint.parent)
    sizes = {str(each.relative_to(checkpoint)): each.stat().st_size for each in paths if each.is_file()}
    _manifest_path(checkpoint).write_text(json.dumps(sizes), encoding="ascii")
    files.fsync(_manifest_path(checkpoint), resume_folder(checkpoint))


def is_complete(checkpoint: Path) -> bool:
    """Return whether the manifest exists, and every file that it lists has its recorded size."""
    try:
        sizes = json.loads(_manifest_path(checkpoint).read_bytes())
        return all((checkpoint / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def has_only_weights(checkpoint: Path) -> bool:
    """Return whether the checkpoint lacks resume state, as `trl.save_only_model` leaves it.

    Such a checkpoint can be used, but not resumed from.
    """
    return checkpoint.is_dir() and not resume_folder(checkpoint).exists()


def last_complete_step(folder: RunFolder) -> int:
    """Return the step of the newest complete checkpoint, or 0 if there is none."""
    steps = [step for each in folder.checkpoints.glob("checkpoint-*") if (step := parse_step(each.name))]
    return next((step for step in sorted(steps, reverse=True) if is_complete(path_for_step(folder, step))), 0)


def _manifest_path(checkpoint: Path) -> Path:
    return resume_folder(checkpoint) / "files.json"
