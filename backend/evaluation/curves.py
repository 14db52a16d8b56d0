"""Preparing a metric for a chart: its axis, smoothing, a band over seeds, and fewer points."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.records import Interval, Metrics

Values = NDArray[np.float64]
Axis = Literal["step", "time", "tokens"]
AXIS_METRICS = ("step_time", "num_tokens")
_FAR = 10  # Times the spread of the usual values.


def as_arrays(series: Sequence[tuple[int, float]], with_gaps: bool = True) -> tuple[Values, Values]:
    """Steps and values. Where steps are missing from a curve that has every step, a NaN breaks the line."""
    steps, values = np.array(series, dtype=float).reshape(-1, 2).T
    if len(steps) < 3 or not with_gaps:
        return steps, values
    strides = np.diff(steps)
    gaps = np.flatnonzero(strides > 1.5 * np.sort(strides)[len(strides) // 2]) + 1
    return np.insert(steps, gaps, steps[gaps - 1] + 0.5), np.insert(values, gaps, np.nan)


def positions(steps: Values, metrics: Metrics, axis: Axis) -> Values | None:
    """Minutes of training steps, or tokens, up to each step. None if the run did not record them."""
    if axis == "step":
        return steps
    known, values = np.array([(0, 0), *metrics.get(AXIS_METRICS[axis == "tokens"], [])], dtype=float).T
    usable = np.isfinite(values)
    if usable.sum() < 2:
        return None
    totals = np.cumsum(values[usable]) / 60 if axis == "time" else values[usable]
    return np.asarray(np.interp(steps, known[usable], totals))


def smoothed(values: Values, weight: float) -> Values:
    """An exponential moving average with no pull towards 0 at its start.

    Values that are not finite, or far off the rest, are passed over: one would hide all that follows it.
    """
    low, high = readable_range([values]) or (-np.inf, np.inf)
    result, total, mass = values.copy(), 0.0, 0.0
    for place in np.flatnonzero(np.isfinite(values) & (values >= low) & (values <= high)):
        total, mass = weight * total + values[place], weight * mass + 1
        result[place] = total / mass
    return result


def band(runs: Sequence[tuple[Values, Values]]) -> tuple[Values, Values, Values, Values]:
    """Steps, and the mean, lowest and highest over the runs. A step that any of them lacks has none."""
    steps = np.unique(np.concatenate([steps for steps, _ in runs]))
    table = np.full((len(runs), len(steps)), np.nan)
    for row, (own, values) in zip(table, runs, strict=True):
        row[np.searchsorted(steps, own)] = np.where(np.isfinite(values), values, np.nan)
    return steps, table.mean(axis=0), table.min(axis=0), table.max(axis=0)


def kept_points(values: Values, most: int) -> NDArray[np.intp]:
    """At most about `most` places: both ends, and each stretch's highest, lowest and first missing value."""
    if len(values) <= most:
        return np.arange(len(values))
    kept = [0, len(values) - 1]
    for stretch in np.array_split(np.arange(len(values)), most // 3):
        finite = stretch[np.isfinite(values[stretch])]
        kept += [*np.setdiff1d(stretch, finite)[:1]] if len(finite) < len(stretch) else []
        kept += [finite[values[finite].argmin()], finite[values[finite].argmax()]] if len(finite) else []
    return np.unique(kept)


def readable_range(curves: Sequence[Values]) -> Interval | None:
    """Of all but the few values that would flatten the rest. None if there are no such values."""
    usual, finite = [], [each[np.isfinite(each)] for each in curves]
    for values in filter(len, finite):
        # By curve, or a short run that stays high would be taken for outliers of a long one.
        ordered, few = np.sort(values), max(1, len(values) // 10) if len(values) > 3 else 0
        low, high = ordered[few], ordered[-1 - few]
        reach = _FAR * max(high - low, abs(high), abs(low)) or _FAR
        is_far = (values < low - reach) | (values > high + reach)
        # Three in a row are a change of level, such as a run that has just begun to learn.
        lasts = np.convolve(is_far, np.ones(3), "same")[: len(values)] == 3
        levels = values[lasts] if len(values) > 3 else values[:0]
        low, high = min([low, *levels]), max([high, *levels])
        reach = max(reach, _FAR * max(abs(low), abs(high)))
        usual.append(values[(values >= low - reach) & (values <= high + reach)])
    if sum(map(len, usual)) == sum(map(len, finite)):
        return None
    return float(min(map(np.min, usual))), float(max(map(np.max, usual)))
