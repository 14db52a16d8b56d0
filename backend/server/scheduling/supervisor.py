"""The loop that starts queued runs, stores their events and notices when a job has gone."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rollboard.backend.core import locks
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.runs import UNFINISHED, WITH_JOB
from rollboard.backend.server.host import runs_disk_usage
from rollboard.backend.server.scheduling.attachments import Attachments
from rollboard.backend.server.scheduling.attempts import begin_attempt, write_order
from rollboard.backend.server.scheduling.executor import Executor, JobExit, Launch
from rollboard.backend.server.scheduling.ingest import ingest
from rollboard.backend.server.scheduling.local_executor import LocalExecutor
from rollboard.backend.server.scheduling.slots import Slot, Slots
from rollboard.backend.server.settings import link_shared_folder, load_settings
from rollboard.storage import metrics, runs
from rollboard.storage.database import Database, Row

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.2
_EXIT_SECONDS = 15.0  # How long a job may take to exit after it has reported its result.


class Supervisor:
    """Drives runs from "queued" to their end, with a `tick` every `TICK_SECONDS`.

    What matters is in the database and the runs' folders, so a supervisor can be killed at any moment. Jobs
    go on, and the next supervisor picks them up. A file lock puts one supervisor in charge of a data folder
    at a time. Any other does nothing until it gets the lock.

    A run is "starting" once it has a slot, and "running" from its first event. Its job normally reports the
    final status. If the job ends without one, the run is "stopped" if that was asked for, "lost" if the job
    had begun, and otherwise "failed".
    """

    def __init__(self, home: Home, database: Database) -> None:
        self._home, self._database = home, database
        self.settings = load_settings(home)
        if self.settings.shared_folder is not None:
            link_shared_folder(home, self.settings.shared_folder)
        self.slots = Slots(self.settings)
        self.attachments = Attachments(home, database)
        self.problem: str | None = None  # The first error of the last tick, for the queue page.
        self._executors: dict[str | None, Executor] = {None: LocalExecutor(home, self.settings)}
        self._folder_lock: TextIO | None = None
        self._tick_lock = threading.Lock()
        self._problems: list[str] = []
        self._finished_since: dict[tuple[str, int], float] = {}
        self._active_cache: tuple[int | None, list[Row]] = None, []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Tick once now, then in a thread until the block ends. Jobs go on after that."""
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
            if self._folder_lock is not None:
                self._folder_lock.close()
                self._folder_lock = None

    def tick(self) -> None:
        """Check on each job and store its events, collect attached runs' events, and start what fits.

        Any thread may call it. It does not raise: the first error is left in `problem`.
        """
        with self._tick_lock:
            self._problems = []
            with self._catch_errors():
                self._folder_lock = self._folder_lock or locks.try_acquire(self._home.supervisor_lock)
                if self._folder_lock is not None:
                    for run in filter(_has_job, self._active_runs()):
                        with self._catch_errors():
                            self._watch(run)
                    for outbox in self.attachments.local():
                        with self._catch_errors():
                            self.attachments.collect(outbox)
                    self.attachments.mark_silent_runs_lost()
                    self._start_what_fits()
            self.problem = next(iter(self._problems), None)

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        """Record an error and go on, so that a failure such as a full disk holds up no other run.

        No event is lost meanwhile: they wait in their files.
        """
        try:
            yield
        except Exception as error:
            is_known = isinstance(error, RollboardError)
            cause = str(error) if is_known else f"The runner will try again: {getattr(error, 'orig', error)}"
            if not self._problems and cause != self.problem:
                logger.warning(cause, exc_info=not is_known)
            self._problems.append(cause)

    def _active_runs(self) -> list[Row]:
        """Return the runs that are unfinished or still hold a slot. Cached until the store changes."""
        if (version := self._database.version()) != self._active_cache[0]:
            with self._database.reading() as connection:
                exiting = [run for run in runs.with_slot(connection) if run["status"] not in UNFINISHED]
                self._active_cache = version, runs.with_status(connection, UNFINISHED) + exiting
        return self._active_cache[1]

    def _job_of(self, run: Row) -> tuple[Executor, Launch]:
        slot = Slot.of(run)
        if slot.ray_address not in self._executors:
            # Imported late, since httpx is slow to import.
            from rollboard.backend.server.scheduling.ray_executor import RayExecutor

            self._executors[slot.ray_address] = RayExecutor(self._home, self.settings, str(slot.ray_address))
        launch = Launch(run["id"], run["attempt"], self._home.run_folder(run["id"]), slot)
        return self._executors[slot.ray_address], launch

    def _watch(self, run: Row) -> None:
        """Pass on a stop request, store the job's new events, and act if it has ended or must be killed."""
        executor, launch = self._job_of(run)
        if run["status"] == "stopping" and launch.has_begun:
            launch.folder.stop_request(launch.attempt).touch()
        try:
            # Poll before ingesting: if the job is dead now, the events read next are its last.
            ended = executor.poll(launch)
        finally:
            ingest(self._database, run, launch.folder)
        if ended is None:
            if self._should_kill(run, launch):
                executor.kill(launch)
        elif ended.should_retry and run["status"] == "starting":
            self._launch(run)
        else:
            self._finish(run, launch, ended)

    def _should_kill(self, run: Row, launch: Launch) -> bool:
        """Return whether to kill a live job: it lingers after its result, or has not obeyed a stop.

        If the grace period of a stop has run out, this also records that as the run's error.
        """
        if run["status"] not in WITH_JOB:
            since = self._finished_since.setdefault((launch.run_id, launch.attempt), time.monotonic())
            return time.monotonic() > since + _EXIT_SECONDS
        if run["status"] != "stopping":
            return False
        if not launch.has_begun:
            return True
        if time.time() < run["stop_requested_at"] + self._grace_seconds(run):
            return False
        cause = "The job did not stop in time, and was killed without a last checkpoint."
        with self._database.writing() as connection:
            return runs.change(connection, run["number"], when=["stopping"], error=cause)

    def _grace_seconds(self, run: Row) -> float:
        """Return how long a stopping job may take: enough to finish a step, however slow its steps are."""
        with self._database.reading() as connection:
            curves = metrics.read(connection, run["number"], ["step_time"]).values()
        slowest = max((float(seconds[-10:].max()) for _, seconds in curves), default=0)
        return self.settings.stop_grace_seconds + 2 * slowest

    def _finish(self, run: Row, launch: Launch, ended: JobExit) -> None:
        """Release an ended job's slot, and give its run a final status if the job reported none."""
        launch.folder.reserve.unlink(missing_ok=True)
        number, now, status = run["number"], time.time(), "lost" if launch.has_begun else "failed"
        with self._database.writing() as connection:
            runs.change(connection, number, when=["stopping"], status="stopped", finished_at=now)
            runs.change(connection, number, when=WITH_JOB, status=status, error=ended.cause, finished_at=now)
            runs.change(connection, number, slot=None)
        self._finished_since.pop((launch.run_id, launch.attempt), None)

    def _start_what_fits(self) -> None:
        active, waiting = self._active_runs(), []
        for run in active:
            if not _has_job(run):
                if cause := self.slots.find_obstacle(run["spec"], run["sources"]):
                    self._fail(run, cause)  # The runner's settings have changed since it was queued.
                else:
                    waiting.append(run)
        if waiting and runs_disk_usage(self._home).free < self.settings.min_free_megabytes * 1e6:
            # Otherwise each queued run would start and fail in turn.
            raise RollboardError(
                f"The queue waits, because the disk has less than {self.settings.min_free_megabytes} MB "
                "free. Make room, for example by deleting old runs."
            )
        for run, slot in self.slots.assign(waiting, [Slot.of(run) for run in filter(_has_job, active)]):
            with self._catch_errors():
                with self._database.writing() as connection:
                    is_unchanged = runs.by_id(connection, run["id"]) == run  # It may have been edited since.
                    begun = begin_attempt(connection, self._home, run, slot) if is_unchanged else None
                if begun is not None:
                    self._launch(begun)

    def _launch(self, run: Row) -> None:
        executor, launch = self._job_of(run)
        shared = self.settings.shared_folder if launch.slot.ray_address else None
        try:
            with self._database.reading() as connection:
                write_order(connection, self._home, run, shared or self._home.path)
            executor.start(launch)
        except (OSError, ValueError) as error:
            self._fail(run, f"The job could not be started: {error}")

    def _fail(self, run: Row, cause: str) -> None:
        with self._database.writing() as connection:
            changes = {"status": "failed", "error": cause, "finished_at": time.time(), "slot": None}
            runs.change(connection, run["number"], when=UNFINISHED, **changes)


def _has_job(run: Row) -> bool:
    return run["slot"] is not None or run["status"] in WITH_JOB
