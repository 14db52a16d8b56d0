"""Runs, their attempts and their checkpoints.

A run's row comes back with `kind`, `task`, `model` and `source` added from its spec.
"""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, Text, bindparam, delete, func, or_, select, type_coerce, update
from sqlalchemy.dialects.sqlite import insert

from rollboard.storage.database import Row, fold
from rollboard.storage.schema import attempts, checkpoints, runs

_FROM_SPEC = {key: runs.c.spec[key].as_string().label(key) for key in ("kind", "task", "model")}
_FROM_SPEC["source"] = func.coalesce(runs.c.spec["source"].as_string(), "rollboard").label("source")
_FULL_ROWS = select(runs, *_FROM_SPEC.values())
_BY_ID = _FULL_ROWS.where(runs.c.id == bindparam("id"))
_LIST_ROWS = select(
    *(each for each in runs.c if each.name not in ("spec", "sources", "provenance")), *_FROM_SPEC.values()
)


def _rows(connection: Connection, query: Select[Any], **parameters: Any) -> list[Row]:
    return [dict(row) for row in connection.execute(query, parameters).mappings()]


def add(connection: Connection, **values: Any) -> int:
    """Insert a run, positioned at the end of the queue, and return its row number."""
    statement = insert(runs).values(
        attempt=0, provenance={}, position=last_position(connection) + 1, **values
    )
    number: int = connection.execute(statement.returning(runs.c.number)).scalar_one()
    return number


def by_id(connection: Connection, run_id: str) -> Row | None:
    return next(iter(_rows(connection, _BY_ID, id=run_id)), None)


def by_request_key(connection: Connection, key: str | None) -> Row | None:
    return next(iter(_rows(connection, _FULL_ROWS.where(runs.c.request_key == key))), None) if key else None


def imported_from(connection: Connection, digest: str) -> list[Row]:
    """Return the runs that were read from the file with this hash, oldest first."""
    has_file = runs.c.provenance["import_files"].as_string().contains(digest)
    return _rows(connection, _FULL_ROWS.where(has_file).order_by(runs.c.number))


def source_of(connection: Connection, run: int) -> str:
    return str(connection.scalar(select(_FROM_SPEC["source"]).where(runs.c.number == run)))


def by_name(connection: Connection, name: str) -> list[Row]:
    return _rows(connection, _FULL_ROWS.where(runs.c.name == name))


def newest_names(connection: Connection, limit: int) -> list[str]:
    return list(connection.scalars(select(runs.c.name).order_by(runs.c.number.desc()).limit(limit)))


def with_status(connection: Connection, statuses: Collection[str]) -> list[Row]:
    """Return the runs with these statuses in the queue's order, except attached runs, which have no job."""
    query = _FULL_ROWS.where(runs.c.status.in_(statuses), _FROM_SPEC["source"] != "attached")
    return _rows(connection, query.order_by(runs.c.position))


def attached_and_running(connection: Connection) -> list[Row]:
    return _rows(connection, _FULL_ROWS.where(runs.c.status == "running", _FROM_SPEC["source"] == "attached"))


def with_slot(connection: Connection) -> list[Row]:
    return _rows(connection, _FULL_ROWS.where(runs.c.slot.is_not(None)))


def last_position(connection: Connection) -> int:
    """Return the position of the last queued run, or 0 if none waits."""
    return connection.scalar(select(func.max(runs.c.position)).where(runs.c.status == "queued")) or 0


def of_sweep(connection: Connection, sweep: str) -> list[Row]:
    return _rows(connection, _FULL_ROWS.where(runs.c.sweep == sweep).order_by(runs.c.number))


def children_of(connection: Connection, run_id: str) -> list[Row]:
    """Return the id, name and origin of each run that was cloned or branched from this one."""
    query = select(runs.c.id, runs.c.name, runs.c.origin).where(runs.c.origin["run_id"].as_string() == run_id)
    return _rows(connection, query.order_by(runs.c.number))


def using_files_of(connection: Connection, run_id: str) -> list[Row]:
    """Return the runs that load a model, or their adapter's base, from this run's folder."""
    places = type_coerce(runs.c.sources, Text), runs.c.provenance["model"].as_string()
    return _rows(connection, _FULL_ROWS.where(or_(*(each.contains(f"/runs/{run_id}/") for each in places))))


def warm_started_from(connection: Connection, source: str) -> list[Row]:
    """Return the runs that have this `warm_start.source`."""
    return _rows(connection, _FULL_ROWS.where(runs.c.spec["warm_start", "source"].as_string() == source))


def search(connection: Connection, text: str, limit: int, archived: bool = False) -> list[Row]:
    """Return matching runs, newest first, without their specs.

    Each word of `text` must occur in the id, name, status, task, model, note, sweep or tags.
    """
    fields = [runs.c.id, runs.c.name, runs.c.status, *(_FROM_SPEC[key] for key in ("task", "model"))]
    tags = select(func.group_concat(func.json_each(runs.c.tags).table_valued("value").c.value, " "))
    fields += [runs.c.note, runs.c.sweep, tags.correlate(runs).scalar_subquery()]
    # SQLite's own LIKE and lower() know only ASCII's cases.
    matches = [
        or_(*(func.instr(func.fold(field), fold(word)) > 0 for field in fields)) for word in text.split()
    ]
    query = _LIST_ROWS.where(runs.c.archived == archived, *matches)
    return _rows(connection, query.order_by(runs.c.number.desc()).limit(limit))


def remove(connection: Connection, run: int) -> None:
    """Delete a run and, by cascade, every row that belongs to it."""
    connection.execute(delete(runs).where(runs.c.number == run))


def without_summary(connection: Connection) -> list[int]:
    """Return the runs with no summary, and imported logs at step 0, where 0.1.0 put any without a reward."""
    is_log = (_FROM_SPEC["source"] == "import") & (_FROM_SPEC["kind"] == "train")
    is_due = runs.c.summary.is_(None) | (is_log & (runs.c.summary["step"].as_integer() == 0))
    return list(connection.scalars(select(runs.c.number).where(is_due)))


def change(connection: Connection, run: int, when: Collection[str] | None = None, **values: Any) -> bool:
    """Update a run's columns, and return whether it was updated.

    With `when`, only a run in one of those statuses is updated, which makes a change of status safe from
    races.
    """
    statement = update(runs).where(runs.c.number == run).values(**values)
    if when is not None:
        statement = statement.where(runs.c.status.in_(when))
    return connection.execute(statement).rowcount == 1


def add_provenance(connection: Connection, run: int, facts: Row) -> None:
    """Merge `facts` into a run's provenance."""
    known = connection.scalar(select(runs.c.provenance).where(runs.c.number == run))
    change(connection, run, provenance={**(known or {}), **facts})


def begin_attempt(
    connection: Connection, run: int, number: int, first_step: int = 0, evaluates_anew: bool = False
) -> None:
    """Record a new attempt, which supersedes the earlier ones' results from `first_step` on."""
    values = {"run": run, "number": number, "first_step": first_step, "last_event": 0, "event_offset": 0}
    connection.execute(insert(attempts).values(**values, evaluates_anew=evaluates_anew))
    change(connection, run, attempt=number, summary=None)


def attempt(connection: Connection, run: int, number: int) -> Row:
    return _rows(connection, select(attempts).where(attempts.c.run == run, attempts.c.number == number))[0]


def mark_stored(connection: Connection, run: int, number: int, last_event: int, event_offset: int) -> None:
    """Record how far an attempt's events are stored: the last one's number, and the file offset."""
    this_attempt = update(attempts).where(attempts.c.run == run, attempts.c.number == number)
    connection.execute(this_attempt.values(last_event=last_event, event_offset=event_offset))


def put_checkpoint(connection: Connection, run: int, name: str, step: int, path: str) -> None:
    statement = insert(checkpoints).values(run=run, name=name, step=step, path=path)
    connection.execute(statement.on_conflict_do_update(set_={"step": step, "path": path}))


def remove_checkpoints(connection: Connection, run: int, names: Collection[str]) -> None:
    connection.execute(delete(checkpoints).where(checkpoints.c.run == run, checkpoints.c.name.in_(names)))


def list_checkpoints(connection: Connection, run: int) -> list[Row]:
    return checkpoints_of(connection, [run]).get(run, [])


def checkpoints_of(connection: Connection, numbers: Collection[int]) -> dict[int, list[Row]]:
    """Return the checkpoints of many runs, by run number, each list in order of step."""
    # As JSON, since there may be more runs than SQLite takes parameters.
    wanted = select(func.json_each(json.dumps(list(numbers))).table_valued("value").c.value)
    query = select(checkpoints).where(checkpoints.c.run.in_(wanted))
    found = defaultdict(list)
    for row in _rows(connection, query.order_by(checkpoints.c.step, checkpoints.c.name)):
        found[row["run"]].append(row)
    return dict(found)
