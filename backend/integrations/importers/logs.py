"""Turn a training log's rows into runs with curves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.console import BAR_AFTER, BAR_BEFORE
from rollboard.backend.integrations.importers.log_columns import (
    IN_EVERY_ROW,
    Column,
    LogTable,
    as_metrics,
    collect_columns,
    reward_candidates,
)
from rollboard.backend.integrations.importers.parsed import MAX_RUNS, ParsedRun
from rollboard.backend.integrations.importers.sources import Source
from rollboard.backend.integrations.metric_names import SUMMARY_METRICS, is_standard_metric, normalize
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.group_filter import MAX_STEP

_NO_STEP = -1

T = TypeVar("T")
Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]


def read_log(source: Source, rows: Iterable[Row], mapping: Mapping[str, str]) -> list[ParsedRun]:
    """Return the runs in a log: one for each run label, and another wherever the step restarts.

    Steps come from a step column, else from the progress bars, else from counting rows. What had to be
    assumed goes in each run's notes; what is ambiguous raises BadInput.
    """
    log, notes = collect_columns(rows, source.numbers, mapping), list[str]()
    chosen = names.resolve_mapping({k: v for k, v in mapping.items() if k != "run"}, log.all_names)
    if "run" in mapping and not any(log.labels):
        names.resolve_mapping({"run": mapping["run"]}, log.all_names)
    if step_column := chosen.get("step") or names.find_column(names.STEP_NAMES, log.all_names):
        chosen["step"] = step_column
    metrics = as_metrics(log, chosen, column_notes := list[str]())
    is_summary = _has_any(len(log.places), [metrics[name] for name in ["runtime"] if name in metrics])
    metrics, is_training = _drop_padding(_drop_summary(metrics, is_summary), is_summary)
    _check_is_log(log, metrics, chosen, bool(is_summary.any()))
    is_used = np.zeros(len(log.places), bool)
    for column in metrics.values():
        is_used[column.rows] = True
    if step_column is None:
        steps = _infer_steps(log, metrics, is_training, notes)
    else:
        steps = _read_steps(log, step_column, metrics, is_training, notes)
    notes += [*source.notes, *column_notes]
    if "reward" not in metrics:
        notes.append(names.no_reward_note(reward_candidates(log, chosen)))
    runs = []
    labels, label_of = np.unique(log.labels, return_inverse=True)
    for number in _check_run_count(list(dict.fromkeys(label_of[is_used].tolist())), "names"):
        own = np.flatnonzero(is_used & (steps != _NO_STEP) & (label_of == number))
        segments = _split_at_restarts(own, steps, is_training, is_summary, log)
        for part, segment in enumerate(segments, start=1):
            run = ParsedRun(source.format, str(labels[number]), settings=source.settings, notes=list(notes))
            run.curves = _build_curves(segment, steps, is_training, metrics, log, run.notes)
            runs.append(run if len(segments) == 1 else _label_part(run, part, segments, log))
    if not (runs := [run for run in runs if run.curves]):
        raise BadInput("none of its metrics has a step.")
    return _check_run_count(runs, "holds")


def _check_run_count(runs: list[T], verb: str) -> list[T]:
    if len(runs) > MAX_RUNS:
        raise BadInput(f"it {verb} {len(runs):,} runs, and the limit is {MAX_RUNS}. Split it.")
    return runs


def _has_any(count: int, columns: Iterable[Column]) -> Mask:
    """Return a mask of the rows in which any of these columns has a value that is not NaN."""
    has = np.zeros(count, bool)
    for rows, values in columns:
        has[rows[~np.isnan(values)]] = True
    return has


def _drop_summary(metrics: dict[str, Column], is_summary: Mask) -> dict[str, Column]:
    """Drop the closing summary's values. Its loss is a mean over the run, and belongs to no step."""
    return {
        name: column.where(~is_summary[column.rows]) if name in ("loss", *IN_EVERY_ROW) else column
        for name, column in metrics.items()
        if not is_summary.any() or name not in (*SUMMARY_METRICS, "train_loss")
    }


def _drop_padding(metrics: dict[str, Column], is_summary: Mask) -> tuple[dict[str, Column], Mask]:
    """Drop NaNs that are only padding, and return the metrics with a mask of the training rows.

    A data frame fills an evaluation row's training columns with NaN, and the other way round.
    """
    count = len(is_summary)
    own = {name: column for name, column in metrics.items() if name not in IN_EVERY_ROW}
    has_eval = _has_any(count, (each for name, each in own.items() if name.startswith("eval_")))
    has_train = _has_any(count, (each for name, each in own.items() if not name.startswith("eval_")))
    is_training = ~is_summary & (has_train | ~has_eval)
    unpadded = {}
    for name, column in metrics.items():
        is_its_row = (has_eval | ~has_train & ~is_summary) if name.startswith("eval_") else is_training
        if len((column := column.where(is_its_row[column.rows] | ~np.isnan(column.values))).rows):
            unpadded[name] = column
    is_logged = np.zeros(count, bool)
    for column in unpadded.values():
        is_logged[column.rows] = True
    return unpadded, is_training & is_logged


def _check_is_log(
    log: LogTable, metrics: Mapping[str, Column], chosen: Mapping[str, str], has_summary: bool
) -> None:
    if not metrics and has_summary:
        raise BadInput("it holds only a closing summary. The history is in trainer_state.json.")
    if not metrics or not (chosen or any(map(is_standard_metric, metrics))):
        raise BadInput(
            "no column of numbers has a usual name for a step, a metric or an episode's reward. "
            f"{names.format_columns(log.all_names)} Say which is which, as in --column reward=COLUMN, "
            "or under Map the columns."
        )


def _to_dense(column: Column, count: int) -> Ints:
    steps = np.full(count, _NO_STEP)
    steps[column.rows] = column.values
    return steps


def _read_steps(
    log: LogTable, name: str, metrics: Mapping[str, Column], is_training: Mask, notes: list[str]
) -> Ints:
    if text := log.first_text.get(name):
        raise BadInput(f"{text}, which is not a step. Correct it, or remove the row.")
    column = _complete_steps(log, name)
    rows, values = column = column.where(~np.isnan(column.values))
    if len(bad := np.flatnonzero((values < 0) | (values > MAX_STEP) | (values != np.floor(values)))):
        raise BadInput(
            f"{log.places[rows[bad[0]]]} has the step {values[bad[0]]:g}. "
            f"A step is a whole number from 0 to {MAX_STEP:,}."
        )
    steps = _to_dense(column, len(log.places))
    evaluations = (each for metric, each in metrics.items() if metric.startswith("eval_"))
    if (is_stepless := _has_any(len(steps), evaluations) & ~is_training & (steps == _NO_STEP)).any():
        latest = np.maximum.accumulate(np.where(steps != _NO_STEP, np.arange(len(steps)), 0))
        steps = np.where(is_stepless, np.maximum(steps[latest], 0), steps)
        notes.append("An evaluation that has no step takes that of the row before it.")
    for metric, (rows, _) in metrics.items():
        if is_standard_metric(metric) and len(lacking := rows[steps[rows] == _NO_STEP]):
            raise BadInput(f"{log.places[lacking[0]]} has {metric}, but nothing under {name[:60]!r}.")
    return steps


def _complete_steps(log: LogTable, name: str) -> Column:
    """Return the step column, with its gaps filled from any other that agrees with it wherever both are set.

    verl has `training/global_step` only in training rows, and `step` in all.
    """
    column = log.columns[name]
    for other in (each for key, each in log.columns.items() if normalize(key) in names.STEP_NAMES):
        _, own, theirs = np.intersect1d(column.rows, other.rows, assume_unique=True, return_indices=True)
        if len(own) and np.array_equal(column.values[own], other.values[theirs]):
            column = column.filled_from(other)
    return column


def _infer_steps(log: LogTable, metrics: Mapping[str, Column], is_training: Mask, notes: list[str]) -> Ints:
    """Take the steps from the progress bars if they are usable, and else number the rows."""
    # The bar after a row comes first, as it is never stale. Buffered output has many rows at one bar.
    for name in filter(log.columns.__contains__, (BAR_AFTER, BAR_BEFORE)):
        steps = _to_dense(log.columns[name], len(log.places))
        own = steps[is_training]
        if len(own) and (own > 0).all() and (own <= MAX_STEP).all() and np.diff(own).all():
            notes.append("Its rows have no step, so each takes that of the progress bar beside it.")
            latest = np.maximum.accumulate(np.where(is_training, np.arange(len(steps)), 0))
            is_unknown = (steps == _NO_STEP) | (steps > MAX_STEP)
            return np.where(is_unknown, np.where(is_training[latest], steps[latest], 0), steps)
    notes.append("Its rows have no step, so they are numbered from 1. A row may stand for several steps.")
    is_counted = is_training if is_training.any() else ~is_training
    steps = np.cumsum(is_counted)
    if "epoch" in metrics:
        rows, epochs = metrics["epoch"].where(is_counted[metrics["epoch"].rows])
        if len(restarts := rows[1:][np.diff(epochs) < 0]) <= MAX_RUNS:
            for row in restarts:
                steps[row:] -= steps[row] - 1
    return steps


def _split_at_restarts(
    rows: Ints, steps: Ints, is_training: Mask, is_summary: Mask, log: LogTable
) -> list[Ints]:
    """Split row indices into segments, one for each run: where the step restarts, another begins."""
    if log.is_long_format:
        return [rows]
    leading = rows[is_training[rows]] if is_training[rows].any() else rows
    changes = np.diff(steps[leading])
    if len(changes) > 1 and (changes <= 0).all() and changes.any():  # Newest first.
        return [rows[::-1]]
    has_closed = np.diff(np.cumsum(is_summary)[leading]) > 0
    breaks = np.flatnonzero((changes < 0) | (has_closed & (changes == 0)))
    sizes = np.diff([0, *breaks + 1, len(leading)])
    if len(breaks) >= MAX_RUNS or (len(breaks) > 1 and (sizes == 1).any()):
        raise BadInput(
            f"its step goes back {len(breaks):,} times, first at {log.places[leading[breaks[0] + 1]]}. "
            "Sort it by step, or name the column that tells its runs apart with --column run=COLUMN."
        )
    cuts = []
    for last, first in zip(leading[breaks], leading[breaks + 1], strict=True):
        # An evaluation before the first step belongs to the run that follows.
        between = rows[np.searchsorted(rows, last, "right") : np.searchsorted(rows, first)]
        early = between[(steps[between] < steps[last]) & (steps[between] <= steps[first])]
        cuts.append(int(np.searchsorted(rows, early[-1] if len(early) else first)))
    return np.split(rows, cuts)


def _label_part(run: ParsedRun, number: int, segments: list[Ints], log: LogTable) -> ParsedRun:
    count = "two" if len(segments) == 2 else len(segments)
    note = (
        f"The step restarts at {log.places[segments[1][0]]}, so the file holds {count} runs, "
        f"or a run and its resumption. This is number {number}."
    )
    return replace(run, label=f"{run.label} part {number}".strip(), notes=[note, *run.notes])


def _build_curves(
    segment: Ints,
    steps: Ints,
    is_training: Mask,
    metrics: Mapping[str, Column],
    log: LogTable,
    notes: list[str],
) -> dict[str, Curve]:
    is_own = np.zeros(len(steps), bool)
    is_own[segment] = True
    curves, is_reevaluated = {}, False
    for name, column in metrics.items():
        rows, values = column.where(is_own[column.rows])
        order = np.lexsort((~is_training[rows], np.isnan(values), steps[rows]))
        rows, values = rows[order], values[order]
        is_first = np.diff(steps[rows], prepend=_NO_STEP) > 0
        differs = np.append(False, values[1:] != values[:-1]) & ~is_first & ~np.isnan(values)
        if name not in IN_EVERY_ROW and len(clashes := rows[differs & is_training[rows]]):
            raise BadInput(
                f"{log.places[clashes[0]]} gives step {steps[clashes[0]]} a second value of {name}. If the "
                "rows are of several runs, name the column that tells them apart with --column run=COLUMN. "
                "If each is an episode, name its case with --column case=COLUMN."
            )
        if name in ("eval_loss", "eval_reward") and differs.any():
            is_reevaluated = True
        if len(rows):
            curves[name] = Curve(steps[rows][is_first], values[is_first])
    if is_reevaluated:
        notes.append("A step was evaluated more than once. Its first result is kept.")
    return curves
