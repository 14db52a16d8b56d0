"""Putting runs in the queue, changing them there and taking them out."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import branch_values, overlay
from rollboard.backend.config.outside_spec import OutsideSpec, parse_stored_spec, require_run_spec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.queue import BranchRequest, Queue, QueuedRun
from rollboard.backend.schemas.runs import RESUMABLE, UNFINISHED, WITH_JOB
from rollboard.backend.server.admission.pipeline import Admission
from rollboard.backend.server.admission.resolve import revise_run
from rollboard.backend.server.admission.run_names import with_run_ids
from rollboard.backend.server.admission.warm_start import store_transcripts
from rollboard.backend.server.housekeeping import find_dependent_runs
from rollboard.backend.server.new_runs import task_label
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.queries.lineage import origin_of
from rollboard.backend.server.queries.lookup import find_run
from rollboard.backend.server.scheduling.attempts import resume_step
from rollboard.backend.server.scheduling.slots import Slot
from rollboard.backend.server.scheduling.supervisor import Supervisor
from rollboard.storage import runs
from rollboard.storage.database import Database, Row


@dataclass(frozen=True)
class RunQueue:
    """The queue is the runs table, in order of `position`. Each method that changes a run returns its id.

    A `key` makes a request idempotent: sent again, it returns the run that it made the first time.
    """

    home: Home
    database: Database
    admission: Admission
    supervisor: Supervisor

    def submit(self, values: dict[str, Any], key: str | None = None, cloned: Row | None = None) -> str:
        admitted = self.admission.admit(values)
        with self.database.writing() as connection:
            if earlier := runs.by_request_key(connection, key):
                return str(earlier["id"])
            run_id = admitted.enqueue(connection, cloned, request_key=key)
            store_transcripts(self.home.run_folder(run_id), admitted.transcripts)
        return run_id

    def clone(self, reference: str, changes: dict[str, Any], key: str | None = None) -> str:
        run = self._run(reference)
        return self.submit(self._values_with(run, {"name": None} | changes), key, cloned=run)

    def branch(self, reference: str, request: BranchRequest, key: str | None = None) -> str:
        """Queue a new run that starts from one of this run's checkpoints."""
        run = self._run(reference)
        spec = require_run_spec(parse_stored_spec(run["spec"]), "Rollboard has no checkpoint of it")
        start = branch_values(spec.model_dump(mode="json"))
        # Given as changes, so that they never give way.
        own = {"model": f"{run['id']}:{request.checkpoint}", "warm_start": {"source": "none"}}
        return self.submit(self._revise(start, overlay(own, request.changes)), key)

    def edit(self, reference: str, changes: dict[str, Any]) -> str:
        """Change the settings of a run that has never started. It goes through admission again."""
        run = _require_unstarted(self._run(reference))
        admitted = self.admission.admit(self._values_with(run, changes))
        spec = admitted.spec.model_dump(mode="json")
        with self.database.writing() as connection:
            run = _require_unstarted(find_run(connection, run["id"]))
            cloned = run["origin"] if run["origin"] and run["origin"]["relation"] == "clone" else None
            new = {
                "spec": spec,
                "sources": admitted.sources,
                "origin": origin_of(connection, admitted.spec) or cloned,
            }
            if spec["name"] and spec["name"] != run["spec"]["name"]:
                new["name"] = spec["name"]
            before = parse_stored_spec(run["spec"]).model_dump(mode="json")  # With any newer settings.
            if spec | {"name": None} != before | {"name": None}:
                # Its result would be ranked under settings that it lacks.
                new |= {"sweep": None, "cell": None}
                if run["sweep"] and "name" not in new:  # Its name states those settings.
                    label = task_label(admitted.spec, admitted.description)
                    new |= {"name": f"{label}-{run['id'][:4]}", "spec": spec | {"name": None}}
            runs.change(connection, run["number"], **new)
            admitted.store_preflight(connection, run["number"])
            store_transcripts(self.home.run_folder(run["id"]), admitted.transcripts)
        return str(run["id"])

    def move(self, reference: str, place: int) -> str:
        """Move a waiting run to a place in the queue, counted from 1. A place past the end means the end."""
        with self.database.writing() as connection:
            run = find_run(connection, reference)
            if run["status"] != "queued":
                raise BadInput(f"Run {run['id']} is {run['status']}, so it has no place in the queue.")
            order = [
                each["number"] for each in runs.with_status(connection, ["queued"]) if each["id"] != run["id"]
            ]
            order.insert(min(place - 1, len(order)), run["number"])
            for position, number in enumerate(order, start=1):
                runs.change(connection, number, position=position)
        return str(run["id"])

    def stop(self, reference: str) -> str:
        with self.database.writing() as connection:
            stop_run(connection, run := find_run(connection, reference))
        return str(run["id"])

    def resume(self, reference: str) -> str:
        """Queue a stopped or failed run again. One that is under way is left as it is."""
        with self.database.writing() as connection:
            run = find_run(connection, reference)
            if run["status"] not in UNFINISHED:
                self._require_resumable(connection, run)
                fresh = dict.fromkeys(["error", "progress", "stop_requested_at", "started_at", "finished_at"])
                if run["started_at"] and run["finished_at"]:
                    name = "seconds_in_earlier_attempts"
                    seconds = run["provenance"].get(name, 0) + run["finished_at"] - run["started_at"]
                    runs.add_provenance(connection, run["number"], {name: seconds})
                position = runs.last_position(connection) + 1
                runs.change(
                    connection, run["number"], status="queued", position=position, archived=False, **fresh
                )
        return str(run["id"])

    def view(self) -> Queue:
        settings, slots = self.supervisor.settings, self.supervisor.slots
        with self.database.reading() as connection:
            listed = [
                QueuedRun(
                    **run | {"slot": str(Slot.of(run)) if run["status"] in WITH_JOB else None},
                    gpus=slots.gpus_wanted(run["spec"], run["sources"]),
                    has_started_before=run["attempt"] > 0,
                )
                for run in summaries.with_summaries(connection, runs.with_status(connection, UNFINISHED))
            ]
        return Queue(
            **settings.model_dump(include={"executor", "cpu_slots", "jobs_per_gpu"}),
            gpus=len(slots.gpus),
            running=[each for each in listed if each.status != "queued"],
            waiting=[each for each in listed if each.status == "queued"],
            problem=self.supervisor.problem,
        )

    def _run(self, reference: str) -> Row:
        with self.database.reading() as connection:
            return find_run(connection, reference)

    def _values_with(self, run: Row, changes: dict[str, Any]) -> dict[str, Any]:
        if isinstance(spec := parse_stored_spec(run["spec"]), OutsideSpec) and spec.source == "script":
            return spec.as_values() | changes
        start = require_run_spec(spec, "Rollboard cannot run it again").model_dump(mode="json")
        return self._revise(start, changes)

    def _revise(self, start: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        with self.database.reading() as connection:
            changes = with_run_ids(changes, connection, self.home)
        return revise_run(start, changes, self.admission.catalog)

    def _require_resumable(self, connection: Connection, run: Row) -> None:
        if run["source"] != "script":
            require_run_spec(parse_stored_spec(run["spec"]), "it cannot be resumed here")
        if run["status"] not in RESUMABLE:
            raise BadInput(f"Run {run['id']} has succeeded. To train further, use `rollboard branch`.")
        if resume_step(connection, self.home, run) is None:
            raise BadInput(
                f"The checkpoints of run {run['id']} hold only weights, as with trl.save_only_model. "
                "Go on from one with `rollboard branch`."
            )
        folder = self.home.run_folder(run["id"])
        users = find_dependent_runs(connection, folder, folder.checkpoints / "trained")
        if needing := [
            each["id"] for each in users if each["status"] in UNFINISHED or each["kind"] == "train"
        ]:
            raise BadInput(
                f"Resuming would replace {run['id']}:trained, which {', '.join(needing)} started from "
                "or waits for. Go on from a checkpoint with `rollboard branch`."
            )


def stop_run(connection: Connection, run: Row) -> None:
    """Stop a waiting run at once, or ask a running one to stop. A finished one is left as it is."""
    if run["source"] == "attached" and run["status"] == "running":
        require_run_spec(parse_stored_spec(run["spec"]), "it must be stopped where it was started")
    now, running = time.time(), set(WITH_JOB) - {"stopping"}
    runs.change(connection, run["number"], when=["queued"], status="stopped", finished_at=now)
    runs.change(connection, run["number"], when=running, status="stopping", stop_requested_at=now)


def _require_unstarted(run: Row) -> Row:
    if run["status"] != "queued" or run["attempt"]:
        raise BadInput(f"Only a run that waits for its first start can be edited. Clone {run['id']} instead.")
    return run
