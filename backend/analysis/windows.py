"""Sliding windows over a run's steps, to find the span of steps in which a condition held.

A live run is checked after every step, so the work is done on arrays.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rollboard.backend.analysis.group_totals import Groups, GroupTotals
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.group_filter import EpisodeKind, GroupFilter

WINDOW = 5  # Steps. One step's few groups say little.
SHORTEST_WINDOW = 3  # For a run that has ended sooner.

# Given a window width in steps, each returns an entry for every window: a value, or whether a test holds.
Measure = Callable[[int], NDArray[np.float64]]
Condition = Callable[[int], NDArray[np.bool_]]


@dataclass(frozen=True)
class StepSpan:
    """The steps, from `first` to `last`, over which a condition held."""

    first: int
    last: int
    groups: Groups  # Of its newest window.
    window: int  # The index of that window.
    has_ended: bool

    def replies(self, *only: EpisodeKind) -> GroupFilter:
        """Return the filter that finds this span's episodes of these kinds."""
        return GroupFilter(step=self.first, last_step=self.last, only=list(only))


def window_width(steps: int, is_finished: bool) -> int:
    """Return the window's width in steps. A finished run that is too short gets a narrower one."""
    return max(SHORTEST_WINDOW, min(WINDOW, steps)) if is_finished else WINDOW


def drop_non_finite(curve: Curve) -> Curve:
    is_finite = np.isfinite(curve.values)
    return Curve(curve.steps[is_finite], curve.values[is_finite])


def find_latest_span(
    in_windows: NDArray[np.bool_], alone: NDArray[np.bool_], width: int
) -> tuple[int, int, int] | None:
    """Find the latest stretch of windows that meet a condition, or return None.

    `in_windows` says which windows meet it, and `alone` which single steps do. Returns the indices of the
    span's first and last step that meet it alone, and of its newest window.
    """
    if not len(found := np.flatnonzero(in_windows)):
        return None
    # Windows belong together unless a whole one that is clear of the condition ends before the later.
    breaks = np.flatnonzero(np.diff(found) > width) + 1
    oldest, newest = int(found[breaks[-1] if len(breaks) else 0]), int(found[-1])
    first = oldest + int(alone[oldest : oldest + width].argmax())
    return first, newest + width - 1 - int(alone[newest : newest + width][::-1].argmax()), newest


def _window_ratios(numerator: NDArray[Any], denominator: NDArray[Any], width: int) -> NDArray[np.float64]:
    """Return the ratio of sums in each window. Where nothing was measured it is NaN, which meets no test."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = [sliding_window_view(each, width).sum(axis=1) for each in (numerator, denominator)]
        return np.asarray(sums[0] / sums[1])


class Windows:
    """A run's training groups, seen through a window that slides over its steps."""

    def __init__(self, groups: Groups, is_finished: bool) -> None:
        self.groups = groups
        self._columns = dict(zip(GroupTotals._fields, zip(*groups, strict=True), strict=False))
        self.steps, self._step_index = np.unique(self._column("step").astype(int), return_inverse=True)
        self.width = window_width(len(self.steps), is_finished)

    def ratio(self, numerator: str, denominator: str) -> Measure:
        """Measure the ratio of two `GroupTotals` fields, each summed over a window's groups."""
        top, bottom = (self._sum_by_step(self._column(name)) for name in (numerator, denominator))
        return partial(_window_ratios, top, bottom)

    def share(self, marks: Sequence[bool]) -> Measure:
        """Measure the share of a window's groups that are marked."""
        marked = np.array(marks, dtype=float)
        return partial(_window_ratios, self._sum_by_step(marked), self._sum_by_step(np.ones_like(marked)))

    def mean(self, curve: Curve) -> Measure:
        """Measure a metric's mean over a window's steps."""
        _, indices, own = np.intersect1d(self.steps, curve.steps, assume_unique=True, return_indices=True)
        numerator, denominator = np.zeros((2, len(self.steps)))
        numerator[indices], denominator[indices] = curve.values[own], 1
        return partial(_window_ratios, numerator, denominator)

    def latest_span(self, holds: Condition) -> StepSpan | None:
        """Return the latest span of steps over which the condition held, if there is one."""
        width = self.width
        if (found := find_latest_span(holds(width), holds(1), width)) is None:
            return None
        first, last, newest = found
        # A condition that hovers at its threshold has not ended until a whole window is clear of it.
        has_ended = last < len(self.steps) - width
        members = np.flatnonzero((self._step_index >= newest) & (self._step_index < newest + width))
        groups = [self.groups[each] for each in members.tolist()]
        return StepSpan(int(self.steps[first]), int(self.steps[last]), groups, newest, has_ended)

    def _column(self, name: str) -> NDArray[np.float64]:
        return np.array(self._columns.get(name, ()), dtype=float)

    def _sum_by_step(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(self._step_index, values, len(self.steps))
