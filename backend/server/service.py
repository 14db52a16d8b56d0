"""`Runner`, the service behind the API. Start here to see what the server can do."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import zip_longest
from typing import Any

from rollboard.backend.analysis.alerts import preflight_alerts
from rollboard.backend.analysis.group_totals import scenario_curves
from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.envs.url.choosing import with_prerequisites
from rollboard.backend.envs.url.drafting import needs_drafting
from rollboard.backend.schemas.comparisons import CaseChange, Comparison, PolicyName, RunDifferences
from rollboard.backend.schemas.curves import RunCurves
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import Envelope
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.replay import Groups, ScenarioPoint
from rollboard.backend.schemas.runs import WITH_JOB, EpisodeSummary, Metrics, Run, RunSummary, StoredEpisode
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.pipeline import Admission
from rollboard.backend.server.admission.resolve import resolve_spec, with_fitting_grader
from rollboard.backend.server.archives.leftovers import remove_leftovers
from rollboard.backend.server.forks import Forks
from rollboard.backend.server.housekeeping import delete_run, label_run
from rollboard.backend.server.inspector import Inspector
from rollboard.backend.server.playground import Playground
from rollboard.backend.server.queries import comparisons, lineage, summaries
from rollboard.backend.server.queries import episodes as browsing
from rollboard.backend.server.queries.alerts import HealthCache, group_totals
from rollboard.backend.server.queries.lookup import find_episode, find_packed_episode, find_run
from rollboard.backend.server.queries.metrics import cursor_of, read_curves
from rollboard.backend.server.scheduling.attempts import resume_step
from rollboard.backend.server.scheduling.ingest import ingest_http
from rollboard.backend.server.scheduling.local_executor import local_pid
from rollboard.backend.server.scheduling.queue import RunQueue
from rollboard.backend.server.scheduling.supervisor import Supervisor
from rollboard.backend.server.store import open_database
from rollboard.backend.server.trials import Trials
from rollboard.storage import endpoints, episodes, groups, metrics, runs
from rollboard.storage.database import Database

LOG_TAIL_BYTES = 64 * 1024


class Runner:
    """The service that owns a data folder: it admits and queues runs, and answers questions about them.

    The API's routes are a thin layer over this class and its parts. `queue` admits and orders runs,
    `supervisor` starts their jobs and stores their events, `catalog` knows the tasks, `inspector` probes
    endpoints, `trials` tries tasks out, and `forks` replays stored episodes. The runner itself never trains:
    jobs do, in processes that outlive it.
    (To see how episodes are played, read `RolloutRunner` instead.)

    Get one from `open_runner`, which also starts its threads. Methods are called from many threads at once.
    A `reference` is a run's id or name, and `values` are a spec's settings before validation. A caller's
    mistake raises BadInput, or its subclass NotFound.
    """

    def __init__(self, home: Home, database: Database) -> None:
        self.home, self.database = home, database
        self.supervisor = Supervisor(home, database)
        self.catalog = Catalog(home)
        self.inspector = Inspector(home, database, self.catalog)
        runs_here, slot_problem = (
            self.supervisor.settings.executor == "local",
            self.supervisor.slots.find_obstacle,
        )
        admission = Admission(home, database, self.catalog, runs_here, slot_problem, self.inspector.preflight)
        self.queue = RunQueue(home, database, admission, self.supervisor)
        self.forks = Forks(home, database, self.catalog)
        self.trials = Trials(home, database, self.catalog, self.inspector)
        self.playground = Playground(home, database, self.catalog)
        self._health = HealthCache()
        self._started = time.time_ns()

    def check(self, values: dict[str, Any]) -> AnySpec:
        """Return the spec that `values` resolve to, without queueing it. Raises BadInput if it is refused."""
        spec = self.queue.admission.check(values).spec
        if isinstance(spec, OutsideSpec) or not needs_drafting(spec):
            return spec
        return self.queue.admission.admit(values).spec

    def task_info(self, values: dict[str, Any]) -> TaskInfo:
        """Describe the task as these settings configure it."""
        spec = resolve_spec(with_prerequisites(values), self.catalog)
        return self.catalog.info_with_data(with_fitting_grader(spec, values, self.catalog))

    def submit(self, values: dict[str, Any], key: str | None = None) -> Run:
        """Admit a run and queue it. Repeating the idempotency `key` returns the same run."""
        return self.tick_and_get(self.queue.submit(values, key))

    def stop(self, reference: str) -> Run:
        return self.tick_and_get(self.queue.stop(reference))

    def tick_and_get(self, run_id: str) -> Run:
        """Run a supervisor tick and return the run, so that a change to the queue shows in its response."""
        self.supervisor.tick()
        return self.run(run_id)

    def label(self, reference: str, labels: Labels) -> Run:
        with self.database.writing() as connection:
            label_run(connection, row := find_run(connection, reference), labels)
        return self.run(row["id"])

    def delete(self, reference: str, confirmation: str) -> None:
        """Delete a run for good. `confirmation` must be the run's id."""
        self.supervisor.tick()  # Lets a job that has just ended release its slot.
        with self.database.writing() as connection:
            row = find_run(connection, reference)
            if confirmation != row["id"]:
                raise BadInput(f"confirm: give the run's id, {row['id']}. Deleting cannot be undone.")
            delete_run(connection, self.home, row)
        self.database.shrink()

    def add_events(self, run_id: str, batch: Sequence[Envelope]) -> int:
        """Store events that a job posted, and return the number of the last one stored.

        The run is found by id only. A job's token is derived from the id, and any run could take that id as
        its name.
        """
        with self.database.writing() as connection:
            if (row := runs.by_id(connection, run_id)) is None:
                raise NotFound("There is no run with that id.")
            return ingest_http(connection, row, self.home.run_folder(run_id), batch)

    def runs(self, search: str, limit: int, archived: bool = False) -> list[RunSummary]:
        """List the runs that match every word of `search`, newest first."""
        with self.database.reading() as connection:
            return summaries.list_runs(connection, search, limit, archived)

    def run(self, reference: str) -> Run:
        """Return a run in full, with its alerts, checkpoints and lineage."""
        with self.database.reading() as connection:
            row = find_run(connection, reference)
            health = self._health.get(connection, row)
            stored = endpoints.preflight(connection, row["number"])
            preflight = None if stored is None else Preflight(**stored)
            alerts = [*health.alerts, *(preflight_alerts(preflight, health.has_signal) if preflight else [])]
            outages = endpoints.outages(connection, row["number"])
            pid = local_pid(self.home.run_folder(row["id"])) if row["status"] in WITH_JOB else None
            return Run(
                **summaries.with_summaries(connection, [row])[0],
                metric_names=metrics.names_of(connection, row["number"]),
                has_training_episodes=episodes.has_any(connection, row["number"], "train"),
                cursor=cursor_of(row),
                pid=pid,
                resumes_from=resume_step(connection, self.home, row),
                ancestors=lineage.ancestors(connection, row),
                children=lineage.children(connection, row),
                alerts=alerts,
                notes=health.notes,
                preflight=preflight,
                outages=outages,
            )

    def metrics(self, reference: str, names: Sequence[str] | None) -> Metrics:
        """Return the named metrics of a run, or all of them, as (step, value) points."""
        return {name: curve.points() for name, curve in self.curves([reference], names)[0].curves.items()}

    def curves(
        self, references: Sequence[str], names: Sequence[str] | None, cursors: Sequence[str] = ()
    ) -> list[RunCurves]:
        """Return each run's curves as arrays. With a run's cursor, return only the points since then."""
        if cursors and len(cursors) != len(references):
            raise BadInput("after: give one for each run, or none. An empty one asks for whole curves.")
        with self.database.reading() as connection:
            return [
                read_curves(connection, find_run(connection, reference), names, cursor)
                for reference, cursor in zip_longest(references, cursors, fillvalue="")
            ]

    def version(self) -> str:
        """Return a string that changes whenever the store does, for pages to poll."""
        return f"{self._started}.{self.database.version()}"

    def log(self, reference: str) -> str:
        """Return the end of a job's log, at most `LOG_TAIL_BYTES`."""
        with self.database.reading() as connection:
            path = self.home.run_folder(find_run(connection, reference)["id"]).log
        if not path.exists():
            return ""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")

    def episodes(self, reference: str, split: Split, step: int | None = None) -> list[EpisodeSummary]:
        with self.database.reading() as connection:
            rows = episodes.summaries(connection, find_run(connection, reference)["number"], split, step)
        return [EpisodeSummary(**row) for row in rows]

    def episode(self, episode_id: int) -> StoredEpisode:
        with self.database.reading() as connection:
            return find_episode(connection, episode_id)

    def episode_json(self, episode_id: int, is_packed: bool) -> Iterator[bytes]:
        with self.database.reading() as connection:
            return browsing.episode_json(find_packed_episode(connection, episode_id), is_packed)

    def episode_lines(self, reference: str, split: Split, step: int | None) -> Iterator[bytes]:
        ids = [each.id for each in self.episodes(reference, split, step)]
        return browsing.episode_lines(self.database, ids)

    def groups(self, reference: str, wanted: GroupFilter, offset: int = 0, limit: int = 20) -> Groups:
        with self.database.reading() as connection:
            number = find_run(connection, reference)["number"]
            return browsing.find_groups(connection, number, wanted, offset, limit)

    def scenario_curves(
        self, reference: str, split: Split, first_step: int = 0
    ) -> dict[str, list[ScenarioPoint]]:
        with self.database.reading() as connection:
            number = find_run(connection, reference)["number"]
            return scenario_curves(group_totals(connection, number, split, first_step))

    def scenario_names(self, reference: str, split: Split) -> list[str]:
        with self.database.reading() as connection:
            return groups.scenario_names(connection, find_run(connection, reference)["number"], split)

    def compare(self, references: Sequence[str], policies: Sequence[str] = ()) -> Comparison:
        with self.database.reading() as connection:
            return comparisons.compare_policies(connection, references, policies)

    def policy_names(self, references: Sequence[str]) -> list[PolicyName]:
        with self.database.reading() as connection:
            return comparisons.policy_names(connection, references)

    def compare_cases(self, references: Sequence[str], a: str, b: str) -> list[CaseChange]:
        with self.database.reading() as connection:
            return comparisons.compare_cases(connection, references, a, b)

    def differences(self, references: Sequence[str]) -> RunDifferences:
        with self.database.reading() as connection:
            return comparisons.compare_runs(connection, references)


@contextmanager
def open_runner(home: Home) -> Iterator[Runner]:
    """Open the store and yield a runner, with its background threads going until the block ends."""
    with closing(open_database(home)) as database:
        remove_leftovers(database, home)
        runner = Runner(home, database)
        with (
            runner.supervisor.running(),
            runner.inspector.running(),
            runner.playground.running(),
            closing(runner.catalog),
        ):
            yield runner
