"""Health checks on a training run. Each names its first step, the replies behind it and what to try."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

from rollboard.backend.evaluation import estimates
from rollboard.backend.evaluation.history import GroupTotals, by_scenario, by_step, point, success_of
from rollboard.backend.group_filter import GroupFilter, Kind
from rollboard.backend.records import Alert, Metrics

METRICS = ("kl", "entropy", "completions/clipped_ratio")
WINDOW = 5  # Steps. One step's few groups say little.
_SHORTEST_WINDOW = 3  # For a run that has ended sooner.
_TIED, _STUCK, _SOLVED = 0.8, 0.3, 0.7
_CUT_OFF, _INVALID = 0.25, 0.3
_KL_SPIKES = ((1.0, 10, 0), (0.5, 100, WINDOW))  # Its size, times the usual, and steps that went before.
_ENTROPY_LEFT, _NO_ENTROPY = 0.1, 0.005
_TREND_STEPS = 8
_SMALL_GAIN, _LARGE_GAIN = 0.02, 0.15  # In success: one counts if it is significant, the other in any case.
_TRIES = {"train": (32, WINDOW), "validation": (8, 3)}  # Episodes, and steps that they come from.
_NAMES_SHOWN = 5

Groups = Sequence[GroupTotals]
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
    steps: Sequence[int]
    has_passed: bool

    def replies(self, *only: Kind) -> GroupFilter:
        return GroupFilter(step=self.first, last_step=self.last, only=list(only))


def check_health(metrics: Metrics, train: Groups, validation: Groups, is_finished: bool) -> Health:
    return _Checks(metrics, train, validation, is_finished).run()


class _Checks:
    def __init__(self, metrics: Metrics, train: Groups, validation: Groups, is_finished: bool) -> None:
        self._series = {
            name: {s: v for s, v in metrics.get(name, []) if math.isfinite(v)} for name in METRICS
        }
        self._train, self._validation, self._steps = train, validation, by_step(train)
        width = max(_SHORTEST_WINDOW, min(WINDOW, len(self._steps))) if is_finished else WINDOW
        order = list(self._steps)
        self._windows = [order[start : start + width] for start in range(len(order) - width + 1)]
        self._health = Health()

    def run(self) -> Health:
        for check in (self._ties, self._cut_off, self._invalid, self._entropy):
            check()
        self._health.alerts += [*self._kl_spike(), *self._reward_without_success(), *self._never_succeeds()]
        return self._health

    def _groups(self, steps: Sequence[int]) -> Groups:
        return [group for step in steps for group in self._steps[step]]

    def _mean(self, name: str, steps: Sequence[int]) -> float:
        """NaN, which meets no condition, if it was not measured."""
        return fmean([self._series[name][step] for step in steps if step in self._series[name]] or [math.nan])

    def _spell(self, holds: Callable[[Sequence[int]], bool]) -> _Spell | None:
        """The newest. Within its first window, it starts at the first step that meets the condition alone."""
        found: list[list[int]] = []
        for window in reversed(self._windows):
            if holds(window):
                found.append(window)
            elif found and window[-1] < found[-1][0]:
                break
        if not found:
            return None
        first = next((step for step in found[-1] if holds([step])), found[-1][0])
        last = next((step for step in reversed(found[0]) if holds([step])), found[0][-1])
        # A condition that hovers at its threshold has not passed until a whole window is clear of it.
        has_passed = last < self._windows[-1][0]
        return _Spell(first, last, self._groups(found[0]), found[0], has_passed)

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

    def _is_stuck(self, groups: Groups) -> bool:
        shares = self._tie_shares(groups)
        return sum(shares.get(kind, 0) for kind in _TIE_ADVICE) >= _STUCK

    def _ties(self) -> None:
        def is_tied(steps: Sequence[int]) -> bool:
            return fmean(group.is_tied for group in self._groups(steps)) >= _TIED

        stuck = self._spell(lambda steps: is_tied(steps) and self._is_stuck(self._groups(steps)))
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
        name = "completions/clipped_ratio"
        if spell := self._spell(lambda steps: self._mean(name, steps) >= _CUT_OFF):
            message = f"{self._mean(name, spell.steps):.0%} of replies are cut off at their token limit."
            advice = (
                "Raise sampling.max_reply_tokens. If the replies ramble, ask for less or add a warm start."
            )
            self._report(spell, "cut_off", message, advice, "cut_off")

    def _invalid(self) -> None:
        def share(groups: Groups) -> float:
            return sum(group.invalid for group in groups) / sum(group.scored for group in groups)

        if spell := self._spell(lambda steps: share(self._groups(steps)) >= _INVALID):
            message = f"{share(spell.groups):.0%} of episodes end in an invalid action."
            advice = f"Read why they are refused. {_TIE_ADVICE['invalid']}"
            self._report(spell, "invalid_actions", message, advice, "invalid")

    def _entropy(self) -> None:
        start = fmean(list(self._series["entropy"].values())[:_SHORTEST_WINDOW] or [math.nan])

        def has_collapsed(steps: Sequence[int]) -> bool:
            if not self._mean("entropy", steps) < max(_NO_ENTROPY, _ENTROPY_LEFT * start):
                return False
            success = success_of(groups := self._groups(steps))
            if success is None or not self._mean("entropy", steps) < _ENTROPY_LEFT * start:
                return self._is_stuck(groups)  # Low from the start may only mean long, predictable replies.
            return success < _SOLVED

        if spell := self._spell(has_collapsed):
            message = (
                f"Entropy is {self._mean('entropy', spell.steps):.3g}, from {start:.3g} at the start: "
                "the policy has stopped exploring before it solved the task."
            )
            advice = (
                "Lower grpo.learning_rate, raise grpo.beta or sampling.temperature, or set trl.entropy_coef."
            )
            self._report(spell, "entropy_collapse", message, advice)

    def _kl_spike(self) -> Iterator[Alert]:
        values = list(self._series["kl"].values())
        for place, (step, value) in enumerate(self._series["kl"].items()):
            usual = median(values[max(0, place - 10) : place] or [0])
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
        steps = [step for step, groups in self._steps.items() if success_of(groups) is not None]
        if len(steps) < _TREND_STEPS:
            return
        size = max(_TREND_STEPS // 2, len(steps) // 4)
        rewards = {step: point(self._steps[step]).reward for step in steps}
        ends = steps[:size], steps[-size:]
        before, after = (estimates.mean([(rewards[step], 1) for step in end]) for end in ends)
        rates = [estimates.mean([(success_of(self._steps[step]) or 0.0, 1) for step in end]) for end in ends]
        then, now = (each.value for each in rates)
        rise, gain = estimates.welch(before, after), estimates.welch(*rates)
        has_moved = abs(gain.value) > (_SMALL_GAIN if gain.p_value() < 0.05 else _LARGE_GAIN)
        is_well = gain.value > 0 if has_moved else now >= _SOLVED
        if rise.value > 1e-9 and rise.p_value() < 0.01 and not is_well:
            first = next(step for step in steps[size:] if rewards[step] >= before.value + rise.value / 2)
            yield Alert(
                code="reward_without_success",
                step=first,
                message=f"Reward rose from {before.value:.3g} to {after.value:.3g}, while success went from "
                f"{then:.0%} to {now:.0%}. The policy may be paid for something other than the goal.",
                advice="See which part of the reward rose, and read the failures that earn most. If it is "
                "the format alone, the task may be too hard; otherwise pay less for that part.",
                replies=GroupFilter(step=ends[1][0], last_step=ends[1][-1], only=["failure"]),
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
