"""Beginning an attempt, which is one start of a run's job: the step to resume from, and its JobOrder."""

import time
from dataclasses import asdict
from pathlib import Path

from sqlalchemy import Connection

from rollboard.backend.core import checkpoints
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.events import JobOrder, ScriptOrder
from rollboard.backend.schemas.runs import RESUMABLE
from rollboard.backend.server.queries import summaries
from rollboard.backend.server.scheduling.slots import Slot
from rollboard.storage import endpoints, runs
from rollboard.storage.database import Row


def resume_step(connection: Connection, home: Home, run: Row) -> int | None:
    """Return the step that a run would resume from, or None if it cannot be resumed.

    It is also None if resuming would overwrite later checkpoints that hold only weights.
    """
    if run["status"] not in RESUMABLE or run["source"] in ("import", "attached"):
        return None
    folder = home.run_folder(run["id"])
    step = checkpoints.last_complete_step(folder)
    later = [
        folder.path / each["path"]
        for each in runs.list_checkpoints(connection, run["number"])
        if (checkpoints.parse_step(each["name"]) or 0) > step
    ]
    return None if any(map(checkpoints.has_only_weights, later)) else step


def begin_attempt(connection: Connection, home: Home, run: Row, slot: Slot) -> Row | None:
    """Record a run's next attempt, from its last complete checkpoint, and return the updated run."""
    number, step = run["number"], checkpoints.last_complete_step(home.run_folder(run["id"]))
    runs.change(connection, number, status="starting", started_at=time.time(), slot=asdict(slot))
    runs.begin_attempt(connection, number, run["attempt"] + 1, step and step + 1, evaluates_anew=True)
    names = [each["name"] for each in runs.list_checkpoints(connection, number)]
    # Any checkpoint after the last complete one is damaged.
    stale = [name for name in names if (checkpoints.parse_step(name) or 0) > step]
    runs.remove_checkpoints(connection, number, stale)
    summaries.refresh(connection, number)
    return runs.by_id(connection, run["id"])


def write_order(connection: Connection, home: Home, run: Row, jobs_home: Path) -> None:
    """Write the order that the job reads at its start. `jobs_home` is the data folder as the job sees it."""
    folder = home.run_folder(run["id"])
    if run["source"] == "script":
        order: JobOrder | ScriptOrder = ScriptOrder(
            attempt=run["attempt"], script=run["spec"], home=jobs_home
        )
    else:
        order = _build_job_order(connection, run, jobs_home)
    folder.path.mkdir(parents=True, exist_ok=True)
    draft = folder.order.with_suffix(".partial")
    draft.write_text(order.model_dump_json(indent=2), encoding="utf-8")
    draft.replace(folder.order)


def _build_job_order(connection: Connection, run: Row, jobs_home: Path) -> JobOrder:
    provenance = run["provenance"]
    return JobOrder(
        attempt=run["attempt"],
        spec=run["spec"],
        # Resolve links: another machine sees the shared folder, but not this one's links to it.
        sources={
            name: str(Path(source).resolve()) if Path(source).is_absolute() else source
            for name, source in run["sources"].items()
        },
        home=jobs_home,
        preflight=endpoints.preflight(connection, run["number"]),
        resume_step=max(0, runs.attempt(connection, run["number"], run["attempt"])["first_step"] - 1),
        model_revision=None if provenance.get("adapter") else provenance.get("model_revision"),
    )
