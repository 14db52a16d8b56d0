"""A run's curves: whole, or only what has come since a cursor."""

import re
from collections.abc import Collection

from sqlalchemy import Connection

from rollboard.backend.schemas.curves import Curve, RunCurves
from rollboard.storage import metrics
from rollboard.storage.database import Row

_CURSOR = re.compile(r"(\w+\.[0-9]{1,10})\.([0-9]{1,10})")


def cursor_of(run: Row) -> str:
    return f"{run['id']}.{run['attempt']}.{run['metric_writes']}"


def read_curves(
    connection: Connection, run: Row, names: Collection[str] | None, after: str = ""
) -> RunCurves:
    write = _write_named_by(after, run)
    found = metrics.read(connection, run["number"], names, write)
    return RunCurves({name: Curve(*each) for name, each in found.items()}, cursor_of(run), write is None)


def _write_named_by(cursor: str, run: Row) -> int | None:
    """None if new points would not bring its holder up to date: a later attempt may have hidden old ones."""
    parts = _CURSOR.fullmatch(cursor)
    if parts is None or parts[1] != f"{run['id']}.{run['attempt']}" or int(parts[2]) > run["metric_writes"]:
        return None
    return int(parts[2])
