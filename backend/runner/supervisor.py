"""The loop that starts queued runs, stores their events and notices when a job has gone."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rollboard.backend import locks
from rollboard.backend.events import Order
from rollboard.backend.home import Home
from rollboard.backend.records import UNFINISHED, WITH_JOB
from rollboard.backend.runner.executor import LocalExecutor
from rollboard.backend.runner.ingest import ingest
from rollboard.storage import endpoints, metrics, runs
from rollboard.storage.database import Database, Row

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.2
STOP_GRACE_SECONDS = 60.0


class Supervisor:
    """One is in charge of a data folder at a time. Any other waits, and takes over when it goes."""

    def __init__(self, home: Home, database: Database, executor: LocalExecutor) -> None:
        self._home, self._database, self._executor = home, database, executor
        self._charge: TextIO | None = None
        self._one_tick_at_a_time = threading.Lock()
        self._asked_to_stop: set[str] = set()
        self._seen: tuple[int | None, list[Row]] = None, []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Jobs go on after this ends."""
        done = threading.Event()

        def loop() -> None:
            while not done.wait(TICK_SECONDS):
                self.tick()

        self.tick()
        thread = threading.Thread(target=loop, name="supervisor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            if self._charge is not None:
                self._charge.close()
                self._charge = None

    def tick(self) -> None:
        with self._one_tick_at_a_time:
            try:
                self._charge = self._charge or locks.try_hold(self._home.supervisor_lock)
                if self._charge is not None:
                    self._supervise()
            except Exception:
                # Such as a full disk. The events stay in their files for a later tick.
                logger.exception("The supervisor will try again")

    def _supervise(self) -> None:
        for run in self._unfinished():
            if run["status"] in WITH_JOB:
                self._watch(run)
        queue = self._unfinished()
        if not any(run["status"] in WITH_JOB for run in queue):
            self._executor.reap()
            if queue:
                self._start(queue[0])

    def _unfinished(self) -> list[Row]:
        """Most ticks find the store as it was, and need no query."""
        if (version := self._database.version()) != self._seen[0]:
            with self._database.reading() as connection:
                self._seen = version, runs.with_status(connection, UNFINISHED)
        return self._seen[1]

    def _watch(self, run: Row) -> None:
        folder = self._home.run_folder(run["id"])
        # Looked at first: once a job is dead, the events read next are all that there will be.
        alive = self._executor.is_alive(folder)
        ingest(self._database, run, folder)
        if not alive:
            cause, now = _cause_of_loss(self._executor.exit_code(folder)), time.time()
            with self._database.writing() as connection:
                runs.change(connection, run["number"], when=["stopping"], status="stopped", finished_at=now)
                runs.change(
                    connection, run["number"], when=WITH_JOB, status="lost", error=cause, finished_at=now
                )
        elif run["status"] == "stopping":
            if run["id"] not in self._asked_to_stop:
                self._asked_to_stop.add(run["id"])
                self._executor.ask_to_stop(folder)
            elif time.time() > run["stop_requested_at"] + self._grace_seconds(run):
                with self._database.writing() as connection:
                    cause = "The job did not stop in time, and was killed without a last checkpoint."
                    runs.change(connection, run["number"], when=["stopping"], error=cause)
                self._executor.kill(folder)

    def _grace_seconds(self, run: Row) -> float:
        """Long enough to finish a step, however slow this run's steps are."""
        with self._database.reading() as connection:
            curves = metrics.read(connection, run["number"], ["step_time"]).values()
        return STOP_GRACE_SECONDS + 2 * max((float(seconds[-10:].max()) for _, seconds in curves), default=0)

    def _start(self, run: Row) -> None:
        number, attempt = run["number"], run["attempt"] + 1
        with self._database.writing() as connection:
            if not runs.change(
                connection, number, when=["queued"], status="starting", started_at=time.time()
            ):
                return
            runs.begin_attempt(connection, number, attempt)
            preflight = endpoints.preflight(connection, number)
        self._asked_to_stop.discard(run["id"])
        folder = self._home.run_folder(run["id"])
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            order = Order(
                attempt=attempt,
                spec=run["spec"],
                sources=run["sources"],
                home=self._home.path,
                preflight=preflight,
            )
            folder.order.write_text(order.model_dump_json(indent=2), encoding="utf-8")
            self._executor.start(folder)
        except OSError as error:
            cause = f"The job could not be started: {error}"
            with self._database.writing() as connection:
                runs.change(
                    connection, number, when=WITH_JOB, status="failed", error=cause, finished_at=time.time()
                )


def _cause_of_loss(exit_code: int | None) -> str:
    if exit_code is None:
        return "The job ended without a result: it was killed, or the machine restarted."
    if exit_code == -signal.SIGKILL:
        return "The job was killed. If not by you, memory probably ran out: lower compute.batch_tokens."
    how = f"signal {-exit_code}" if exit_code < 0 else f"exit status {exit_code}"
    return f"The job ended with {how} and no result. Its log may say why."
