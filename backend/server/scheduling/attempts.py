"""Beginning a run's next attempt: where it goes on from, and the order that tells its job."""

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
    """None if it cannot be resumed, or only by writing over checkpoints that hold nothing but weights."""
    if run["status"] not in RESUMABLE or run["source"] in ("import", "attached"):
        return None
    folder = home.run_folder(run["id"])
    step = checkpoints.last_whole_step(folder)
    later = [
        folder.path / each["path"]
        for each in runs.list_checkpoints(connection, run["number"])
        if (checkpoints.step_of(each["name"]) or 0) > step
    ]
    return None if any(map(checkpoints.has_only_weights, later)) else step


def begin_attempt(connection: Connection, home: Home, run: Row, slot: Slot) -> Row | None:
    """Returns the run as it then is."""
    number, step = run["number"], checkpoints.last_whole_step(home.run_folder(run["id"]))
    runs.change(connection, number, status="starting", started_at=time.time(), slot=asdict(slot))
    runs.begin_attempt(connection, number, run["attempt"] + 1, step and step + 1, evaluates_anew=True)
    names = [each["name"] for each in runs.list_checkpoints(connection, number)]
    stale = [name for name in names if (checkpoints.step_of(name) or 0) > step]  # They are damaged.
    runs.remove_checkpoints(connection, number, stale)
    summaries.refresh(connection, number)
    return runs.by_id(connection, run["id"])


def write_order(connection: Connection, home: Home, run: Row, jobs_home: Path) -> None:
    folder = home.run_folder(run["id"])
    if run["source"] == "script":
        order: JobOrder | ScriptOrder = ScriptOrder(
            attempt=run["attempt"], script=run["spec"], home=jobs_home
        )
    else:
        order = _order(connection, run, jobs_home)
    folder.path.mkdir(parents=True, exist_ok=True)
    draft = folder.order.with_suffix(".partial")
    draft.write_text(order.model_dump_json(indent=2), encoding="utf-8")
    draft.replace(folder.order)


def _order(connection: Connection, run: Row, jobs_home: Path) -> JobOrder:
    facts = run["provenance"]
    return JobOrder(
        attempt=run["attempt"],
        spec=run["spec"],
        # Another machine sees the shared folder, and not the links to it.
        sources={
            name: str(Path(source).resolve()) if Path(source).is_absolute() else source
            for name, source in run["sources"].items()
        },
        home=jobs_home,
        preflight=endpoints.preflight(connection, run["number"]),
        resume_step=max(0, runs.attempt(connection, run["number"], run["attempt"])["first_step"] - 1),
        model_revision=None if facts.get("adapter") else facts.get("model_revision"),
    )
