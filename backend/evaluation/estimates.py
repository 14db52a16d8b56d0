"""Means with their uncertainty. scipy is imported late: it loads slowly, and few commands need it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rollboard.backend.records import Interval

ALPHA = 0.05
# A distinct case's value, and how many scenarios turned out to be that case.
Weighted = Sequence[tuple[float, int]]


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None = None
    freedom: float = 0

    def interval(self) -> Interval | None:
        from scipy.special import stdtrit

        if self.error is None:
            return None
        margin = float(stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error if self.error else 0.0
        return self.value - margin, self.value + margin

    def p_value(self) -> float:
        from scipy.special import stdtr

        if self.error is None or not self.value:
            return 1.0
        return 2 * float(stdtr(self.freedom, -abs(self.value) / self.error)) if self.error else 0.0


def mean(cases: Weighted) -> Estimate:
    """Student's, with errors clustered by case: a repeat weighs on the mean, and is no further evidence."""
    values, weights = zip(*cases, strict=True)
    centre, count = fmean(values, weights), len(cases)
    if count < 2:
        return Estimate(centre)
    squares = sum((weight * (value - centre)) ** 2 for value, weight in cases)
    return Estimate(centre, math.sqrt(squares * count / (count - 1)) / sum(weights), count - 1)


def welch(before: Estimate, after: Estimate) -> Estimate:
    delta = after.value - before.value
    if before.error is None or after.error is None:
        return Estimate(delta)
    total = before.error**2 + after.error**2
    parts = before.error**4 / before.freedom + after.error**4 / after.freedom
    return Estimate(delta, math.sqrt(total), total**2 / parts if parts else 1)


def wilson(rate: float, cases: int) -> Interval:
    """For a share. Unlike Student's, it stays within 0 to 1 and has a width at either end."""
    from scipy.special import ndtri

    pull = float(ndtri(1 - ALPHA / 2)) ** 2 / cases
    centre, margin = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return max(0.0, (centre - margin) / (1 + pull)), min(1.0, (centre + margin) / (1 + pull))


def share_difference_interval(estimate: Estimate, cases: int) -> Interval | None:
    if (interval := estimate.interval()) is None:
        return None
    if interval[1] - interval[0] > 1e-12:
        return max(-1.0, interval[0]), min(1.0, interval[1])
    # All cases went alike. Clopper and Pearson bound the share that might still go any other way.
    unseen = 1 - (ALPHA / 2) ** (1 / cases)
    return estimate.value - unseen * (1 + estimate.value), estimate.value + unseen * (1 - estimate.value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays within the level."""
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted
