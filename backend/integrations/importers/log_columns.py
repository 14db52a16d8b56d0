"""A log's rows, gathered into columns of numbers under TRL's current names."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import flattened
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.numbers import NotANumber, Numbers
from rollboard.backend.integrations.metric_names import is_usual_metric, metric_name, plain

MAX_COLUMNS = 2000
_MAX_NESTING = 2


class Column(NamedTuple):
    rows: NDArray[np.int64]  # Rising.
    values: NDArray[np.float64]

    def where(self, is_kept: NDArray[np.bool_]) -> "Column":
        return Column(self.rows[is_kept], self.values[is_kept])


@dataclass
class Gathered:
    """Under the file's own names."""

    places: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # Each row's run, where a column names it.
    columns: dict[str, Column] = field(default_factory=dict)
    first_text: dict[str, str] = field(default_factory=dict)  # For a column that holds any, in words.
    has_a_row_a_point: bool = False  # Such rows often come metric by metric.

    @property
    def all_names(self) -> list[str]:
        return list({**self.columns, **self.first_text})


def gather(rows: Iterable[Row], numbers: Numbers, mapping: Mapping[str, str]) -> Gathered:
    first = next(rows := iter(rows), None)
    found = Gathered(has_a_row_a_point=first is not None and None not in _key_and_value(first))
    held: dict[str, tuple[array[int], array[float]]] = {}
    counts = {*names.STEP_NAMES, plain(mapping.get("step", "step"))}
    run_names = [plain(mapping["run"])] if "run" in mapping else names.RUN_NAMES
    for index, (place, cells) in enumerate(_as_wide_rows(first, rows) if first else ()):
        label = ""
        for name, cell in flattened(cells, _MAX_NESTING):
            if plain(name) in run_names:
                label = label or str("" if cell is None else cell).strip()[:100]
                continue
            try:
                value = cell if type(cell) is float else numbers.read(cell, plain(name) in counts)
            except NotANumber:
                found.first_text.setdefault(name, f"{place} has {str(cell)[:40]!r} under {name[:60]!r}")
                continue
            except BadInput as error:
                raise BadInput(f"{place}: {error}") from None
            if name not in held:
                held[name] = array("q"), array("d")
            if value is not None:
                held[name][0].append(index)
                held[name][1].append(value)
        if len(held) + len(found.first_text) > MAX_COLUMNS:
            raise BadInput(f"it has more than {MAX_COLUMNS:,} columns.")
        found.places.append(place)
        found.labels.append(label)
    found.columns = {name: Column(*map(np.asarray, each)) for name, each in held.items()}
    return found


def as_metrics(found: Gathered, chosen: Mapping[str, str], notes: list[str]) -> dict[str, Column]:
    """`chosen` is the user's mapping, with the column of steps."""
    given = {column: name for name, column in chosen.items()}
    by_metric = defaultdict(list)
    for column in found.all_names:
        name = given.get(column) or metric_name(column)
        if column not in given and (names.is_bookkeeping(column) or plain(column) in names.STEP_NAMES):
            continue
        if column not in given and name in chosen:
            name = plain(column) if plain(column) != name else f"{name} (in the file)"
        has_numbers = column in found.columns and len(found.columns[column].rows) > 0
        if text := found.first_text.get(column):
            if column in given or is_usual_metric(name):
                raise BadInput(f"{text}, which is not a number. Correct it, or empty the cell.")
            if has_numbers:
                notes.append(f"The column {column[:60]!r} is left out: {text}.")
        elif has_numbers and name != "step":
            by_metric[name].append(column)
    metrics: dict[str, Column] = {}
    for name, columns in by_metric.items():
        metrics |= _joined(name, columns, found)
    return metrics


def _joined(name: str, columns: list[str], found: Gathered) -> dict[str, Column]:
    """Columns that stand for one metric, as where an old log and a new one are appended."""
    first, *others = sorted(columns, key=lambda each: plain(each) != name)
    joined = {name: found.columns[first]}
    for column in others:
        known, new = joined[name], found.columns[column]
        _, here, there = np.intersect1d(known.rows, new.rows, assume_unique=True, return_indices=True)
        if np.array_equal(known.values[here], new.values[there], equal_nan=True):
            rows, places = np.unique(np.concatenate([known.rows, new.rows]), return_index=True)
            joined[name] = Column(rows, np.concatenate([known.values, new.values])[places])
        elif plain(first) == name != plain(column):
            joined[plain(column)] = new
        else:
            raise BadInput(
                f"both {first[:60]!r} and {column[:60]!r} could be {name}. "
                f"Say which with --column {name}=COLUMN, or under Map the columns."
            )
    return joined


def _key_and_value(row: Row) -> tuple[str | None, str | None]:
    return names.first_of(names.KEY_COLUMNS, row.cells), names.first_of(["value"], row.cells)


def _as_wide_rows(first: Row, rows: Iterable[Row]) -> Iterator[Row]:
    """Trackers also export a row for each point, or a column named `RUN - METRIC` for each run."""
    key, value = _key_and_value(first)
    steps = [each for each in first.cells if plain(each) in (*names.STEP_NAMES, *names.RUN_NAMES)]
    is_by_run = any(" - " in each and names.is_known(each) for each in first.cells)
    for row in chain([first], rows):
        if key is not None and value is not None:
            point = {str(row.cells.get(key)): row.cells.get(value)}
            yield Row(row.place, {name: row.cells.get(name) for name in steps} | point)
        elif is_by_run:
            runs: dict[str, dict[str, Any]] = {}
            shared = {name: row.cells.get(name) for name in steps}
            for column, cell in row.cells.items():
                run, _, name = column.rpartition(" - ")
                if run and not name.endswith(("__MIN", "__MAX", "_step")):
                    runs.setdefault(run, {**shared, "run": run})[name] = cell
            yield from (Row(row.place, cells) for cells in runs.values())
        else:
            yield row
