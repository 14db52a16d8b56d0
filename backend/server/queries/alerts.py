"""A run's alerts and notes, computed from its stored metrics and episodes."""

import threading
from bisect import bisect_left
from collections import OrderedDict
from dataclasses import dataclass

from sqlalchemy import Connection

from rollboard.backend.analysis import health, logged_health
from rollboard.backend.analysis.alerts import (
    all_tied_alerts,
    non_finite_alerts,
    provenance_alerts,
    unscored_alert,
)
from rollboard.backend.analysis.group_totals import GroupTotals
from rollboard.backend.schemas.runs import UNFINISHED, Alert
from rollboard.backend.server.queries.episodes import brief_episode
from rollboard.backend.server.queries.metrics import read_curves
from rollboard.storage import episodes, groups, runs
from rollboard.storage.database import Row

_MAX_CACHED_RUNS = 64


@dataclass(frozen=True)
class _CacheEntry:
    version: tuple[int, int, str]  # The attempt, its last event and the status.
    train: list[GroupTotals]
    health: health.Health


class HealthCache:
    """Caches the health of the runs that were asked for most recently.

    Open pages ask after every step, so an update reads only the newest steps' groups.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[int, _CacheEntry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, connection: Connection, run: Row) -> health.Health:
        """Return a run's alerts and notes, computed again if it has new events or a new status."""
        number, attempt = run["number"], run["attempt"]
        last_event = runs.attempt(connection, number, attempt)["last_event"] if attempt else 0
        version = (attempt, last_event, run["status"])
        entry = self._entries.get(number)
        if entry is None or entry.version != version:
            # Another request's snapshot may be newer than this one's.
            train = entry.train if entry and entry.version[0] == attempt and entry.version <= version else []
            newest = train[-1].step if train else 0  # Read this step again: it may have grown.
            train = train[: bisect_left(train, newest, key=lambda group: group.step)]
            train += group_totals(connection, number, "train", newest)
            entry = _CacheEntry(version, train, _compute_health(connection, run, train))
        with self._lock:
            self._entries[number] = entry
            self._entries.move_to_end(number)
            if len(self._entries) > _MAX_CACHED_RUNS:
                self._entries.popitem(last=False)
        return entry.health


def group_totals(connection: Connection, run: int, split: str, first_step: int = 0) -> list[GroupTotals]:
    """Return the totals of each group in a split, from `first_step` on, in the order played."""
    return list(map(GroupTotals._make, groups.totals(connection, run, split, first_step)))


def _finite_metric_names(run: Row) -> list[str]:
    names = ["loss", "kl", "entropy", "warm_start/loss"]
    # In fp16 the scaler finds its scale by letting gradients overflow.
    if run["provenance"].get("dtype") != "fp16" and not run["spec"].get("settings", {}).get("fp16"):
        names.append("grad_norm")
    if run["source"] != "rollboard":
        names.append("reward")
    return names


def _compute_health(connection: Connection, run: Row, train: list[GroupTotals]) -> health.Health:
    number = run["number"]
    finite = _finite_metric_names(run)
    curves = read_curves(connection, run, {*finite, *health.METRICS, *logged_health.METRICS}).curves
    alerts = non_finite_alerts({name: series for name, series in curves.items() if name in finite})
    if unscored := episodes.first_unscored(connection, number):
        alerts.append(unscored_alert(unscored[0], brief_episode(unscored[1])))
    alerts += provenance_alerts(run["provenance"])
    is_finished = run["status"] not in UNFINISHED
    if run["source"] == "rollboard":
        rollouts, validation = run["spec"].get("rollouts", {}), group_totals(connection, number, "validation")
        found = health.check_health(curves, train, validation, is_finished, bool(rollouts.get("exploration")))
        # Where turns have advantages of their own, episodes with equal totals may still teach something.
        credits_turns = rollouts.get("turn_discount") is not None or rollouts.get("credit") == "state"
        if run["provenance"].get("weights_changed") and not credits_turns:
            alerts += all_tied_alerts(train)
        return health.Health(alerts + found.alerts, found.notes, found.has_signal)
    found = logged_health.check_logged_health(curves, train, is_finished)
    alerts, notes = (
        [logged_health.with_trl_advice(alert, bool(train or unscored)) for alert in each]
        for each in (alerts + found.alerts, found.notes)
    )
    imported = [
        Alert(code="import", step=0, message=each) for each in run["provenance"].get("import_notes", ())
    ]
    return health.Health(alerts, imported + notes)
