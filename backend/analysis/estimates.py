"""Statistics for comparisons: weighted means, confidence intervals and significance tests.

scipy is imported inside functions: it loads slowly, and few commands need it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.schemas.comparisons import Interval

ALPHA = 0.05
POWER = 0.8
_FEWEST_DIFFERING = math.floor(1 - math.log2(ALPHA)) + 1  # With fewer, `paired_test` cannot reach ALPHA.
_PRIOR_CASES = 2
# A row for each distinct case: its value, and its weight (how many scenarios turned out to be that case).
Weighted = Sequence[tuple[float, int]] | NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error (None for a single case) and its degrees of freedom."""

    value: float
    std_error: float | None = None
    df: float = 0

    def interval(self) -> Interval | None:
        """Return the 95% Student's t interval, or None without a standard error."""
        from scipy.special import stdtrit

        if self.std_error is None:
            return None
        margin = float(stdtrit(self.df, 1 - ALPHA / 2)) * self.std_error if self.std_error else 0.0
        return self.value - margin, self.value + margin

    def p_value(self) -> float:
        """Return the two-sided p-value against a true value of 0."""
        from scipy.special import stdtr

        if self.std_error is None or not self.value:
            return 1.0
        return 2 * float(stdtr(self.df, -abs(self.value) / self.std_error)) if self.std_error else 0.0


def effective_sample_size(cases: Weighted) -> float:
    """Return Kish's effective sample size: less than the count if a few cases carry most of the weight."""
    weights = np.asarray(cases, float)[:, 1]
    return float(weights.sum() ** 2 / (weights @ weights))


def weighted_mean(cases: Weighted) -> Estimate:
    """Return the weighted mean with its jackknife standard error.

    A repeat adds to its case's weight, but is no more evidence. At equal weights the error is Student's.
    """
    values, weights = (cases := np.asarray(cases, float)).T
    count, total = len(cases), float(weights.sum())
    centre = math.fsum((values * weights).tolist()) / total
    if count < 2:
        return Estimate(centre)
    influences = weights * (values - centre) / (total - weights)
    squares = float(influences @ influences)
    return Estimate(
        centre, math.sqrt(squares * (count - 1) / count), max(1, effective_sample_size(cases) - 1)
    )


def paired_test(differences: Weighted) -> tuple[Estimate, float]:
    """Return the mean difference and its p-value, by a paired t-test.

    The p-value is floored at the chance that all non-zero differences have one sign. The t-test alone is
    certain about a few equal values, which chance often puts on one side.
    """
    estimate = weighted_mean(differences)
    floor = 2.0 ** (1 - int(np.count_nonzero(np.asarray(differences)[:, 0])))
    return estimate, min(1.0, max(estimate.p_value(), floor))


def unpaired_test(before: Weighted, after: Weighted) -> tuple[Estimate, float]:
    """Return `after` minus `before` and its p-value, by Welch's t-test.

    The pooled error is used where it is larger, since a small sample that never fails is not certain. The
    p-value is floored at the least that a permutation test could give.
    """
    sides = weighted_mean(before), weighted_mean(after)
    estimate = welch_difference(*sides)
    if estimate.std_error is not None:
        squares = sum((each.std_error or 0) ** 2 * (each.df + 1) * each.df for each in sides)
        df = sum(each.df for each in sides)
        pooled = math.sqrt(squares / df * sum(1 / (each.df + 1) for each in sides))
        estimate = replace(estimate, std_error=max(estimate.std_error, pooled))
    floor = 2 / math.comb(len(before) + len(after), len(before))
    return estimate, min(1.0, max(estimate.p_value(), floor))


def welch_difference(before: Estimate, after: Estimate) -> Estimate:
    """Return `after` minus `before`, with Welch's standard error and degrees of freedom."""
    delta = after.value - before.value
    if before.std_error is None or after.std_error is None:
        return Estimate(delta)
    total = before.std_error**2 + after.std_error**2
    parts = before.std_error**4 / before.df + after.std_error**4 / after.df
    return Estimate(delta, math.sqrt(total), total**2 / parts if parts else 1)


def wilson_interval(rate: float, cases: float) -> Interval:
    """Return Wilson's 95% interval for a rate. It stays within 0 to 1, and has a width even at 0 or 1."""
    from scipy.special import ndtri

    pull = float(ndtri(1 - ALPHA / 2)) ** 2 / cases
    centre, margin = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return max(0.0, (centre - margin) / (1 + pull)), min(1.0, (centre + margin) / (1 + pull))


def rate_interval(cases: Weighted) -> Interval:
    """Return the 95% interval for the mean of cases' success rates: Wilson's, at their effective number.

    A case that always succeeds or always fails counts as one trial. Rates in between vary less than trials
    do, which narrows the interval by the design effect (Kish). The number of samples plays no part.
    """
    values, weights = np.asarray(cases, float).T
    rate, count = weighted_mean(cases).value, effective_sample_size(cases)
    within = float(np.average(values * (1 - values), weights=weights))
    # As if a few more cases were all or nothing, since a small set may by chance hardly vary.
    saved = within and within / (rate * (1 - rate)) * count / (count + _PRIOR_CASES)
    return wilson_interval(rate, count / (1 - saved))


def pass_at_k(samples: int, successes: int, k: int) -> float:
    """Return the unbiased estimate that one of k samples succeeds, or NaN if there are fewer than k."""
    if samples < k:
        return math.nan
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - successes, k)) / draws


def detectable_gain(differences: Weighted) -> float | None:
    """Return the smallest gain in a rate that `paired_test` detects with `POWER`, or None if none would do.

    It is the t-test's, at the spread of these differences. It is also at least the gain at which enough
    cases differ for any verdict, each by as much as these did. If none did, that bound alone is left, with
    cases that turn from failure to success.
    """
    from scipy.special import betaincinv, stdtrit

    sizes, estimate = np.abs(np.asarray(differences, float)[:, 0]), weighted_mean(differences)
    if len(sizes) < _FEWEST_DIFFERING:
        return None
    errors = float(stdtrit(estimate.df, 1 - ALPHA / 2) + stdtrit(estimate.df, POWER))
    share = float(betaincinv(_FEWEST_DIFFERING, len(sizes) - _FEWEST_DIFFERING + 1, POWER))
    size = float(sizes[sizes > 0].mean()) if sizes.any() else 1.0
    gain = max(errors * (estimate.std_error or 0), share * size)
    return gain if gain <= 1 else None


def rate_difference_interval(estimate: Estimate, cases: float) -> Interval | None:
    """Return the 95% interval for a difference between two rates, within -1 to 1."""
    if (interval := estimate.interval()) is None:
        return None
    if interval[1] - interval[0] > 1e-12:
        return max(-1.0, interval[0]), min(1.0, interval[1])
    # All cases went alike. Clopper and Pearson bound the share that might still go any other way.
    unseen = 1 - (ALPHA / 2) ** (1 / cases)
    return estimate.value - unseen * (1 + estimate.value), estimate.value + unseen * (1 - estimate.value)


def holm_adjust(p_values: Sequence[float]) -> list[float]:
    """Return Holm-adjusted p-values, which hold the chance of any false finding among them to the level."""
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted
