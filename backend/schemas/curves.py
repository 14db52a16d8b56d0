"""Metrics as NumPy arrays, and their wire format: an `.npz` file."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter


class Curve(NamedTuple):
    """One metric's values by step."""

    steps: NDArray[np.int64]  # Strictly increasing.
    values: NDArray[np.float64]

    @classmethod
    def of(cls, points: Sequence[tuple[int, float]]) -> "Curve":
        """Build a curve from (step, value) pairs in step order."""
        steps, values = zip(*points, strict=True) if points else ((), ())
        return cls(np.array(steps, np.int64), np.array(values, np.float64))

    def points(self) -> list[tuple[int, float]]:
        return list(zip(self.steps.tolist(), self.values.tolist(), strict=True))

    def updated(self, newer: "Curve") -> "Curve":
        """Return this curve merged with `newer`, whose value wins at a step that both have."""
        steps, values = np.concatenate([self.steps, newer.steps]), np.concatenate([self.values, newer.values])
        if (steps[1:] > steps[:-1]).all():
            return Curve(steps, values)
        steps, newest = np.unique(steps[::-1], return_index=True)
        return Curve(steps, values[::-1][newest])


Curves = Mapping[str, Curve]
EMPTY_CURVE = Curve.of([])


@dataclass(frozen=True)
class RunCurves:
    """A run's curves by metric name, as `Client.curves` returns them."""

    curves: Curves
    cursor: str  # Pass it as `after` to get only the points written since.
    is_whole: bool = True  # If false, `curves` has only the points since the cursor that was passed.

    def updated(self, newer: "RunCurves") -> "RunCurves":
        """Return these curves merged with a later response, or that response alone if it `is_whole`."""
        if newer.is_whole:
            return newer
        merged = {
            name: self.curves.get(name, EMPTY_CURVE).updated(each) for name, each in newer.curves.items()
        }
        return RunCurves({**self.curves, **merged}, newer.cursor, self.is_whole)


class _IndexEntry(BaseModel):
    cursor: str
    is_whole: bool
    lengths: dict[str, int]


_INDEX = TypeAdapter(list[_IndexEntry])


def pack(runs: Sequence[RunCurves]) -> bytes:
    """Serialise runs' curves as an `.npz` file.

    The arrays `steps` and `values` hold all curves end to end. `index` is JSON that says how to cut them
    apart.
    """
    index = [
        _IndexEntry(
            cursor=run.cursor,
            is_whole=run.is_whole,
            lengths={name: len(curve.steps) for name, curve in run.curves.items()},
        )
        for run in runs
    ]
    curves = [EMPTY_CURVE, *(curve for run in runs for curve in run.curves.values())]
    steps, values = map(np.concatenate, zip(*curves, strict=True))
    file = io.BytesIO()
    np.savez(file, index=np.frombuffer(_INDEX.dump_json(index), np.uint8), steps=steps, values=values)
    return file.getvalue()


def unpack(content: bytes) -> list[RunCurves]:
    """Parse what `pack` wrote."""
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        index, steps, values = _INDEX.validate_json(file["index"].tobytes()), file["steps"], file["values"]
    runs, end = [], 0
    for entry in index:
        curves = {}
        for name, length in entry.lengths.items():
            start, end = end, end + length
            # Copies, or keeping one curve would keep the whole response in memory.
            curves[name] = Curve(steps[start:end].copy(), values[start:end].copy())
        runs.append(RunCurves(curves, entry.cursor, entry.is_whole))
    return runs
