"""A run's alerts and notes, worked out from what it has stored."""

import threading
from bisect import bisect_left
from collections import OrderedDict
from dataclasses import dataclass

from sqlalchemy import Connection

from rollboard.backend.analysis import health, logged_health
from rollboard.backend.analysis.alerts import (
    non_finite_alerts,
    provenance_alerts,
    unscored_alert,
    untaught_alerts,
)
from rollboard.backend.analysis.history import GroupTotals
from rollboard.backend.schemas.runs import UNFINISHED, Alert, StoredEpisode
from rollboard.backend.server.queries.metrics import read_curves
from rollboard.storage import episodes, groups, runs
from rollboard.storage.database import Row

_RUNS_KEPT = 64


@dataclass(frozen=True)
class _Known:
    version: tuple[int, int, str]  # The attempt, its last event and the status.
    train: list[GroupTotals]
    health: health.Health


class Warnings:
    """Open pages ask after every step, so results are kept, and only the newest steps' groups are read."""

    def __init__(self) -> None:
        self._known: OrderedDict[int, _Known] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, connection: Connection, run: Row) -> health.Health:
        number, attempt = run["number"], run["attempt"]
        last_event = runs.attempt(connection, number, attempt)["last_event"] if attempt else 0
        version = (attempt, last_event, run["status"])
        known = self._known.get(number)
        if known is None or known.version != version:
            # Another request's snapshot may be newer than this one's.
            train = known.train if known and known.version[0] == attempt and known.version <= version else []
            newest = train[-1].step if train else 0  # More of its episodes may have come.
            train = train[: bisect_left(train, newest, key=lambda group: group.step)]
            train += group_totals(connection, number, "train", newest)
            known = _Known(version, train, _check(connection, run, train))
        with self._lock:
            self._known[number] = known
            self._known.move_to_end(number)
            if len(self._known) > _RUNS_KEPT:
                self._known.popitem(last=False)
        return known.health


def group_totals(connection: Connection, run: int, split: str, first_step: int = 0) -> list[GroupTotals]:
    return list(map(GroupTotals._make, groups.totals(connection, run, split, first_step)))


def _must_be_finite(run: Row) -> list[str]:
    names = ["loss", "kl", "entropy", "warm_start/loss"]
    # In fp16 the scaler finds its scale by letting gradients overflow.
    if run["provenance"].get("dtype") != "fp16" and not run["spec"].get("settings", {}).get("fp16"):
        names.append("grad_norm")
    if run["source"] != "rollboard":
        names.append("reward")
    return names


def _check(connection: Connection, run: Row, train: list[GroupTotals]) -> health.Health:
    number = run["number"]
    finite = _must_be_finite(run)
    curves = read_curves(connection, run, {*finite, *health.METRICS, *logged_health.METRICS}).curves
    alerts = non_finite_alerts({name: series for name, series in curves.items() if name in finite})
    if unscored := episodes.first_unscored(connection, number):
        alerts.append(unscored_alert(unscored[0], StoredEpisode(**unscored[1])))
    alerts += provenance_alerts(run["provenance"])
    is_finished = run["status"] not in UNFINISHED
    if run["source"] == "rollboard":
        found = health.check_health(
            curves, train, group_totals(connection, number, "validation"), is_finished
        )
        # With a discount, equal totals may still rank calls.
        discount = run["spec"].get("rollouts", {}).get("turn_discount")
        if run["provenance"].get("weights_changed") and discount is None:
            alerts += untaught_alerts(train)
        return health.Health(alerts + found.alerts, found.notes)
    found = logged_health.check_logged_health(curves, train, is_finished)
    alerts, notes = (
        [logged_health.in_trainers_words(alert, bool(train or unscored)) for alert in each]
        for each in (alerts + found.alerts, found.notes)
    )
    read = [Alert(code="import", step=0, message=each) for each in run["provenance"].get("import_notes", ())]
    return health.Health(alerts, read + notes)
