"""Runs that a trainer outside Rollboard reports: from this data folder's outbox, or by HTTP."""

import time
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.integrations.attach.outbox import Outbox
from rollboard.backend.schemas.events import Delivery, Envelope, Reported
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import apply_event
from rollboard.storage import runs
from rollboard.storage.database import Database, Row

SILENCE_SECONDS = 90.0
_LOOK_SECONDS = 5.0
_KEY = "attached:"
_GONE = "Its trainer ended without a result: it was killed, or its machine restarted."
_SILENT = (
    "Nothing has come from its trainer for a while. If that is still running, this run goes on when the two "
    "can reach each other again."
)


class Attachments:
    def __init__(self, home: Home, database: Database) -> None:
        self._home, self._database = home, database
        self._heard: dict[str, float] = {}
        self._started = self._looked = time.monotonic()

    def local(self) -> Iterator[Outbox]:
        return Outbox.bound_for(self._home.outbox, None)

    def collect(self, outbox: Outbox) -> None:
        self._heard[_KEY + outbox.path.name] = time.monotonic()
        outbox.deliver(self._carry)

    def receive(self, delivery: Delivery) -> int:
        """Returns the number of events that are stored."""
        if delivery.spec.source != "attached":
            raise BadInput("spec: its source must be attached.")
        key = _KEY + delivery.key
        self._heard[key] = time.monotonic()
        with self._database.writing() as connection:
            if (run := runs.by_request_key(connection, key)) is None:
                if delivery.first > 1 or not delivery.events:
                    return 0
                run = _add(connection, delivery, key)
            return _store(connection, run, delivery)

    def notice_silence(self) -> None:
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return
        self._looked = now
        with self._database.reading() as connection:
            going = runs.attached_and_running(connection)
        for run in going:
            if now > self._heard.get(run["request_key"], self._started) + SILENCE_SECONDS:
                with self._database.writing() as connection:
                    _lose(connection, run, _SILENT)

    def _carry(self, delivery: dict[str, Any]) -> int:
        try:
            return self.receive(Delivery(**delivery))
        except ValidationError:
            raise BadInput(f"{self._home.outbox / delivery['key']} is damaged. Remove it.") from None


def _add(connection: Connection, delivery: Delivery, key: str) -> Row:
    began = first.time if (first := Reported.read(delivery.events[0])) else time.time()
    values: Row = {
        "status": "running",
        "sources": {},
        "request_key": key,
        "created_at": began,
        "started_at": began,
    }
    run_id, number = add_run(connection, delivery.spec, None, **values)
    runs.begin_attempt(connection, number, 1)
    return runs.by_id(connection, run_id) or {}


def _store(connection: Connection, run: Row, delivery: Delivery) -> int:
    number = run["number"]
    stored: int = runs.attempt(connection, number, 1)["last_event"]
    if delivery.first > stored + 1:
        return stored
    if run["error"] == _SILENT:
        runs.change(connection, number, when=["lost"], status="running", error=None, finished_at=None)
    if new := delivery.events[stored + 1 - delivery.first :]:
        for reported in map(Reported.read, new):
            if reported is None:
                runs.add_provenance(connection, number, {"damaged_events": True})
            else:
                apply_event(
                    connection,
                    number,
                    Envelope(number=0, attempt=1, time=reported.time, event=reported.event),
                )
        summaries.refresh(connection, number)
        runs.mark_stored(connection, number, 1, stored + len(new), 0)
    if delivery.is_over:
        _lose(connection, run, _GONE)
    return stored + len(new)


def _lose(connection: Connection, run: Row, cause: str) -> None:
    runs.change(
        connection, run["number"], when=["running"], status="lost", error=cause, finished_at=time.time()
    )
