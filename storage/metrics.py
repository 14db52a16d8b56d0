"""Metric points, packed in blocks so that a curve is read in a few rows.

Each point carries the number of the write that added it, so a live chart can ask for only what is new.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, LargeBinary, bindparam, cast, delete, exists, select, update
from sqlalchemy.dialects.sqlite import insert

from rollboard.storage.schema import attempts, metric_blocks, metric_names, runs

# Both are part of the stored format. A full block fits one page of the file.
_BLOCK_STEPS = 256
_POINT = np.dtype([("offset", "u1"), ("write", "<u4"), ("value", "<f8")])

StepsAndValues = tuple[NDArray[np.int64], NDArray[np.float64]]

_blocks = metric_blocks.c
_new = insert(metric_blocks)
_APPEND = _new.on_conflict_do_update(
    index_elements=list(metric_blocks.primary_key),
    set_={
        "points": cast(_blocks.points.op("||")(_new.excluded.points), LargeBinary),
        "last_write": _new.excluded.last_write,
    },
)
_NAMED = select(metric_names).where(metric_names.c.name.in_(bindparam("names")))
_OF_RUN = select(_blocks.metric, _blocks.attempt, _blocks.block, _blocks.points).where(
    _blocks.run == bindparam("run")
)
# Two queries with no ORDER BY, so that each uses its own index.
_OF_METRICS = _OF_RUN.where(_blocks.metric.in_(bindparam("metrics")))
_WRITTEN_AFTER = _OF_RUN.where(_blocks.last_write > bindparam("after"))
_ATTEMPTS = select(attempts.c.number, attempts.c.first_step).where(attempts.c.run == bindparam("run"))


def add(connection: Connection, run: int, attempt: int, step: int, values: Mapping[str, float]) -> None:
    """Append the metrics of one step."""
    steps = np.array([step], np.int64)
    add_curves(connection, run, attempt, {name: (steps, np.array([each])) for name, each in values.items()})


def add_curves(connection: Connection, run: int, attempt: int, curves: Mapping[str, StepsAndValues]) -> None:
    """Append points to several curves, as one numbered write. A step written again has its newest value."""
    if not curves:
        return
    connection.execute(insert(metric_names).on_conflict_do_nothing(), [{"name": name} for name in curves])
    counting = update(runs).where(runs.c.number == run).values(metric_writes=runs.c.metric_writes + 1)
    write = connection.execute(counting.returning(runs.c.metric_writes)).scalar_one()
    rows = [
        {
            "run": run,
            "metric": metric,
            "attempt": attempt,
            "block": block,
            "last_write": write,
            "points": points,
        }
        for metric, name in connection.execute(_NAMED, {"names": list(curves)})
        for block, points in _pack(*curves[name], write)
    ]
    connection.execute(_APPEND, rows)


def remove_all(connection: Connection, run: int) -> None:
    """Delete a run's points. Begin a new attempt too, so that readers' cursors lapse."""
    connection.execute(delete(metric_blocks).where(_blocks.run == run))


def _pack(steps: NDArray[np.int64], values: NDArray[np.float64], write: int) -> Iterator[tuple[int, bytes]]:
    points = np.empty(len(steps), _POINT)
    blocks, points["offset"] = np.divmod(steps, _BLOCK_STEPS)
    points["write"], points["value"] = write, values
    for start, end in pairwise([0, *np.flatnonzero(blocks[1:] != blocks[:-1]) + 1, len(steps)]):
        yield int(blocks[start]), points[start:end].tobytes()


def names_of(connection: Connection, run: int) -> list[str]:
    is_logged = exists().where(_blocks.run == run, _blocks.metric == metric_names.c.id)
    return list(connection.scalars(select(metric_names.c.name).where(is_logged).order_by("name")))


def read(
    connection: Connection, run: int, names: Collection[str] | None = None, after_write: int | None = None
) -> dict[str, StepsAndValues]:
    """Return the named curves, or all, as arrays in order of step.

    Points that a later attempt has superseded are left out, and so are empty curves. With `after_write`,
    only the points of later writes are returned.
    """
    wanted = names_of(connection, run) if names is None else list(names)
    named: dict[int, str] = dict(connection.execute(_NAMED, {"names": wanted}).all())
    if after_write is None:
        rows = connection.execute(_OF_METRICS, {"run": run, "metrics": list(named)}).all()
    else:
        rows = connection.execute(_WRITTEN_AFTER, {"run": run, "after": after_write}).all()
    starts = connection.execute(_ATTEMPTS, {"run": run}).all()
    curves = {
        named[metric]: _unpack(list(blocks), starts, after_write)
        for metric, blocks in groupby(sorted(rows, key=lambda row: row[:3]), key=lambda row: row[0])
        if metric in named
    }
    return {name: curves[name] for name in sorted(curves) if len(curves[name][0])}


def _unpack(
    blocks: Sequence[Sequence[Any]], starts: Sequence[Sequence[int]], after_write: int | None
) -> StepsAndValues:
    _, attempt_numbers, block_numbers, packed = zip(*blocks, strict=True)
    points = np.frombuffer(b"".join(packed), _POINT)
    counts = [len(each) // _POINT.itemsize for each in packed]
    steps = np.repeat(np.array(block_numbers, np.int64) * _BLOCK_STEPS, counts) + points["offset"]
    is_kept = np.full(len(points), True) if after_write is None else points["write"] > after_write
    for attempt, first_step in starts:
        if attempt > attempt_numbers[0]:
            is_kept &= (np.repeat(attempt_numbers, counts) >= attempt) | (steps < first_step)
    steps, values = steps[is_kept], points["value"][is_kept]
    if (steps[1:] > steps[:-1]).all():
        return steps, values
    steps, newest = np.unique(steps[::-1], return_index=True)
    return steps, values[::-1][newest]
