"""Telling a whole checkpoint from one that was cut short. A list of its files is written last."""

import json
import re
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.core.home import RunFolder

_NUMBERED = re.compile(r"checkpoint-([0-9]{1,9})")


def at_step(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"checkpoint-{step}"


def step_of(name: str) -> int | None:
    """None for `trained` and `warm-start`."""
    return int(found[1]) if (found := _NUMBERED.fullmatch(name)) else None


def resume_folder(checkpoint: Path) -> Path:
    """What only a resume needs, out of the way of whatever loads the weights."""
    return checkpoint / "resume"


def seal(checkpoint: Path) -> None:
    resume_folder(checkpoint).mkdir(exist_ok=True)
    paths = [each for each in checkpoint.rglob("*") if each != _manifest(checkpoint)]
    files.flush(*paths, checkpoint, checkpoint.parent)
    sizes = {str(each.relative_to(checkpoint)): each.stat().st_size for each in paths if each.is_file()}
    _manifest(checkpoint).write_text(json.dumps(sizes), encoding="ascii")
    files.flush(_manifest(checkpoint), resume_folder(checkpoint))


def is_whole(checkpoint: Path) -> bool:
    try:
        sizes = json.loads(_manifest(checkpoint).read_bytes())
        return all((checkpoint / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def has_only_weights(checkpoint: Path) -> bool:
    """As `trl.save_only_model` leaves it. It can be used, but not resumed from."""
    return checkpoint.is_dir() and not resume_folder(checkpoint).exists()


def last_whole_step(folder: RunFolder) -> int:
    """0 if there is none."""
    steps = [step for each in folder.checkpoints.glob("checkpoint-*") if (step := step_of(each.name))]
    return next((step for step in sorted(steps, reverse=True) if is_whole(at_step(folder, step))), 0)


def _manifest(checkpoint: Path) -> Path:
    return resume_folder(checkpoint) / "files.json"
