"""Export a run's metrics, with a row for each step, as an Arrow table or a file."""

import csv
import io
import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from rollboard.backend.analysis.tables import escape_formula
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curves

if TYPE_CHECKING:
    import pyarrow

Kind = Literal["csv", "parquet", "json"]
MEDIA_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "json": "application/json"}


def metrics_table(curves: Curves) -> "pyarrow.Table":
    """Return a column for each metric. What was not measured is null; a logged NaN stays NaN."""
    import pyarrow

    steps = np.unique(np.concatenate([EMPTY_CURVE.steps, *(curve.steps for curve in curves.values())]))
    columns = {"step": pyarrow.array(steps)}
    for name, curve in curves.items():
        values, is_missing = np.zeros(len(steps)), np.ones(len(steps), bool)
        indices = np.searchsorted(steps, curve.steps)
        values[indices], is_missing[indices] = curve.values, False
        columns["step (logged)" if name == "step" else name] = pyarrow.array(values, mask=is_missing)
    return pyarrow.table(columns)


def metrics_file(curves: Curves, kind: Kind) -> bytes:
    """Return the table of metrics as the bytes of a CSV, Parquet or JSON file."""
    table = metrics_table(curves)
    if kind == "parquet":
        from pyarrow import parquet

        parquet.write_table(table, file := io.BytesIO())
        return file.getvalue()
    if kind == "json":
        logged = (
            {name: _to_json(cell) for name, cell in row.items() if cell is not None}
            for row in _iter_rows(table)
        )
        return ("[\n" + ",\n".join(map(json.dumps, logged)) + "\n]\n").encode()
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(escape_formula, table.column_names))
    # A spreadsheet would take -inf for a formula.
    writer.writerows(
        [escape_formula("-inf") if cell == -np.inf else cell for cell in row.values()]
        for row in _iter_rows(table)
    )
    return text.getvalue().encode("utf-8-sig")


def _to_json(cell: float) -> float | str:
    """JSON has no NaN or infinity, so they are written as text, which `float` and `Number` both read."""
    return cell if math.isfinite(cell) else json.dumps(cell)


def _iter_rows(table: "pyarrow.Table") -> Iterator[dict[str, float | None]]:
    for batch in table.to_batches(4096):
        yield from batch.to_pylist()
