"""From a log's rows to runs with curves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.console import BAR_AFTER, BAR_BEFORE
from rollboard.backend.integrations.importers.found import MAX_RUNS, FoundRun
from rollboard.backend.integrations.importers.log_columns import Column, Gathered, as_metrics, gather
from rollboard.backend.integrations.importers.sources import Source
from rollboard.backend.integrations.metric_names import SUMMARY, is_usual_metric
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.group_filter import LAST_STEP

_IN_EVERY_ROW = ("epoch", "num_tokens", "num_input_tokens_seen")
_NONE = -1

T = TypeVar("T")
Mask = NDArray[np.bool_]
Whole = NDArray[np.int64]


def read_log(source: Source, rows: Iterable[Row], mapping: Mapping[str, str]) -> list[FoundRun]:
    found, notes = gather(rows, source.numbers, mapping), list[str]()
    chosen = names.chosen_columns({k: v for k, v in mapping.items() if k != "run"}, found.all_names)
    if "run" in mapping and not any(found.labels):
        names.chosen_columns({"run": mapping["run"]}, found.all_names)
    if step_column := chosen.get("step") or names.first_of(names.STEP_NAMES, found.all_names):
        chosen["step"] = step_column
    metrics = as_metrics(found, chosen, notes)
    is_summary = _has_any(len(found.places), [metrics[name] for name in ["runtime"] if name in metrics])
    metrics, is_training = _without_padding(_without_summary(metrics, is_summary), is_summary)
    _require_a_log(found, metrics, chosen, bool(is_summary.any()))
    is_used = np.zeros(len(found.places), bool)
    for column in metrics.values():
        is_used[column.rows] = True
    if step_column is None:
        steps = _steps_without_a_column(found, metrics, is_training, notes)
    else:
        steps = _stated_steps(found, step_column, metrics)
    runs = []
    labels, label_of = np.unique(found.labels, return_inverse=True)
    for number in _at_most(list(dict.fromkeys(label_of[is_used].tolist())), "names"):
        own = np.flatnonzero(is_used & (steps != _NONE) & (label_of == number))
        pieces = _pieces(own, steps, is_training, is_summary, found)
        for place, piece in enumerate(pieces, start=1):
            run = FoundRun(source.format, str(labels[number]), settings=source.settings, notes=list(notes))
            run.curves = _curves(piece, steps, is_training, metrics, found, run.notes)
            runs.append(run if len(pieces) == 1 else _as_a_part(run, place, pieces, found))
    if not (runs := [run for run in runs if run.curves]):
        raise BadInput("none of its metrics has a step.")
    return _at_most(runs, "holds")


def _at_most(runs: list[T], verb: str) -> list[T]:
    if len(runs) > MAX_RUNS:
        raise BadInput(f"it {verb} {len(runs):,} runs, and the limit is {MAX_RUNS}. Split it.")
    return runs


def _has_any(count: int, columns: Iterable[Column]) -> Mask:
    """The rows in which one of these is not NaN."""
    has = np.zeros(count, bool)
    for rows, values in columns:
        has[rows[~np.isnan(values)]] = True
    return has


def _without_summary(metrics: dict[str, Column], is_summary: Mask) -> dict[str, Column]:
    """The closing row's loss is a mean over the whole run, and belongs to no step."""
    return {
        name: column.where(~is_summary[column.rows]) if name in ("loss", *_IN_EVERY_ROW) else column
        for name, column in metrics.items()
        if not is_summary.any() or name not in (*SUMMARY, "train_loss")
    }


def _without_padding(metrics: dict[str, Column], is_summary: Mask) -> tuple[dict[str, Column], Mask]:
    """A data frame fills an evaluation row's training columns with NaN, and the other way round."""
    count = len(is_summary)
    own = {name: column for name, column in metrics.items() if name not in _IN_EVERY_ROW}
    evaluates = _has_any(count, (each for name, each in own.items() if name.startswith("eval_")))
    trains = _has_any(count, (each for name, each in own.items() if not name.startswith("eval_")))
    is_training = ~is_summary & (trains | ~evaluates)
    kept = {}
    for name, column in metrics.items():
        is_its_row = (evaluates | ~trains & ~is_summary) if name.startswith("eval_") else is_training
        if len((column := column.where(is_its_row[column.rows] | ~np.isnan(column.values))).rows):
            kept[name] = column
    is_logged = np.zeros(count, bool)
    for column in kept.values():
        is_logged[column.rows] = True
    return kept, is_training & is_logged


def _require_a_log(
    found: Gathered, metrics: Mapping[str, Column], chosen: Mapping[str, str], has_summary: bool
) -> None:
    if not metrics and has_summary:
        raise BadInput("it holds only a closing summary. The history is in trainer_state.json.")
    if not metrics or not (chosen or any(map(is_usual_metric, metrics))):
        raise BadInput(
            "no column of numbers has a usual name for a step, a metric or an episode's reward. "
            f"{names.listing(found.all_names)} Say which is which, as in --column reward=COLUMN, "
            "or under Map the columns."
        )


def _spread_out(column: Column, count: int) -> Whole:
    steps = np.full(count, _NONE)
    steps[column.rows] = column.values
    return steps


def _stated_steps(found: Gathered, name: str, metrics: Mapping[str, Column]) -> Whole:
    if text := found.first_text.get(name):
        raise BadInput(f"{text}, which is not a step. Correct it, or remove the row.")
    column = found.columns[name]
    rows, values = column = column.where(~np.isnan(column.values))
    if len(bad := np.flatnonzero((values < 0) | (values > LAST_STEP) | (values != np.floor(values)))):
        raise BadInput(
            f"{found.places[rows[bad[0]]]} has the step {values[bad[0]]:g}. "
            f"A step is a whole number from 0 to {LAST_STEP:,}."
        )
    steps = _spread_out(column, len(found.places))
    for metric, (rows, _) in metrics.items():
        if is_usual_metric(metric) and len(lacking := rows[steps[rows] == _NONE]):
            raise BadInput(f"{found.places[lacking[0]]} has {metric}, but nothing under {name[:60]!r}.")
    return steps


def _steps_without_a_column(
    found: Gathered, metrics: Mapping[str, Column], is_training: Mask, notes: list[str]
) -> Whole:
    # The bar is redrawn after a row, so that one is never stale. Buffered output has many rows at one bar.
    for name in filter(found.columns.__contains__, (BAR_AFTER, BAR_BEFORE)):
        steps = _spread_out(found.columns[name], len(found.places))
        own = steps[is_training]
        if len(own) and (own > 0).all() and (own <= LAST_STEP).all() and np.diff(own).all():
            notes.append("Its rows have no step, so each takes that of the progress bar beside it.")
            latest = np.maximum.accumulate(np.where(is_training, np.arange(len(steps)), 0))
            is_unknown = (steps == _NONE) | (steps > LAST_STEP)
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


def _pieces(rows: Whole, steps: Whole, is_training: Mask, is_summary: Mask, found: Gathered) -> list[Whole]:
    """Where the step restarts, another run begins."""
    if found.has_a_row_a_point:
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
            f"its step goes back {len(breaks):,} times, first at {found.places[leading[breaks[0] + 1]]}. "
            "Sort it by step, or name the column that tells its runs apart with --column run=COLUMN."
        )
    cuts = []
    for last, first in zip(leading[breaks], leading[breaks + 1], strict=True):
        # An evaluation before the first step belongs to the run that follows.
        between = rows[np.searchsorted(rows, last, "right") : np.searchsorted(rows, first)]
        early = between[(steps[between] < steps[last]) & (steps[between] <= steps[first])]
        cuts.append(int(np.searchsorted(rows, early[-1] if len(early) else first)))
    return np.split(rows, cuts)


def _as_a_part(run: FoundRun, place: int, pieces: list[Whole], found: Gathered) -> FoundRun:
    count = "two" if len(pieces) == 2 else len(pieces)
    note = (
        f"The step restarts at {found.places[pieces[1][0]]}, so the file holds {count} runs, "
        f"or a run and its resumption. This is number {place}."
    )
    return replace(run, label=f"{run.label} part {place}".strip(), notes=[note, *run.notes])


def _curves(
    piece: Whole,
    steps: Whole,
    is_training: Mask,
    metrics: Mapping[str, Column],
    found: Gathered,
    notes: list[str],
) -> dict[str, Curve]:
    is_own = np.zeros(len(steps), bool)
    is_own[piece] = True
    curves, repeated = {}, []
    for name, column in metrics.items():
        rows, values = column.where(is_own[column.rows])
        order = np.lexsort((~is_training[rows], np.isnan(values), steps[rows]))
        rows, values = rows[order], values[order]
        is_first = np.diff(steps[rows], prepend=_NONE) > 0
        differs = np.append(False, values[1:] != values[:-1]) & ~is_first & ~np.isnan(values)
        if name not in _IN_EVERY_ROW and len(clashes := rows[differs & is_training[rows]]):
            raise BadInput(
                f"{found.places[clashes[0]]} gives step {steps[clashes[0]]} a second value of {name}. If the "
                "rows are of several runs, name the column that tells them apart with --column run=COLUMN. "
                "If each is an episode, name its case with --column case=COLUMN."
            )
        if name in ("eval_loss", "eval_reward") and differs.any():
            repeated.append(name)
        if len(rows):
            curves[name] = Curve(steps[rows][is_first], values[is_first])
    if repeated:
        notes.append("A step was evaluated more than once. Its first result is kept.")
    return curves
