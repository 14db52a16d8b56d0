"""Finding the steps over which a condition held. A live run asks after every step, so it works on arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rollboard.backend.analysis.history import Groups, GroupTotals
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.group_filter import GroupFilter, Kind

WINDOW = 5  # Steps. One step's few groups say little.
SHORTEST_WINDOW = 3  # For a run that has ended sooner.

# Given a width, each says of every window of so many steps what was measured, or whether something holds.
Measure = Callable[[int], NDArray[np.float64]]
Condition = Callable[[int], NDArray[np.bool_]]


@dataclass(frozen=True)
class Spell:
    """Steps over which a condition held."""

    first: int
    last: int
    groups: Groups  # Of its newest window.
    window: int  # The place of that window.
    has_passed: bool

    def replies(self, *only: Kind) -> GroupFilter:
        return GroupFilter(step=self.first, last_step=self.last, only=list(only))


def window_width(steps: int, is_finished: bool) -> int:
    return max(SHORTEST_WINDOW, min(WINDOW, steps)) if is_finished else WINDOW


def finite(curve: Curve) -> Curve:
    is_finite = np.isfinite(curve.values)
    return Curve(curve.steps[is_finite], curve.values[is_finite])


def newest_spell(
    in_windows: NDArray[np.bool_], alone: NDArray[np.bool_], width: int
) -> tuple[int, int, int] | None:
    """The places of its first and last step that meet the condition alone, and of its newest window."""
    if not len(found := np.flatnonzero(in_windows)):
        return None
    # Windows belong together unless a whole one that is clear of the condition ends before the later.
    breaks = np.flatnonzero(np.diff(found) > width) + 1
    oldest, newest = int(found[breaks[-1] if len(breaks) else 0]), int(found[-1])
    first = oldest + int(alone[oldest : oldest + width].argmax())
    return first, newest + width - 1 - int(alone[newest : newest + width][::-1].argmax()), newest


def _window_ratios(above: NDArray[Any], below: NDArray[Any], width: int) -> NDArray[np.float64]:
    """NaN, which meets no condition, where nothing was measured."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = [sliding_window_view(each, width).sum(axis=1) for each in (above, below)]
        return np.asarray(sums[0] / sums[1])


class Windows:
    """A run's training groups, seen through a window that slides over its steps."""

    def __init__(self, groups: Groups, is_finished: bool) -> None:
        self.groups = groups
        self._columns = dict(zip(GroupTotals._fields, zip(*groups, strict=True), strict=False))
        self.steps, self._places = np.unique(self._column("step").astype(int), return_inverse=True)
        self.width = window_width(len(self.steps), is_finished)

    def ratio(self, above: str, below: str) -> Measure:
        """Of two fields, each summed over a window's groups."""
        return partial(_window_ratios, self._by_step(self._column(above)), self._by_step(self._column(below)))

    def share(self, marks: Sequence[bool]) -> Measure:
        """Of a window's groups that are marked."""
        marked = np.array(marks, dtype=float)
        return partial(_window_ratios, self._by_step(marked), self._by_step(np.ones_like(marked)))

    def mean(self, curve: Curve) -> Measure:
        """Over a window's steps."""
        _, places, own = np.intersect1d(self.steps, curve.steps, assume_unique=True, return_indices=True)
        above, below = np.zeros((2, len(self.steps)))
        above[places], below[places] = curve.values[own], 1
        return partial(_window_ratios, above, below)

    def spell(self, holds: Condition) -> Spell | None:
        width = self.width
        if (found := newest_spell(holds(width), holds(1), width)) is None:
            return None
        first, last, newest = found
        # A condition that hovers at its threshold has not passed until a whole window is clear of it.
        has_passed = last < len(self.steps) - width
        members = np.flatnonzero((self._places >= newest) & (self._places < newest + width))
        groups = [self.groups[each] for each in members.tolist()]
        return Spell(int(self.steps[first]), int(self.steps[last]), groups, newest, has_passed)

    def _column(self, name: str) -> NDArray[np.float64]:
        return np.array(self._columns.get(name, ()), dtype=float)

    def _by_step(self, values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(self._places, values, len(self.steps))
