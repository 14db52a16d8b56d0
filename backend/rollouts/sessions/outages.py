"""Telling a lasting outage from one bad episode, and waiting it out."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from rollboard.backend.schemas.endpoints import Outage
from rollboard.backend.schemas.formatting import duration

_FIRST_PROBE_SECONDS = 0.5
_LONGEST_PROBE_SECONDS = 5.0

Probe = Callable[[], bool]


class ServerGone(Exception):
    """An outage was given up on, because it outlasted its limit or the run was stopped."""


class OutageWatch:
    """Pauses a run's episodes while their server is down.

    An episode whose requests keep failing calls `wait_out`. One thread probes the server, and every other
    that has failed waits behind it. If the server is not back within `limit_seconds`, or `stop_requested` is
    set, the outage is `abandoned`: episodes then fail at once and `require_server` raises, until a later
    probe succeeds. A limit of 0 never waits.

    `report` is called at each change of an outage's state. The job keeps `step` current, for those reports
    and for batch graders.
    """

    def __init__(self, limit_seconds: float = 0, report: Callable[[Outage], None] = lambda _: None) -> None:
        self._limit_seconds, self._report = limit_seconds, report
        self._lock = threading.Lock()
        self._count, self._is_relaying = 0, False
        self._recovered_at = self._probed_at = 0.0
        self.step = 0
        self.stop_requested = threading.Event()
        self.abandoned: Outage | None = None

    def wait_out(self, cause: str, failing_since: float, server_works: Probe) -> bool:
        """Wait for the server if it is down. Return True only if it was down and is back.

        `failing_since` is in seconds since the epoch.
        """
        with self._lock:
            if self._recovered_at > failing_since:
                return True
            if not self._limit_seconds or self.abandoned or server_works():
                return False
            self._count += 1
            outage = Outage(
                number=self._count,
                step=self.step,
                cause=cause,
                state="waiting",
                started_at=datetime.fromtimestamp(failing_since, UTC),
                waits_until=datetime.now(UTC) + timedelta(seconds=self._limit_seconds),
            )
            self._report(outage)
            is_back = self._wait(server_works)
            self._report_end(outage, is_back)
            return is_back

    def relay(self, outage: Outage) -> None:
        """Report, as this run's, a change in an outage that one of its samplers met.

        Several may have met the same one, which is reported once.
        """
        is_known = outage.started_at.timestamp() < self._recovered_at
        if is_known and outage.state != "abandoned" and not self.abandoned:
            return
        self._count += outage.state == "waiting" and not self._is_relaying
        self._is_relaying = outage.state == "waiting"
        own = outage.model_copy(update={"number": self._count})
        if own.ended_at is not None:
            self.abandoned = own if own.state == "abandoned" else None
            self._recovered_at = self._recovered_at if self.abandoned else own.ended_at.timestamp()
        self._report(own)

    def require_server(self) -> None:
        """Raise `ServerGone` if an outage was abandoned and the server has not come back since."""
        if self.abandoned is not None:
            raise ServerGone(
                f"The server did not come back within {duration(self._limit_seconds)}. {self.abandoned.cause}"
            )

    def is_still_down(self, server_works: Probe) -> bool:
        """Return whether an abandoned outage goes on, probing the server now and then to find out."""
        if self.abandoned is None:
            return False
        with self._lock:
            is_due = time.monotonic() > self._probed_at + _LONGEST_PROBE_SECONDS
            if self.abandoned and is_due and not self.stop_requested.is_set():
                if server_works():
                    self._report_end(self.abandoned, is_back=True)
                self._probed_at = time.monotonic()
            return self.abandoned is not None

    def _wait(self, server_works: Probe) -> bool:
        deadline, pause = time.monotonic() + self._limit_seconds, _FIRST_PROBE_SECONDS
        while (left := deadline - time.monotonic()) > 0 and not self.stop_requested.wait(min(pause, left)):
            if server_works():
                return True
            pause = min(2 * pause, _LONGEST_PROBE_SECONDS)
        return False

    def _report_end(self, outage: Outage, is_back: bool) -> None:
        state = "recovered" if is_back else "abandoned"
        ended = outage.model_copy(update={"state": state, "ended_at": datetime.now(UTC)})
        self.abandoned, self._probed_at = None if is_back else ended, time.monotonic()
        if is_back:
            self._recovered_at = time.time()
        self._report(ended)
