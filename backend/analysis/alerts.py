"""Alerts that a run's numbers should not be taken at face value. Trends over steps are in `health`."""

import numpy as np

from rollboard.backend.analysis.group_totals import Groups
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.schemas.curves import Curves
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.formatting import overlap_warning
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.runs import Alert, StoredEpisode


def non_finite_alerts(metrics: Curves) -> list[Alert]:
    """Return an alert for the earliest NaN or infinity in any of these metrics, if there is one."""
    broken = [
        (int(step), name)
        for name, (steps, values) in metrics.items()
        for step in steps[~np.isfinite(values)][:1]
    ]
    if not broken:
        return []
    step, name = min(broken)
    return [
        Alert(
            code="non_finite",
            step=step,
            message=f"{name} is not a finite number at step {step}.",
            advice="Start from an earlier checkpoint with a lower learning rate, or a wider compute.dtype.",
            replies=None if name.startswith("warm_start/") else GroupFilter(step=step),
        )
    ]


def unscored_alert(count: int, first: StoredEpisode) -> Alert:
    """Return the alert for a run with `count` unscored episodes, quoting the first one's error."""
    message = (
        f"Unscored episodes: {count}. They are left out of every mean and gradient. "
        f"The first one's cause: {first.episode.error}"
    )
    replies = None
    if first.split in ("train", "validation", "held_out"):
        replies = GroupFilter.model_validate({"split": first.split, "only": ["unscored"]})
    return Alert(code="unscored", step=first.step, message=message, replies=replies)


def provenance_alerts(facts: JsonObject) -> list[Alert]:
    """Return alerts for the problems that a run's provenance records."""
    messages = {}
    if facts.get("damaged_events"):
        messages["damaged_events"] = (
            "Part of this run's event file is damaged, so some of its metrics or episodes are missing."
        )
    if count := facts.get("overlapping_cases"):
        messages["overlap"] = overlap_warning(int(str(count)))
    if names := facts.get("unlike_training"):
        messages["unlike_training"] = (
            f"A checkpoint is evaluated with other settings than it was trained with: {names}."
        )
    if facts.get("weights_changed") is False:
        messages["weights_unchanged"] = (
            "GRPO left the weights as they were. Either every group tied, or no episode was scored."
        )
    return [Alert(code=code, step=0, message=message) for code, message in messages.items()]


def all_tied_alerts(train: Groups) -> list[Alert]:
    """Return an alert if every training group tied, so that no reward gave a gradient.

    The weights cannot show this: AdamW takes full steps on the rounding errors of a KL that should be 0.
    """
    if not train or not all(group.is_tied or group.scored < 2 for group in train):
        return []
    message = "Every group tied, so the rewards taught nothing. Any change in the weights is drift."
    return [Alert(code="weights_unchanged", step=0, message=message)]


def preflight_alerts(preflight: Preflight, has_signal: bool) -> list[Alert]:
    """Return a preflight's `eval_only` and `warning` findings as alerts.

    `has_signal` says that training has seen rewards differ, which disproves `constant_reward`.
    """
    worrying = [each for each in preflight.findings if each.severity in ("eval_only", "warning")]
    worrying = [each for each in worrying if not (has_signal and each.code == "constant_reward")]
    return [Alert(code=each.code, step=0, message=each.message) for each in worrying]
