"""Read the scalars in TensorBoard's event files, with tensorboardX's messages and checksums."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.integrations.metric_names import SUMMARY_METRICS, normalize

MAX_POINTS = 10_000_000
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")  # A record: its length, a checksum, the data.
_MAX_CHECKED_BYTES = 4096  # The checksum is slow, and larger records are mostly pictures and text.
_TENSOR_TYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    9: ("<i8", "int64_val"),
}


def is_event_file(start: bytes) -> bool:
    """Return whether a file's first bytes are a record's length with its checksum."""
    return len(start) >= _HEADER.size and start[4:8] == bytes(4) and _is_intact(start[:8], start[8:12])


def _is_intact(data: bytes, checksum: bytes) -> bool:
    from tensorboardX.record_writer import masked_crc32c

    return _CHECKSUM.pack(masked_crc32c(data)) == checksum


class Scalars:
    """One run's scalars by step. A run that was resumed has several files, which are added oldest first."""

    def __init__(self) -> None:
        self._by_step: dict[int, dict[str, float]] = defaultdict(dict)
        self._count = self._replaced = 0
        self._is_cut_short = False

    def add_file(self, path: Path) -> None:
        """Add a file's scalars. Raises BadInput if it is damaged."""
        for step, tag, value in self._read_points(path):
            # Megatron writes its curves a second time, with samples in place of steps.
            if normalize(tag).endswith("_vs_samples") or normalize(tag) == "global_step":
                continue
            cells = self._by_step[step]
            self._replaced += tag in cells and repr(cells[tag]) != repr(value)
            cells[tag] = value
            self._count += 1
            if self._count > MAX_POINTS:
                raise BadInput(f"it holds more than {MAX_POINTS:,} scalars.")

    def __bool__(self) -> bool:
        return bool(self._by_step)

    def rows(self) -> Rows:
        """Yield a row for each step, in order."""
        for step, cells in sorted(self._by_step.items()):
            if "train/train_runtime" in cells:  # transformers' closing summary, at the last step.
                summary = (*SUMMARY_METRICS, "train_loss")
                cells = {tag: value for tag, value in cells.items() if normalize(tag) not in summary}
            yield Row(f"step {step}", {"global_step": step, **cells})

    def notes(self) -> list[str]:
        notes = {
            f"{self._replaced:,} points were written again with another value, as after a resume. "
            "The newest is kept.": self._replaced,
            "An event file ends within a record, as when its trainer was killed or is still running. "
            "All before that is read.": self._is_cut_short,
        }
        return [note for note, applies in notes.items() if applies]

    def _read_points(self, path: Path) -> Iterator[tuple[int, str, float]]:
        from google.protobuf.message import DecodeError
        from tensorboardX.proto.event_pb2 import Event

        size = path.stat().st_size
        with path.open("rb") as file:
            while header := file.read(_HEADER.size):
                offset = file.tell() - len(header)
                if len(header) == _HEADER.size and not is_event_file(header):
                    raise _damaged(offset)
                length = int.from_bytes(header[:8], "little")
                if offset + _HEADER.size + length + _CHECKSUM.size > size:
                    self._is_cut_short = True
                    return
                data, checksum = file.read(length), file.read(_CHECKSUM.size)
                try:
                    event = Event.FromString(data)
                except DecodeError:
                    raise _damaged(offset) from None
                points = [
                    (each.tag, value) for each in event.summary.value if (value := _scalar(each)) is not None
                ]
                if (points or length <= _MAX_CHECKED_BYTES) and not _is_intact(data, checksum):
                    raise _damaged(offset)
                yield from ((event.step, tag, value) for tag, value in points)


def _damaged(offset: int) -> BadInput:
    return BadInput(
        f"it is a TensorBoard event file whose record at byte {offset:,} is damaged. Copy it again."
    )


def _scalar(value: Any) -> float | None:
    """Return a summary value's number, or None if it is text, a picture or a histogram."""
    # Through text, so that 0.1 in single precision is 0.1 and not 0.10000000149.
    if value.HasField("simple_value"):
        return float(str(np.float32(value.simple_value)))
    tensor = value.tensor
    if tensor.dtype not in _TENSOR_TYPES or tensor.tensor_shape.dim:
        return None
    kind, field = _TENSOR_TYPES[tensor.dtype]
    is_packed = len(tensor.tensor_content) == np.dtype(kind).itemsize
    numbers = (
        np.frombuffer(tensor.tensor_content, kind) if is_packed else np.array(getattr(tensor, field), kind)
    )
    return float(str(numbers[0])) if len(numbers) == 1 else None
