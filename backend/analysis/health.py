"""Health checks on a training run: signs that GRPO is not learning, or is learning the wrong thing."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.analysis import estimates
from rollboard.backend.analysis.group_totals import (
    Groups,
    GroupTotals,
    by_scenario,
    by_step,
    pooled_success_rate,
)
from rollboard.backend.analysis.windows import SHORTEST_WINDOW, WINDOW, StepSpan, Windows, drop_non_finite
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curves
from rollboard.backend.schemas.group_filter import EpisodeKind, GroupFilter
from rollboard.backend.schemas.runs import Alert

# For the kinds of tie that mean training is stuck. The others, `right` and `high`, mean the case is solved.
TIE_ADVICE = {
    "invalid": "Teach the format with a warm start (warm_start.source), or show an example in the prompt.",
    "wrong": "If training narrowed the policy, lower grpo.learning_rate or raise grpo.beta. If it never "
    "finds a right reply, raise grpo.group_size or sampling.temperature, or warm-start from an expert.",
    "equal": "Check that the reward tells good replies from bad ones. If the replies are all the same, "
    "raise sampling.temperature or grpo.group_size.",
}
_TIE_LABELS = {"equal": "at one reward", "high": "at a high reward"}

METRICS = ("kl", "entropy", "completions/clipped_ratio")
_TIED, _STUCK, _SOLVED = 0.8, 0.3, 0.7  # Shares of groups tied, of groups stuck, and of episodes solved.
_CUT_OFF, _INVALID = 0.25, 0.3  # Shares of replies cut off, and of episodes that end in an invalid action.
# Each rule: the least KL, the least multiple of the recent median, and the least number of earlier steps.
_KL_SPIKES = ((1.0, 10, 0), (0.5, 100, WINDOW))
_ENTROPY_LEFT, _NO_ENTROPY = 0.1, 0.005  # A share of the starting entropy, and an absolute floor.
_TREND_STEPS = 8
_SMALL_GAIN, _LARGE_GAIN = 0.02, 0.15  # In success rate: a small one counts only if it is significant.
_MIN_EVIDENCE = {"train": (32, WINDOW), "validation": (8, 3)}  # Episodes, and distinct steps.
_NAMES_SHOWN = 5


class _Ties:
    """Classifies tied groups, in which every episode earned the same, by why they tied."""

    def __init__(self, train: Groups) -> None:
        # Where success is not judged: what the worst reply usually earns in a group that differs.
        self._poor_reward = median(
            [each.lowest for each in train if each.highest > each.lowest] or [math.inf]
        )
        self.kinds = [self._classify(group) for group in train]

    def describe(self, groups: Groups) -> str:
        shares = self._shares(groups)
        kinds = ", ".join(f"{share:.0%} all {_TIE_LABELS.get(kind, kind)}" for kind, share in shares.items())
        return f"{sum(shares.values()):.0%} of groups are tied: {kinds}."

    def advice(self, groups: Groups) -> str:
        """Return the advice for the commonest way in which these groups are stuck."""
        return next(TIE_ADVICE[kind] for kind in self._shares(groups) if kind in TIE_ADVICE)

    def _shares(self, groups: Groups) -> dict[str, float]:
        ties = Counter(filter(None, map(self._classify, groups)))
        return {kind: count / len(groups) for kind, count in ties.most_common()}

    def _classify(self, group: GroupTotals) -> str | None:
        if not group.is_tied:
            return None
        if group.invalid == group.scored:
            return "invalid"
        if not group.judged:
            return "high" if group.lowest > self._poor_reward + 1e-9 else "equal"
        if group.successes == group.judged:
            return "right"
        return "equal" if group.successes else "wrong"


@dataclass
class Health:
    """A run's `alerts`, and its `notes`: conditions that have ended, or are not faults."""

    alerts: list[Alert] = field(default_factory=list)
    notes: list[Alert] = field(default_factory=list)
    has_signal: bool = False  # Whether the rewards differed within some training group.


def check_health(
    metrics: Curves, train: Groups, validation: Groups, is_finished: bool, explores: bool = False
) -> Health:
    """Run every health check on a training run, live or finished.

    The checks look for tied groups, cut-off replies, invalid actions, entropy collapse, a KL spike, reward
    that rises without success, no reward at all, and scenarios that never succeed. Each alert gives its first
    step, advice, and a filter that finds the episodes behind it.

    The first four are judged over a sliding window of steps, and become notes once they have ended. A live
    run needs a full window, while a finished one may be judged on fewer steps. `metrics` should hold those
    named in `METRICS`, and the groups are in step order. A run that `explores` does not depend on its
    entropy for that.
    """
    return _Checks(metrics, train, validation, is_finished).run(explores)


class _Checks:
    def __init__(self, metrics: Curves, train: Groups, validation: Groups, is_finished: bool) -> None:
        self._series = {name: drop_non_finite(metrics.get(name, EMPTY_CURVE)) for name in METRICS}
        self._train, self._validation = train, validation
        self._windows, self._ties = Windows(train, is_finished), _Ties(train)
        self._steps, self._width = self._windows.steps, self._windows.width
        self._success = self._windows.ratio("successes", "judged")
        self._stuck_share = self._windows.share([kind in TIE_ADVICE for kind in self._ties.kinds])
        self._health = Health(has_signal=any(each.scored > 1 and not each.is_tied for each in train))

    def run(self, explores: bool) -> Health:
        if len(self._steps) >= self._width:
            for check in (self._check_ties, self._check_cut_off, self._check_invalid):
                check()
            if not explores:
                self._check_entropy()
            self._health.alerts += self._check_no_reward(explores)
        for find in (self._check_kl_spike, self._check_reward_without_success, self._check_never_succeeds):
            self._health.alerts += find()
        return self._health

    def _report(self, span: StepSpan, code: str, message: str, advice: str, *only: EpisodeKind) -> None:
        alert = Alert(code=code, step=span.first, message=message, advice=advice, replies=span.replies(*only))
        if span.has_ended:
            alert.message += f" This ended after step {span.last}."
        (self._health.notes if span.has_ended else self._health.alerts).append(alert)

    def _is_stuck(self, width: int) -> NDArray[np.bool_]:
        return self._stuck_share(width) >= _STUCK

    def _check_ties(self) -> None:
        share = self._windows.share([kind is not None for kind in self._ties.kinds])
        if stuck := self._windows.latest_span(lambda width: (share(width) >= _TIED) & self._is_stuck(width)):
            message = f"{self._ties.describe(stuck.groups)} A tied group teaches nothing."
            self._report(stuck, "tied_groups", message, self._ties.advice(stuck.groups), "tied")
            if not stuck.has_ended:
                return
        solved = self._windows.latest_span(lambda width: share(width) >= _TIED)
        if solved and not solved.has_ended:
            self._health.notes.append(
                Alert(
                    code="tied_groups",
                    step=solved.first,
                    message=f"{self._ties.describe(solved.groups)} The training cases are largely solved.",
                    advice="More steps will add little. Harder cases would.",
                    replies=solved.replies("tied"),
                )
            )

    def _check_cut_off(self) -> None:
        share = self._windows.mean(self._series["completions/clipped_ratio"])
        if span := self._windows.latest_span(lambda width: share(width) >= _CUT_OFF):
            message = f"{share(self._width)[span.window]:.0%} of replies are cut off at their token limit."
            advice = (
                "Raise sampling.max_reply_tokens. If the replies ramble, ask for less or add a warm start."
            )
            self._report(span, "cut_off", message, advice, "cut_off")

    def _check_invalid(self) -> None:
        share = self._windows.ratio("invalid", "scored")
        if span := self._windows.latest_span(lambda width: share(width) >= _INVALID):
            message = f"{share(self._width)[span.window]:.0%} of episodes end in an invalid action."
            advice = f"Read why they are refused. {TIE_ADVICE['invalid']}"
            self._report(span, "invalid_actions", message, advice, "invalid")

    def _check_entropy(self) -> None:
        start = fmean(self._series["entropy"].values[:SHORTEST_WINDOW].tolist() or [math.nan])
        entropy, success = self._windows.mean(self._series["entropy"]), self._success

        def has_collapsed(width: int) -> NDArray[np.bool_]:
            is_low = entropy(width) < max(_NO_ENTROPY, _ENTROPY_LEFT * start)
            has_fallen = (entropy(width) < _ENTROPY_LEFT * start) & ~np.isnan(success(width))
            # Low from the start may only mean long, predictable replies.
            return is_low & np.where(has_fallen, success(width) < _SOLVED, self._is_stuck(width))

        if span := self._windows.latest_span(has_collapsed):
            message = (
                f"Entropy is {entropy(self._width)[span.window]:.3g}, from {start:.3g} at the start: "
                "the policy has stopped exploring before it solved the task."
            )
            advice = (
                "Lower grpo.learning_rate, raise grpo.beta or sampling.temperature, or set trl.entropy_coef."
            )
            self._report(span, "entropy_collapse", message, advice)

    def _check_no_reward(self, explores: bool) -> Iterator[Alert]:
        groups = [each for each in self._train if each.scored]
        if not groups or any(each.successes or each.invalid for each in groups):
            return
        if max(each.highest for each in groups) - min(each.lowest for each in groups) > 1e-8:
            return
        yield Alert(
            code="no_reward",
            step=groups[0].step,
            message=f"No reward has been found: all {sum(each.scored for each in groups):,} training "
            f"episodes earned {groups[0].lowest:.3g}, so there is nothing to learn from yet.",
            advice=("The run keeps trying new actions. " if explores else "Turn on rollouts.exploration. ")
            + "Check that the turn limit leaves room to reach a reward, or warm-start from solved episodes.",
            replies=GroupFilter(step=groups[-1].step),
        )

    def _check_kl_spike(self) -> Iterator[Alert]:
        kl = self._series["kl"]
        for index in np.flatnonzero(kl.values >= min(size for size, _, _ in _KL_SPIKES)).tolist():
            step, value = int(kl.steps[index]), float(kl.values[index])
            # A log may begin in the middle of a run, so its first value is judged by those after it.
            others = kl.values[max(0, index - 10) : index] if index else kl.values[1:11]
            usual = median(others.tolist() or [value])
            if any(value >= max(size, times * usual) and index >= steps for size, times, steps in _KL_SPIKES):
                yield Alert(
                    code="kl_spike",
                    step=step,
                    message=f"KL jumps to {value:.3g} at step {step}, from about {usual:.2g} before."
                    if index
                    else f"KL starts at {value:.3g} at step {step}, and is about {usual:.2g} after.",
                    advice="If reward falls after it, start from an earlier checkpoint with a lower "
                    "grpo.learning_rate or grpo.max_grad_norm. One rare token can cause a lone spike.",
                    replies=GroupFilter(step=step),
                )
                return

    def _check_reward_without_success(self) -> Iterator[Alert]:
        if len(self._steps) < _TREND_STEPS:
            return
        is_judged = ~np.isnan(self._success(1))
        steps = self._steps[is_judged].tolist()
        if len(steps) < _TREND_STEPS:
            return
        size = max(_TREND_STEPS // 2, len(steps) // 4)
        rewards = self._windows.ratio("total", "scored")(1)[is_judged]
        ends = slice(size), slice(-size, None)
        (before, after), rates = (
            [estimates.weighted_mean([(value, 1) for value in values[end].tolist()]) for end in ends]
            for values in (rewards, self._success(1)[is_judged])
        )
        then, now = (each.value for each in rates)
        rise, gain = estimates.welch_difference(before, after), estimates.welch_difference(*rates)
        has_moved = abs(gain.value) > (_SMALL_GAIN if gain.p_value() < 0.05 else _LARGE_GAIN)
        is_healthy = gain.value > 0 if has_moved else now >= _SOLVED
        if rise.value > 1e-9 and rise.p_value() < 0.01 and not is_healthy:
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

    def _check_never_succeeds(self) -> Iterator[Alert]:
        """Yield one alert for all scenarios that never succeed.

        In training from stored states a single move has no success, so validation episodes are used instead.
        """
        in_training = pooled_success_rate(self._train) is not None
        scenarios = by_scenario(self._train if in_training else self._validation)
        episodes, steps = _MIN_EVIDENCE["train" if in_training else "validation"]
        failing = {
            name: groups
            for name, groups in scenarios.items()
            if pooled_success_rate(groups) == 0
            and sum(each.judged for each in groups) >= episodes
            and len(by_step(groups)) >= steps
        }
        if not failing:
            return
        names, more = list(failing)[:_NAMES_SHOWN], len(failing) - _NAMES_SHOWN
        listed = ", ".join(names) + (f" and {more} more" if more > 0 else "")
        total = sum(group.judged for groups in failing.values() for group in groups)
        yield Alert(
            code="scenario_never_succeeds",
            step=min(groups[0].step for groups in failing.values()),
            message=f"No success in {total:,} tries at {listed}.",
            advice="Check that it can be solved: evaluate an expert on it, or fork an episode and play it by "
            "hand. If it can, warm-start from an expert or add easier cases.",
            replies=GroupFilter(split="train" if in_training else "validation", scenario=names),
        )
