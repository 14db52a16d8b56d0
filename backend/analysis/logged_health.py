"""Health checks on a run that other code trained. Its episodes may be unknown, so its metrics stand in."""

from collections.abc import Iterator

from numpy.lib.stride_tricks import sliding_window_view

from rollboard.backend.analysis import health
from rollboard.backend.analysis.group_totals import Groups
from rollboard.backend.analysis.windows import (
    SHORTEST_WINDOW,
    WINDOW,
    drop_non_finite,
    find_latest_span,
    window_width,
)
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curve, Curves
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.runs import Alert

_KL_PENALTY = "objective/non_score_reward"  # Only TRL's trainers that sum KL over a reply log it.
METRICS = ("frac_reward_zero_std", "reward_std", _KL_PENALTY)
# Runs with long reasoning cut off a quarter of their replies and learn well.
_TIED, _CUT_OFF = 0.8, 0.5
_ENTROPY_LEFT = 0.1
_ADVICE = {
    "tied_groups": "Check that the reward tells good replies from bad ones. If the replies are all the same, "
    "raise temperature or num_generations. If they are all right, the task is solved.",
    "cut_off": "Raise max_completion_length. If the replies ramble, ask for less.",
    "entropy_collapse": "Unless the task is solved, lower learning_rate, or raise beta or temperature.",
    "kl_spike": "If reward falls after it, go back to an earlier checkpoint with a lower learning_rate or "
    "max_grad_norm. One rare token can cause a lone spike.",
    "non_finite": "Go back to an earlier checkpoint with a lower learning_rate, or train in bf16 or float32.",
}


def check_logged_health(metrics: Curves, train: Groups, is_finished: bool) -> health.Health:
    """Check an imported, attached or script run.

    If its episodes say which succeeded, the full checks of `health` apply. Otherwise only metrics are used.
    """
    if _KL_PENALTY in metrics and "kl" in metrics:  # Such a sum climbs from 0 past 1 in any healthy run.
        metrics = {**metrics, "kl": Curve(metrics["kl"].steps[WINDOW:], metrics["kl"].values[WINDOW:])}
    if any(group.judged for group in train):
        return health.check_health(metrics, train, [], is_finished)
    found = health.check_health(metrics, [], [], is_finished)
    series = {name: drop_non_finite(metrics.get(name, EMPTY_CURVE)) for name in (*METRICS, *health.METRICS)}
    for alert, has_ended in _check_metrics(series, is_finished):
        (found.notes if has_ended else found.alerts).append(alert)
    return found


def with_trl_advice(alert: Alert, has_replies: bool) -> Alert:
    """Return the alert with advice that names TRL's settings, where the usual advice names Rollboard's.

    Its episode filter is dropped if the run has no episodes to show.
    """
    changes = {
        "advice": _ADVICE.get(alert.code, alert.advice),
        "replies": alert.replies if has_replies else None,
    }
    return alert.model_copy(update=changes)


def _check_metrics(series: Curves, is_finished: bool) -> Iterator[tuple[Alert, bool]]:
    """Yield each alert that the metrics give, with whether its condition has ended."""
    tied, entropy = series["frac_reward_zero_std"], series["entropy"]
    if not len(tied.steps):  # Old logs have only the mean spread within groups, which is 0 if all tie.
        tied = Curve(series["reward_std"].steps, (series["reward_std"].values == 0).astype(float))
    start = float(entropy.values[:SHORTEST_WINDOW].mean()) if len(entropy.steps) else 0.0
    checks = {
        "tied_groups": (tied, _TIED, "{:.0%} of groups are tied. A tied group teaches nothing."),
        "cut_off": (
            series["completions/clipped_ratio"],
            _CUT_OFF,
            "{:.0%} of replies are cut off at their token limit.",
        ),
        "entropy_collapse": (
            Curve(entropy.steps, 1 - entropy.values / start) if start > 0 else EMPTY_CURVE,
            1 - _ENTROPY_LEFT,
            "Entropy has fallen by {:.0%} since the start: the policy has stopped exploring.",
        ),
    }
    for code, ((steps, values), threshold, message) in checks.items():
        width = window_width(len(steps), is_finished)
        if len(steps) < width:
            continue
        means = sliding_window_view(values, width).mean(axis=1)
        if (span := find_latest_span(means >= threshold, values >= threshold, width)) is not None:
            first, last, window = span
            has_ended = last < len(steps) - width
            ending = f" This ended after step {steps[last]}." if has_ended else ""
            replies = GroupFilter(
                step=steps[first], last_step=steps[last], only=["tied"] if code == "tied_groups" else []
            )
            text = message.format(means[window]) + ending
            yield Alert(code=code, step=steps[first], message=text, replies=replies), has_ended
