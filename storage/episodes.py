"""Episodes: from training, validation, held-out cases and the inspector."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, func, insert, select

from rollboard.storage.database import Row
from rollboard.storage.schema import episodes, is_current, runs


def _summaries() -> Select[Any]:
    columns = [column for column in episodes.c if column.name != "episode"]
    return select(*columns, runs.c.id.label("run_id")).join_from(episodes, runs)


def add(connection: Connection, rows: Sequence[Row]) -> None:
    if rows:
        connection.execute(insert(episodes), rows)


def summaries(connection: Connection, run: int, split: str, step: int | None = None) -> list[Row]:
    query = _summaries().where(episodes.c.run == run, episodes.c.split == split, is_current(episodes))
    if step is not None:
        query = query.where(episodes.c.step == step)
    return [dict(row) for row in connection.execute(query.order_by(episodes.c.id)).mappings()]


def whole(connection: Connection, episode_id: int) -> Row | None:
    query = _summaries().add_columns(episodes.c.episode).where(episodes.c.id == episode_id)
    row = connection.execute(query).mappings().first()
    return None if row is None else dict(row)


def count(connection: Connection, run: int, split: str) -> int:
    query = select(func.count()).where(episodes.c.run == run, episodes.c.split == split, is_current(episodes))
    return connection.execute(query).scalar_one()


def first_unscored(connection: Connection, run: int) -> tuple[int, Row] | None:
    """How many of the run's episodes are unscored, and the first of them."""
    query = select(func.count(), func.min(episodes.c.id))
    query = query.where(episodes.c.run == run, episodes.c.outcome == "unscored", is_current(episodes))
    total, first_id = connection.execute(query).one()
    first = whole(connection, first_id) if total else None
    return None if first is None else (total, first)
