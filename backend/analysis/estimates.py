"""Means with their uncertainty. scipy is imported late: it loads slowly, and few commands need it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.schemas.runs import Interval

ALPHA = 0.05
# A distinct case's value, and how many scenarios turned out to be that case.
Weighted = Sequence[tuple[float, int]] | NDArray[np.float64]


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


def effective_count(cases: Weighted) -> float:
    """Kish's: fewer than there are, if a few carry most of the weight."""
    weights = np.asarray(cases, float)[:, 1]
    return float(weights.sum() ** 2 / (weights @ weights))


def mean(cases: Weighted) -> Estimate:
    """A repeat weighs on it, but is no more evidence. At equal weights the jackknife is Student's error."""
    values, weights = (cases := np.asarray(cases, float)).T
    count, total = len(cases), float(weights.sum())
    centre = math.fsum((values * weights).tolist()) / total
    if count < 2:
        return Estimate(centre)
    pulls = weights * (values - centre) / (total - weights)
    squares = float(pulls @ pulls)
    return Estimate(centre, math.sqrt(squares * (count - 1) / count), max(1, effective_count(cases) - 1))


def paired(differences: Weighted) -> tuple[Estimate, float]:
    """With its p-value. The t-test is sure of a few equal values, which chance often puts on one side."""
    estimate = mean(differences)
    by_chance = 2.0 ** (1 - int(np.count_nonzero(np.asarray(differences)[:, 0])))
    return estimate, min(1.0, max(estimate.p_value(), by_chance))


def unpaired(before: Weighted, after: Weighted) -> tuple[Estimate, float]:
    """Welch's, or the pooled error where that is larger: a small side that never fails is not certain."""
    sides = mean(before), mean(after)
    estimate = welch(*sides)
    if estimate.error is not None:
        squares = sum((each.error or 0) ** 2 * (each.freedom + 1) * each.freedom for each in sides)
        freedom = sum(each.freedom for each in sides)
        pooled = math.sqrt(squares / freedom * sum(1 / (each.freedom + 1) for each in sides))
        estimate = replace(estimate, error=max(estimate.error, pooled))
    by_chance = 2 / math.comb(len(before) + len(after), len(before))
    return estimate, min(1.0, max(estimate.p_value(), by_chance))


def welch(before: Estimate, after: Estimate) -> Estimate:
    delta = after.value - before.value
    if before.error is None or after.error is None:
        return Estimate(delta)
    total = before.error**2 + after.error**2
    parts = before.error**4 / before.freedom + after.error**4 / after.freedom
    return Estimate(delta, math.sqrt(total), total**2 / parts if parts else 1)


def wilson(rate: float, cases: float) -> Interval:
    """For a share. Unlike Student's, it stays within 0 to 1 and has a width at either end."""
    from scipy.special import ndtri

    pull = float(ndtri(1 - ALPHA / 2)) ** 2 / cases
    centre, margin = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return max(0.0, (centre - margin) / (1 + pull)), min(1.0, (centre + margin) / (1 + pull))


def share_difference_interval(estimate: Estimate, cases: float) -> Interval | None:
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
