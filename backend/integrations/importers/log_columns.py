"""Collect a log's rows into columns of numbers, and give those TRL's current names."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.external_values import flatten_items
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.numbers import NotANumber, NumberParser
from rollboard.backend.integrations.importers.trainer_names import AREAL_ACTOR, name_columns
from rollboard.backend.integrations.metric_names import (
    SUMMARY_METRICS,
    is_standard_metric,
    metric_name,
    normalize,
)

MAX_COLUMNS = 2000
_MAX_NESTING = 2
# Trainers add these to evaluation rows too, so they do not make a row a training step's.
IN_EVERY_ROW = (
    *("epoch", "num_tokens", "num_input_tokens_seen"),
    *("memory_gib", "elapsed_seconds", "train_speed(s/it)", "train_speed(iter/s)"),
)
_LENGTH = "completions/mean_length"


class Column(NamedTuple):
    """A sparse column: the rows that have a number, and their values."""

    rows: NDArray[np.int64]  # Row indices, in increasing order.
    values: NDArray[np.float64]

    def where(self, is_kept: NDArray[np.bool_]) -> "Column":
        return Column(self.rows[is_kept], self.values[is_kept])

    def filled_from(self, other: "Column") -> "Column":
        """Return this column, with the other's values in the rows that it lacks."""
        rows, indices = np.unique(np.concatenate([self.rows, other.rows]), return_index=True)
        return Column(rows, np.concatenate([self.values, other.values])[indices])


@dataclass
class LogTable:
    """A whole log by column, under the file's own column names."""

    places: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # Each row's run, where a column names it.
    columns: dict[str, Column] = field(default_factory=dict)
    first_text: dict[str, str] = field(default_factory=dict)  # Describes a column's first non-number.
    is_long_format: bool = False  # A row for each point, often sorted by metric.

    @property
    def all_names(self) -> list[str]:
        return list({**self.columns, **self.first_text})

    @property
    def numeric_names(self) -> list[str]:
        """The columns that hold numbers and no text."""
        return [name for name, each in self.columns.items() if len(each.rows) and name not in self.first_text]


def collect_columns(rows: Iterable[Row], numbers: NumberParser, mapping: Mapping[str, str]) -> LogTable:
    """Parse every cell as a number, and collect the results by column."""
    first = next(rows := iter(rows), None)
    log = LogTable(is_long_format=first is not None and None not in _long_format_columns(first))
    buffers: dict[str, tuple[array[int], array[float]]] = {}
    step_names = {*names.STEP_NAMES, normalize(mapping.get("step", "step"))}
    run_names = [normalize(mapping["run"])] if "run" in mapping else names.RUN_NAMES
    for index, (place, cells) in enumerate(_as_wide_rows(first, rows) if first else ()):
        label = ""
        for name, cell in flatten_items(cells, _MAX_NESTING):
            if normalize(name) in run_names:
                label = label or str("" if cell is None else cell).strip()[:100]
                continue
            try:
                value = cell if type(cell) is float else numbers.read(cell, normalize(name) in step_names)
            except NotANumber:
                log.first_text.setdefault(name, f"{place} has {str(cell)[:40]!r} under {name[:60]!r}")
                continue
            except BadInput as error:
                raise BadInput(f"{place}: {error}") from None
            if name not in buffers:
                buffers[name] = array("q"), array("d")
            if value is not None:
                buffers[name][0].append(index)
                buffers[name][1].append(value)
        if len(buffers) + len(log.first_text) > MAX_COLUMNS:
            raise BadInput(f"it has more than {MAX_COLUMNS:,} columns.")
        log.places.append(place)
        log.labels.append(label)
    log.columns = {name: Column(*map(np.asarray, each)) for name, each in buffers.items()}
    return log


def names_in(rows: Iterable[Row]) -> list[str]:
    """Return the names that a user can map: those of nested cells too, and a long table's metrics."""
    rows = list(rows)
    both = chain(rows, _as_wide_rows(rows[0], rows[1:])) if rows else ()
    return list(dict.fromkeys(name for row in both for name, _ in flatten_items(row.cells, _MAX_NESTING)))


def as_metrics(log: LogTable, chosen: Mapping[str, str], notes: list[str]) -> dict[str, Column]:
    """Return the columns that hold metrics, under TRL's names.

    `chosen` is the user's mapping, plus the step column. A column that holds text raises BadInput if it is a
    standard or mapped metric; otherwise it is left out, with a line in `notes` if it has numbers too.
    """
    mapped = {column: name for name, column in chosen.items()}
    by_metric = defaultdict(list)
    named = name_columns((each for each in log.numeric_names if each not in mapped), taken=chosen)
    for column in log.all_names:
        name = mapped.get(column) or named.get(column) or metric_name(column)
        if column not in mapped and (names.is_bookkeeping(column) or normalize(column) in names.STEP_NAMES):
            continue
        if column not in mapped and name in chosen:
            name = normalize(column) if normalize(column) != name else f"{name} (in the file)"
        has_numbers = column in log.columns and len(log.columns[column].rows) > 0
        if text := log.first_text.get(column):
            if column in mapped or is_standard_metric(name):
                raise BadInput(f"{text}, which is not a number. Correct it, or empty the cell.")
            if has_numbers:
                notes.append(f"The column {column[:60]!r} is left out: {text}.")
        elif has_numbers and name != "step":
            by_metric[name].append(column)
    metrics: dict[str, Column] = {}
    for name, columns in by_metric.items():
        metrics |= _merge_columns(name, columns, log)
    read_as = [
        f"{name} from {column[:100]!r}"
        for column, name in named.items()
        if name != metric_name(column) and is_standard_metric(name)
    ]
    if _LENGTH not in metrics and (length := _areal_reply_length(metrics)):
        metrics[_LENGTH] = length
        read_as.append(f"{_LENGTH} as seq_len less prompt_len")
    if read_as:
        notes.append(f"It is read with {', '.join(read_as)}.")
    return metrics


def reward_candidates(log: LogTable, chosen: Mapping[str, str]) -> list[str]:
    """Return the columns of numbers that could be a reward under a name that is not known."""
    return [
        column
        for column, name in name_columns(log.numeric_names).items()
        if (name.startswith("rewards/") or not is_standard_metric(name))
        and name not in (*names.STEP_NAMES, *IN_EVERY_ROW, *SUMMARY_METRICS, "step_time")
        and not (name.startswith("eval_") or names.is_bookkeeping(column) or column in chosen.values())
    ]


def _areal_reply_length(metrics: Mapping[str, Column]) -> Column | None:
    """Work out the mean reply's length, of which AReaL logs only the sum with the prompt's."""
    for name, whole in metrics.items():
        if re.fullmatch(f"{AREAL_ACTOR}/seq_len/avg", name):
            prompt = metrics.get(name.replace("seq_len", "prompt_len"))
            if prompt is not None and np.array_equal(prompt.rows, whole.rows):
                return Column(whole.rows, whole.values - prompt.values)
    return None


def _merge_columns(name: str, columns: list[str], log: LogTable) -> dict[str, Column]:
    """Merge columns that stand for one metric, as where a new log was appended to an old one."""
    first, *others = sorted(columns, key=lambda each: normalize(each) != name)
    merged = {name: log.columns[first]}
    for column in others:
        known, new = merged[name], log.columns[column]
        _, in_known, in_new = np.intersect1d(known.rows, new.rows, assume_unique=True, return_indices=True)
        if np.array_equal(known.values[in_known], new.values[in_new], equal_nan=True):
            merged[name] = known.filled_from(new)
        elif normalize(first) == name != normalize(column):
            merged[normalize(column)] = new
        else:
            raise BadInput(
                f"both {first[:60]!r} and {column[:60]!r} could be {name}. "
                f"Say which with --column {name}=COLUMN, or under Map the columns."
            )
    return merged


def _long_format_columns(row: Row) -> tuple[str | None, str | None]:
    return names.find_column(names.KEY_COLUMNS, row.cells), names.find_column(["value"], row.cells)


def _as_wide_rows(first: Row, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield rows with a column for each metric, whichever layout the file has.

    Trackers also export a row for each point, or a column named `RUN - METRIC` for each run.
    """
    key, value = _long_format_columns(first)
    steps = [each for each in first.cells if normalize(each) in (*names.STEP_NAMES, *names.RUN_NAMES)]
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
