"""Reading a run's curves: in full, or only the points written since a cursor."""

import re
from collections.abc import Collection

from sqlalchemy import Connection

from rollboard.backend.schemas.curves import Curve, RunCurves
from rollboard.storage import metrics
from rollboard.storage.database import Row

_CURSOR = re.compile(r"(\w+\.[0-9]{1,10})\.([0-9]{1,10})")


def cursor_of(run: Row) -> str:
    """Return a cursor for the run's metrics as they are now: its id, attempt and number of writes."""
    return f"{run['id']}.{run['attempt']}.{run['metric_writes']}"


def read_curves(
    connection: Connection, run: Row, names: Collection[str] | None, after: str = ""
) -> RunCurves:
    """Return the points written since the cursor `after`, or the full curves if it cannot be used."""
    write = _parse_cursor(after, run)
    found = metrics.read(connection, run["number"], names, write)
    return RunCurves({name: Curve(*each) for name, each in found.items()}, cursor_of(run), write is None)


def _parse_cursor(cursor: str, run: Row) -> int | None:
    """Return a cursor's write number, or None if new points would not bring its holder up to date.

    That is so for an earlier attempt's cursor, since a later attempt may have hidden old points.
    """
    parts = _CURSOR.fullmatch(cursor)
    if parts is None or parts[1] != f"{run['id']}.{run['attempt']}" or int(parts[2]) > run["metric_writes"]:
        return None
    return int(parts[2])
