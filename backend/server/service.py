"""What the runner can be asked to do. The API is a thin layer over this."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import zip_longest
from typing import Any

from rollboard.backend.analysis.alerts import preflight_alerts
from rollboard.backend.analysis.history import scenario_curves
from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.envs.url.drafting import drafted, needs_drafting
from rollboard.backend.schemas.curves import RunCurves
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import Envelope
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.replay import Groups, ScenarioPoint
from rollboard.backend.schemas.runs import (
    WITH_JOB,
    CaseChange,
    Comparison,
    EpisodeSummary,
    Metrics,
    PolicyName,
    Run,
    RunDifferences,
    RunSummary,
    StoredEpisode,
    TaskInfo,
)
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.pipeline import whole_spec
from rollboard.backend.server.forks import Branches
from rollboard.backend.server.housekeeping import delete_run, label_run
from rollboard.backend.server.inspector import Inspector
from rollboard.backend.server.queries import comparisons, lineage, summaries
from rollboard.backend.server.queries import episodes as browsing
from rollboard.backend.server.queries.alerts import Warnings, group_totals
from rollboard.backend.server.queries.lookup import find_episode, find_run
from rollboard.backend.server.queries.metrics import cursor_of, read_curves
from rollboard.backend.server.scheduling.attempts import resume_step
from rollboard.backend.server.scheduling.ingest import ingest_sent
from rollboard.backend.server.scheduling.local_executor import local_pid
from rollboard.backend.server.scheduling.queue import RunQueue
from rollboard.backend.server.scheduling.supervisor import Supervisor
from rollboard.backend.server.store import open_database as open_database
from rollboard.storage import endpoints, episodes, groups, metrics, runs
from rollboard.storage.database import Database

LOG_TAIL_BYTES = 64 * 1024


class Runner:
    def __init__(self, home: Home, database: Database) -> None:
        self.home, self.database = home, database
        self.supervisor = Supervisor(home, database)
        self.inspector = Inspector(home, database)
        self.catalog = Catalog(home)
        self.queue = RunQueue(home, database, self.catalog, self.inspector, self.supervisor)
        self.branches = Branches(home, database, self.catalog)
        self._warnings = Warnings()
        self._started = time.time_ns()

    def check(self, values: dict[str, Any]) -> AnySpec:
        spec = self.queue.check(values)[0]
        if isinstance(spec, OutsideSpec) or not needs_drafting(spec):
            return spec
        overview = self.inspector.overview(values)
        if overview.problem is not None:
            raise BadInput(overview.problem)
        return drafted(spec, overview.description)

    def task_info(self, values: dict[str, Any]) -> TaskInfo:
        """The task as these settings make it."""
        return self.catalog.info_with_data(whole_spec(values, self.catalog))

    def preflight(self, values: dict[str, Any]) -> Preflight:
        return self.inspector.preflight(whole_spec(values))

    def submit(self, values: dict[str, Any], key: str | None = None) -> Run:
        return self.after_a_tick(self.queue.submit(values, key))

    def stop(self, reference: str) -> Run:
        return self.after_a_tick(self.queue.stop(reference))

    def after_a_tick(self, run_id: str) -> Run:
        """So that a change to the queue shows in its own answer."""
        self.supervisor.tick()
        return self.run(run_id)

    def label(self, reference: str, labels: Labels) -> Run:
        with self.database.writing() as connection:
            label_run(connection, row := find_run(connection, reference), labels)
        return self.run(row["id"])

    def delete(self, reference: str, confirmation: str) -> None:
        self.supervisor.tick()  # A job that has just ended gives up its slot.
        with self.database.writing() as connection:
            row = find_run(connection, reference)
            if confirmation != row["id"]:
                raise BadInput(f"confirm: give the run's id, {row['id']}. Deleting cannot be undone.")
            delete_run(connection, self.home, row)

    def add_events(self, run_id: str, batch: Sequence[Envelope]) -> int:
        """By id alone: a job's token is made from that, and any run could take it as its name."""
        with self.database.writing() as connection:
            if (row := runs.by_id(connection, run_id)) is None:
                raise NotFound("There is no run with that id.")
            return ingest_sent(connection, row, self.home.run_folder(run_id), batch)

    def runs(self, search: str, limit: int, archived: bool = False) -> list[RunSummary]:
        with self.database.reading() as connection:
            return summaries.list_runs(connection, search, limit, archived)

    def run(self, reference: str) -> Run:
        with self.database.reading() as connection:
            row = find_run(connection, reference)
            health = self._warnings.of(connection, row)
            stored = endpoints.preflight(connection, row["number"])
            preflight = None if stored is None else Preflight(**stored)
            alerts = [*health.alerts, *(preflight_alerts(preflight) if preflight else [])]
            outages = endpoints.outages(connection, row["number"])
            pid = local_pid(self.home.run_folder(row["id"])) if row["status"] in WITH_JOB else None
            return Run(
                **summaries.summarised(connection, [row])[0],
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
        return {name: curve.points() for name, curve in self.curves([reference], names)[0].curves.items()}

    def curves(
        self, references: Sequence[str], names: Sequence[str] | None, cursors: Sequence[str] = ()
    ) -> list[RunCurves]:
        if cursors and len(cursors) != len(references):
            raise BadInput("after: give one for each run, or none. An empty one asks for whole curves.")
        with self.database.reading() as connection:
            return [
                read_curves(connection, find_run(connection, reference), names, cursor)
                for reference, cursor in zip_longest(references, cursors, fillvalue="")
            ]

    def version(self) -> str:
        """It changes whenever the store does."""
        return f"{self._started}.{self.database.version()}"

    def log(self, reference: str) -> str:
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

    def episode_lines(self, reference: str, split: Split, step: int | None) -> Iterator[str]:
        return browsing.episode_lines(
            self.database, [each.id for each in self.episodes(reference, split, step)]
        )

    def groups(self, reference: str, wanted: GroupFilter, offset: int = 0, limit: int = 20) -> Groups:
        with self.database.reading() as connection:
            return browsing.find_groups(
                connection, find_run(connection, reference)["number"], wanted, offset, limit
            )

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
    with closing(open_database(home)) as database:
        runner = Runner(home, database)
        with runner.supervisor.running(), runner.inspector.running(), closing(runner.catalog):
            yield runner
