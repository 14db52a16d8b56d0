"""Attached runs: those that a trainer outside Rollboard reports, through an outbox folder or by HTTP."""

import time
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.integrations.attach.outbox import Outbox
from rollboard.backend.schemas.events import Delivery, Envelope, ExternalEvent
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.ingest import apply_event
from rollboard.storage import runs
from rollboard.storage.database import Database, Row

SILENCE_SECONDS = 90.0
_LOOK_SECONDS = 5.0
_KEY_PREFIX = "attached:"
_GONE_ERROR = "Its trainer ended without a result: it was killed, or its machine restarted."
_SILENT_ERROR = (
    "Nothing has come from its trainer for a while. If that is still running, this run goes on when the two "
    "can reach each other again."
)


class Attachments:
    """Stores attached runs' events, and notices when their trainers go silent.

    An attached run has no job and no place in the queue. Its first delivery creates it.
    """

    def __init__(self, home: Home, database: Database) -> None:
        self._home, self._database = home, database
        self._last_contact: dict[str, float] = {}
        self._started = self._last_check = time.monotonic()

    def local(self) -> Iterator[Outbox]:
        """Yield the outboxes of trainers that report to this data folder."""
        return Outbox.find_for_runner(self._home.outbox, None)

    def collect(self, outbox: Outbox) -> None:
        """Store the events that wait in an outbox."""
        self._last_contact[_KEY_PREFIX + outbox.path.name] = time.monotonic()
        outbox.deliver(self._receive_local)

    def receive(self, delivery: Delivery) -> int:
        """Store a delivery's new events, and return how many of the run's events are now stored.

        The sender goes on from that count. Repeats are skipped, and a delivery that would leave a gap is
        ignored.
        """
        if delivery.spec.source != "attached":
            raise BadInput("spec: its source must be attached.")
        key = _KEY_PREFIX + delivery.key
        self._last_contact[key] = time.monotonic()
        with self._database.writing() as connection:
            if (run := runs.by_request_key(connection, key)) is None:
                if delivery.first > 1 or not delivery.events:
                    return 0
                run = _add_attached_run(connection, delivery, key)
            return _store_delivery(connection, run, delivery)

    def mark_silent_runs_lost(self) -> None:
        """Mark runs as lost after `SILENCE_SECONDS` without contact. A later delivery revives them."""
        if (now := time.monotonic()) < self._last_check + _LOOK_SECONDS:
            return
        self._last_check = now
        with self._database.reading() as connection:
            running = runs.attached_and_running(connection)
        for run in running:
            if now > self._last_contact.get(run["request_key"], self._started) + SILENCE_SECONDS:
                with self._database.writing() as connection:
                    _mark_lost(connection, run, _SILENT_ERROR)

    def _receive_local(self, delivery: dict[str, Any]) -> int:
        try:
            return self.receive(Delivery(**delivery))
        except ValidationError:
            raise BadInput(f"{self._home.outbox / delivery['key']} is damaged. Remove it.") from None


def _add_attached_run(connection: Connection, delivery: Delivery, key: str) -> Row:
    began = first.time if (first := ExternalEvent.read(delivery.events[0])) else time.time()
    times: Row = {"created_at": began, "started_at": began}
    run_id, number = add_run(
        connection, delivery.spec, None, status="running", sources={}, request_key=key, **times
    )
    runs.begin_attempt(connection, number, 1)
    return runs.by_id(connection, run_id) or {}


def _store_delivery(connection: Connection, run: Row, delivery: Delivery) -> int:
    number = run["number"]
    stored: int = runs.attempt(connection, number, 1)["last_event"]
    if delivery.first > stored + 1:
        return stored
    if run["error"] == _SILENT_ERROR:
        runs.change(connection, number, when=["lost"], status="running", error=None, finished_at=None)
    if new := delivery.events[stored + 1 - delivery.first :]:
        for reported in map(ExternalEvent.read, new):
            if reported is None:
                runs.add_provenance(connection, number, {"damaged_events": True})
            else:
                envelope = Envelope(number=0, attempt=1, time=reported.time, event=reported.event)
                apply_event(connection, number, envelope)
        summaries.refresh(connection, number)
        runs.mark_stored(connection, number, 1, stored + len(new), 0)
    if delivery.is_over:
        _mark_lost(connection, run, _GONE_ERROR)
    return stored + len(new)


def _mark_lost(connection: Connection, run: Row, cause: str) -> None:
    runs.change(
        connection, run["number"], when=["running"], status="lost", error=cause, finished_at=time.time()
    )
