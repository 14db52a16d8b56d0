"""Pick the files to import from a trainer's output folder, and zip them for the runner."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from rollboard.backend.core.errors import BadInput

_MAX_ENTRIES = 200_000
_CHECKPOINT = re.compile(r"checkpoint-([0-9]{1,12})")
NO_OUTPUT_MESSAGE = (
    "it holds no trainer_state.json, completions/*.parquet or TensorBoard event file. A trainer writes the "
    "first with each checkpoint. To import another file in it, name that file."
)


@dataclass
class Output:
    """One run's files, as paths within the folder that was given."""

    state: str | None = None
    adapter_config: str | None = None
    completions: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)  # TensorBoard's, oldest first.

    @property
    def files(self) -> list[str]:
        return [*filter(None, [self.state, self.adapter_config]), *self.completions, *self.events]


def find_outputs(files: Iterable[str]) -> dict[str, Output]:
    """Group the importable files by output folder.

    Each trainer state holds the whole history so far, so only the newest is kept. Event files repeat it, so
    they count only where there is no such output.
    """
    events: dict[str, Output] = defaultdict(Output)
    found: dict[str, Output] = defaultdict(Output)
    for path in sorted(map(PurePosixPath, files), key=_oldest_first):
        folder = path.parent
        is_inside = _CHECKPOINT.fullmatch(folder.name) or folder.name == "completions"
        root = str(folder.parent if is_inside else folder)
        if path.name.startswith("."):
            continue
        if path.name == "trainer_state.json":
            found[root].state = str(path)
        elif path.name == "adapter_config.json":
            found[root].adapter_config = str(path)
        elif path.suffix == ".parquet" and path.name.startswith("completions_"):
            found[root].completions.append(str(path))
        elif ".tfevents." in path.name:
            events[str(folder)].events.append(str(path))
    outputs = {root: each for root, each in sorted(found.items()) if each.state or each.completions}
    return outputs or dict(events)


def _oldest_first(path: PurePosixPath) -> tuple[float, str]:
    """Sort by checkpoint step. A state outside the checkpoints is written at the end, so it is last."""
    return (int(found[1]) if (found := _CHECKPOINT.fullmatch(path.parent.name)) else float("inf"), str(path))


def pack_folder(folder: Path, target: IO[bytes]) -> None:
    """Write a folder's importable files to a zip file. Raises BadInput if it has none."""
    files = []
    for count, path in enumerate(folder.rglob("*")):
        if count > _MAX_ENTRIES:
            raise BadInput(f"{folder} holds more than {_MAX_ENTRIES:,} files. Name one run's output folder.")
        if path.is_file():
            files.append(str(path.relative_to(folder)))
    if not (outputs := find_outputs(files)):
        raise BadInput(f"{folder}: {NO_OUTPUT_MESSAGE}")
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as packed:
        for name in (name for each in outputs.values() for name in each.files):
            packed.write(folder / name, name)
