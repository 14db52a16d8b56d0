"""Health checks on a training run. Each names its first step, the replies behind it and what to try."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean, median
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rollboard.backend.curve_records import NO_POINTS, Curve, Curves
from rollboard.backend.evaluation import estimates
from rollboard.backend.evaluation.history import GroupTotals, by_scenario, by_step, success_of
from rollboard.backend.group_filter import GroupFilter, Kind
from rollboard.backend.records import Alert

METRICS = ("kl", "entropy", "completions/clipped_ratio")
WINDOW = 5  # Steps. One step's few groups say little.
SHORTEST_WINDOW = 3  # For a run that has ended sooner.
_TIED, _STUCK, _SOLVED = 0.8, 0.3, 0.7
_CUT_OFF, _INVALID = 0.25, 0.3
_KL_SPIKES = ((1.0, 10, 0), (0.5, 100, WINDOW))  # Its size, times the usual, and steps that went before.
_ENTROPY_LEFT, _NO_ENTROPY = 0.1, 0.005
_TREND_STEPS = 8
_SMALL_GAIN, _LARGE_GAIN = 0.02, 0.15  # In success: one counts if it is significant, the other in any case.
_TRIES = {"train": (32, WINDOW), "validation": (8, 3)}  # Episodes, and steps that they come from.
_NAMES_SHOWN = 5

Groups = Sequence[GroupTotals]
# Given a width, it says for each window of so many steps whether a condition holds there.
_Condition = Callable[[int], NDArray[np.bool_]]
_TIE_ADVICE = {
    "invalid": "Teach the format with a warm start (warm_start.source), or show an example in the prompt.",
    "wrong": "If training narrowed the policy, lower grpo.learning_rate or raise grpo.beta. If it never "
    "finds a right reply, raise grpo.group_size or sampling.temperature, or warm-start from an expert.",
    "equal": "Check that the reward tells good replies from bad ones. If the replies are all the same, "
    "raise sampling.temperature or grpo.group_size.",
}


@dataclass
class Health:
    alerts: list[Alert] = field(default_factory=list)
    notes: list[Alert] = field(default_factory=list)


@dataclass(frozen=True)
class _Spell:
    """Steps over which a condition held."""

    first: int
    last: int
    groups: Groups  # Of its newest window.
    window: int  # The place of that window.
    has_passed: bool

    def replies(self, *only: Kind) -> GroupFilter:
        return GroupFilter(step=self.first, last_step=self.last, only=list(only))


def check_health(metrics: Curves, train: Groups, validation: Groups, is_finished: bool) -> Health:
    return _Checks(metrics, train, validation, is_finished).run()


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


class _Checks:
    """A live run is checked after every step, so all windows are judged at once, as arrays."""

    def __init__(self, metrics: Curves, train: Groups, validation: Groups, is_finished: bool) -> None:
        self._series = {name: finite(metrics.get(name, NO_POINTS)) for name in METRICS}
        self._train, self._validation = train, validation
        self._columns = dict(zip(GroupTotals._fields, zip(*train, strict=True), strict=False))
        self._steps, self._places = np.unique(self._column("step").astype(int), return_inverse=True)
        self._width = max(SHORTEST_WINDOW, min(WINDOW, len(self._steps))) if is_finished else WINDOW
        self._health = Health()

    def run(self) -> Health:
        if len(self._steps) >= self._width:
            for check in (self._ties, self._cut_off, self._invalid, self._entropy):
                check()
        self._health.alerts += [*self._kl_spike(), *self._reward_without_success(), *self._never_succeeds()]
        return self._health

    def _column(self, name: str) -> NDArray[np.float64]:
        return np.array(self._columns.get(name, ()), dtype=float)

    def _ratio(self, above: Any, below: Any) -> Callable[[int], NDArray[np.float64]]:
        """Of the sums over each window's groups. None counts each group as 1."""
        above, below = (np.bincount(self._places, each, len(self._steps)) for each in (above, below))
        return partial(_window_ratios, above, below)

    def _mean(self, name: str) -> Callable[[int], NDArray[np.float64]]:
        """Over each window's steps."""
        steps, values = self._series[name]
        _, places, own = np.intersect1d(self._steps, steps, assume_unique=True, return_indices=True)
        above, below = np.zeros((2, len(self._steps)))
        above[places], below[places] = values[own], 1
        return partial(_window_ratios, above, below)

    def _spell(self, holds: _Condition) -> _Spell | None:
        width = self._width
        if (found := newest_spell(holds(width), holds(1), width)) is None:
            return None
        first, last, newest = found
        # A condition that hovers at its threshold has not passed until a whole window is clear of it.
        has_passed = last < len(self._steps) - width
        members = np.flatnonzero((self._places >= newest) & (self._places < newest + width))
        groups = [self._train[each] for each in members.tolist()]
        return _Spell(int(self._steps[first]), int(self._steps[last]), groups, newest, has_passed)

    def _report(self, spell: _Spell, code: str, message: str, advice: str, *only: Kind) -> None:
        alert = Alert(
            code=code, step=spell.first, message=message, advice=advice, replies=spell.replies(*only)
        )
        if spell.has_passed:
            alert.message += f" This ended after step {spell.last}."
        (self._health.notes if spell.has_passed else self._health.alerts).append(alert)

    @cached_property
    def _poor_reward(self) -> float:
        """Where success is not judged: what the worst reply usually earns in a group that differs."""
        return median([each.lowest for each in self._train if each.highest > each.lowest] or [math.inf])

    def _tie(self, group: GroupTotals) -> str | None:
        if not group.is_tied:
            return None
        if group.invalid == group.scored:
            return "invalid"
        if group.judged:
            return "right" if group.successes == group.judged else "equal" if group.successes else "wrong"
        return "high" if group.lowest > self._poor_reward + 1e-9 else "equal"

    def _tie_shares(self, groups: Groups) -> dict[str, float]:
        ties = Counter(filter(None, map(self._tie, groups)))
        return {kind: count / len(groups) for kind, count in ties.most_common()}

    @cached_property
    def _tie_kinds(self) -> list[str | None]:
        return list(map(self._tie, self._train))

    def _share_of_groups(self, marks: Sequence[bool], least: float) -> _Condition:
        share = self._ratio(np.array(marks, dtype=float), None)
        return lambda width: share(width) >= least

    @cached_property
    def _is_stuck(self) -> _Condition:
        return self._share_of_groups([kind in _TIE_ADVICE for kind in self._tie_kinds], _STUCK)

    def _ties(self) -> None:
        is_tied = self._share_of_groups([kind is not None for kind in self._tie_kinds], _TIED)
        stuck = self._spell(lambda width: is_tied(width) & self._is_stuck(width))
        if stuck is not None:
            worst = next(kind for kind in self._tie_shares(stuck.groups) if kind in _TIE_ADVICE)
            message = f"{self._describe_ties(stuck.groups)} A tied group teaches nothing."
            self._report(stuck, "tied_groups", message, _TIE_ADVICE[worst], "tied")
        if (stuck is None or stuck.has_passed) and (solved := self._spell(is_tied)) and not solved.has_passed:
            message = f"{self._describe_ties(solved.groups)} The training cases are largely solved."
            advice = "More steps will add little. Harder cases would."
            self._health.notes.append(
                Alert(
                    code="tied_groups",
                    step=solved.first,
                    message=message,
                    advice=advice,
                    replies=solved.replies("tied"),
                )
            )

    def _describe_ties(self, groups: Groups) -> str:
        shares, words = self._tie_shares(groups), {"equal": "at one reward", "high": "at a high reward"}
        kinds = ", ".join(f"{share:.0%} all {words.get(kind, kind)}" for kind, share in shares.items())
        return f"{sum(shares.values()):.0%} of groups are tied: {kinds}."

    def _cut_off(self) -> None:
        share = self._mean("completions/clipped_ratio")
        if spell := self._spell(lambda width: share(width) >= _CUT_OFF):
            message = f"{share(self._width)[spell.window]:.0%} of replies are cut off at their token limit."
            advice = (
                "Raise sampling.max_reply_tokens. If the replies ramble, ask for less or add a warm start."
            )
            self._report(spell, "cut_off", message, advice, "cut_off")

    def _invalid(self) -> None:
        share = self._ratio(self._column("invalid"), self._column("scored"))
        if spell := self._spell(lambda width: share(width) >= _INVALID):
            message = f"{share(self._width)[spell.window]:.0%} of episodes end in an invalid action."
            advice = f"Read why they are refused. {_TIE_ADVICE['invalid']}"
            self._report(spell, "invalid_actions", message, advice, "invalid")

    def _entropy(self) -> None:
        start = fmean(self._series["entropy"].values[:SHORTEST_WINDOW].tolist() or [math.nan])
        entropy, success = self._mean("entropy"), self._success

        def has_collapsed(width: int) -> NDArray[np.bool_]:
            is_low = entropy(width) < max(_NO_ENTROPY, _ENTROPY_LEFT * start)
            has_fallen = (entropy(width) < _ENTROPY_LEFT * start) & ~np.isnan(success(width))
            # Low from the start may only mean long, predictable replies.
            return is_low & np.where(has_fallen, success(width) < _SOLVED, self._is_stuck(width))

        if spell := self._spell(has_collapsed):
            message = (
                f"Entropy is {entropy(self._width)[spell.window]:.3g}, from {start:.3g} at the start: "
                "the policy has stopped exploring before it solved the task."
            )
            advice = (
                "Lower grpo.learning_rate, raise grpo.beta or sampling.temperature, or set trl.entropy_coef."
            )
            self._report(spell, "entropy_collapse", message, advice)

    @cached_property
    def _success(self) -> Callable[[int], NDArray[np.float64]]:
        return self._ratio(self._column("successes"), self._column("judged"))

    def _kl_spike(self) -> Iterator[Alert]:
        kl = self._series["kl"]
        for place in np.flatnonzero(kl.values >= min(size for size, _, _ in _KL_SPIKES)).tolist():
            step, value = int(kl.steps[place]), float(kl.values[place])
            usual = median(kl.values[max(0, place - 10) : place].tolist() or [0])
            if any(value >= max(size, times * usual) and place >= steps for size, times, steps in _KL_SPIKES):
                yield Alert(
                    code="kl_spike",
                    step=step,
                    message=f"KL jumps to {value:.3g} at step {step}, from about {usual:.2g} before.",
                    advice="If reward falls after it, start from an earlier checkpoint with a lower "
                    "grpo.learning_rate or grpo.max_grad_norm. One rare token can cause a lone spike.",
                    replies=GroupFilter(step=step),
                )
                return

    def _reward_without_success(self) -> Iterator[Alert]:
        if len(self._steps) < _TREND_STEPS:
            return
        is_judged = ~np.isnan(self._success(1))
        steps = self._steps[is_judged].tolist()
        if len(steps) < _TREND_STEPS:
            return
        size = max(_TREND_STEPS // 2, len(steps) // 4)
        rewards = self._ratio(self._column("total"), self._column("scored"))(1)[is_judged]
        ends = slice(size), slice(-size, None)
        (before, after), rates = (
            [estimates.mean([(value, 1) for value in values[end].tolist()]) for end in ends]
            for values in (rewards, self._success(1)[is_judged])
        )
        then, now = (each.value for each in rates)
        rise, gain = estimates.welch(before, after), estimates.welch(*rates)
        has_moved = abs(gain.value) > (_SMALL_GAIN if gain.p_value() < 0.05 else _LARGE_GAIN)
        is_well = gain.value > 0 if has_moved else now >= _SOLVED
        if rise.value > 1e-9 and rise.p_value() < 0.01 and not is_well:
            first = steps[size + int(np.argmax(rewards[size:] >= before.value + rise.value / 2))]
            yield Alert(
                code="reward_without_success",
                step=first,
                message=f"Reward rose from {before.value:.3g} to {after.value:.3g}, while success went from "
                f"{then:.0%} to {now:.0%}. The policy may be paid for something other than the goal.",
                advice="See which part of the reward rose, and read the failures that earn most. If it is "
                "the format alone, the task may be too hard; otherwise pay less for that part.",
                replies=GroupFilter(step=steps[-size], last_step=steps[-1], only=["failure"]),
            )

    def _never_succeeds(self) -> Iterator[Alert]:
        """From stored states one move is no success, so there the validation checks tell."""
        in_training = success_of(self._train) is not None
        scenarios = by_scenario(self._train if in_training else self._validation)
        tries, steps = _TRIES["train" if in_training else "validation"]
        failing = {
            name: groups
            for name, groups in scenarios.items()
            if success_of(groups) == 0
            and sum(each.judged for each in groups) >= tries
            and len(by_step(groups)) >= steps
        }
        if not failing:
            return
        names, more = list(failing)[:_NAMES_SHOWN], len(failing) - _NAMES_SHOWN
        total = sum(group.judged for groups in failing.values() for group in groups)
        yield Alert(
            code="scenario_never_succeeds",
            step=min(groups[0].step for groups in failing.values()),
            message=f"No success in {total:,} tries at {', '.join(names)}"
            + f" and {more} more" * (more > 0)
            + ".",
            advice="Check that it can be solved: evaluate an expert on it, or fork an episode and play it by "
            "hand. If it can, warm-start from an expert or add easier cases.",
            replies=GroupFilter(split="train" if in_training else "validation", scenario=names),
        )
