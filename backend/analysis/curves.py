"""Preparing a metric for a chart: its x axis, smoothing, a band over seeds, downsampling and outliers."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.schemas.comparisons import Interval
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curve, Curves

Values = NDArray[np.float64]
Axis = Literal["step", "time", "tokens"]
AXIS_METRICS = ("step_time", "elapsed_seconds", "num_tokens")
_OUTLIER_FACTOR = 10  # A value this many times the usual spread away is an outlier.


def as_arrays(curve: Curve, with_gaps: bool = True) -> tuple[Values, Values]:
    """Return a curve's steps and values as floats.

    With `with_gaps`, a NaN is inserted where the curve skips more steps than it usually does, to break the
    line.
    """
    steps, values = curve.steps.astype(float), curve.values
    if len(steps) < 3 or not with_gaps:
        return steps, values
    strides = np.diff(steps)
    gaps = np.flatnonzero(strides > 1.5 * np.sort(strides)[len(strides) // 2]) + 1
    return np.insert(steps, gaps, steps[gaps - 1] + 0.5), np.insert(values, gaps, np.nan)


def axis_positions(steps: Values, metrics: Curves, axis: Axis) -> Values | None:
    """Return each step's x value: the step, or the minutes of training steps or the tokens up to it.

    A logged `step_time` is one step's, and stands for every step since the row before. Returns None if the
    run did not record what the axis needs.
    """
    if axis == "step":
        return steps
    name = "num_tokens" if axis == "tokens" else "step_time" if "step_time" in metrics else "elapsed_seconds"
    known, values = (np.append(0.0, each) for each in metrics.get(name, EMPTY_CURVE))
    usable = np.isfinite(values)
    if usable.sum() < 2:
        return None
    known, totals = known[usable], values[usable]
    if name == "step_time":
        totals = np.cumsum(totals * np.diff(known, prepend=0))
    elif name == "elapsed_seconds":  # The clock starts again when a run is resumed.
        gains = np.diff(totals, prepend=0)
        totals = np.cumsum(np.where(gains < 0, totals, gains))
    return np.asarray(np.interp(steps, known, totals / 60 if axis == "time" else totals))


def smooth(values: Values, weight: float) -> Values:
    """Return an exponential moving average, debiased so that its start is not pulled towards 0.

    Outliers and non-finite values are left as they are and out of the average: one would hide all that
    follows it.
    """
    low, high = range_without_outliers([values]) or (-np.inf, np.inf)
    result, is_usual = values.copy(), np.isfinite(values) & (values >= low) & (values <= high)
    # The weights add up to 1 at every point. pandas loads slowly, and is there already wherever pages are.
    from pandas import Series

    result[is_usual] = Series(values[is_usual]).ewm(alpha=1 - weight).mean().to_numpy()
    return result


def seed_band(runs: Sequence[tuple[Values, Values]]) -> tuple[Values, Values, Values, Values]:
    """Return the steps, and the mean, minimum and maximum over the runs: NaN where any run has no value."""
    steps = np.unique(np.concatenate([steps for steps, _ in runs]))
    table = np.full((len(runs), len(steps)), np.nan)
    for row, (own, values) in zip(table, runs, strict=True):
        row[np.searchsorted(steps, own)] = np.where(np.isfinite(values), values, np.nan)
    return steps, table.mean(axis=0), table.min(axis=0), table.max(axis=0)


def downsample_indices(
    values: Values, most: int, is_flagged: NDArray[np.bool_] | None = None
) -> NDArray[np.intp]:
    """Return the indices of at most `most` points that keep the curve's outline.

    They are both ends, and each bucket's maximum, minimum and first missing value. Among missing values, one
    that `is_flagged` is preferred to a plain gap.
    """
    if len(values) <= most:
        return np.arange(len(values))
    is_finite = np.isfinite(values)
    buckets = most // (2 if is_finite.all() else 3) - 1
    width = -(-len(values) // buckets)
    starts = np.arange(0, len(values), width)

    def table(cells: NDArray[Any], padding: float) -> NDArray[Any]:
        return np.pad(cells, (0, -len(cells) % width), constant_values=padding).reshape(-1, width)

    lowest = table(np.where(is_finite, values, np.inf), np.inf).argmin(axis=1)
    highest = table(np.where(is_finite, values, -np.inf), -np.inf).argmax(axis=1)
    missing = table(~is_finite if is_flagged is None else 1 * ~is_finite + is_flagged, 0)
    holes = (starts + missing.argmax(axis=1))[missing.any(axis=1)]
    return np.unique(np.concatenate([[0, len(values) - 1], starts + lowest, starts + highest, holes]))


def range_without_outliers(curves: Sequence[Values]) -> Interval | None:
    """Return the y range without the few outliers that would flatten the rest, or None if there are none."""
    usual, finite = [], [each[np.isfinite(each)] for each in curves]
    for values in filter(len, finite):
        # By curve, or a short run that stays high would be taken for outliers of a long one.
        ordered, few = np.sort(values), max(1, len(values) // 10) if len(values) > 3 else 0
        low, high = ordered[few], ordered[-1 - few]
        reach = _OUTLIER_FACTOR * max(high - low, abs(high), abs(low)) or _OUTLIER_FACTOR
        is_far = (values < low - reach) | (values > high + reach)
        # Three in a row are a change of level, such as a run that has just begun to learn.
        lasts = np.convolve(is_far, np.ones(3), "same")[: len(values)] == 3
        levels = values[lasts] if len(values) > 3 else values[:0]
        low, high = min([low, *levels]), max([high, *levels])
        reach = max(reach, _OUTLIER_FACTOR * max(abs(low), abs(high)))
        usual.append(values[(values >= low - reach) & (values <= high + reach)])
    if sum(map(len, usual)) == sum(map(len, finite)):
        return None
    return float(min(map(np.min, usual))), float(max(map(np.max, usual)))
