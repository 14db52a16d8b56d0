"""Sweeps. A run belongs to one through its `sweep` and `cell` columns."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, or_, select

from rollboard.storage.database import Row
from rollboard.storage.schema import runs, sweeps


def add(connection: Connection, **values: Any) -> None:
    connection.execute(insert(sweeps).values(values))


def find(connection: Connection, reference: str | None = None) -> list[Row]:
    """Return the sweeps with this id or name, or all, newest first, with their runs counted by status."""
    query = select(sweeps).order_by(sweeps.c.created_at.desc())
    counting = select(runs.c.sweep, runs.c.status, func.count()).group_by(runs.c.sweep, runs.c.status)
    if reference is not None:
        query = query.where(or_(sweeps.c.id == reference, sweeps.c.name == reference))
    counts = defaultdict[str, dict[str, int]](dict)
    for sweep, status, count in connection.execute(counting.where(runs.c.sweep.is_not(None))):
        counts[sweep][status] = count
    return [{**row, "statuses": counts[row["id"]]} for row in connection.execute(query).mappings()]


def id_by_request_key(connection: Connection, key: str | None) -> str | None:
    return connection.scalar(select(sweeps.c.id).where(sweeps.c.request_key == key)) if key else None


def remove_empty(connection: Connection) -> None:
    """Delete the sweeps that have no run left."""
    connection.execute(delete(sweeps).where(~exists().where(runs.c.sweep == sweeps.c.id)))
