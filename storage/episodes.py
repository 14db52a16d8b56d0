"""Storing and reading episodes: from training, validation, held-out cases, the inspector and forks.

A row holds the complete episode as packed JSON, which is large, beside small columns copied from it. A
summary is a row without that JSON. Lists and statistics use only summaries; `get` and `get_many` add it.

A run's own rows are only ever added, until it is deleted. Those that a resumed run has superseded stay, and
lists and counts hide them with `schema.is_current`. The server's `ingest.episode_row` builds the rows, and
`storage.groups` queries them by group.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Double, Select, delete, exists, func, insert, select, update

from rollboard.storage.database import Row
from rollboard.storage.schema import episode_details, episodes, episodes_to_pack, forks, is_current, runs


@cache
def _select_summaries() -> Select[Any]:
    columns = [column for column in episodes.c if column.name != "episode"]
    details = (episode_details.c.transcript, episode_details.c.cut_off)
    return (
        select(*columns, *details, runs.c.id.label("run_id")).join_from(episodes, runs).join(episode_details)
    )


def _rows(connection: Connection, query: Select[Any]) -> list[Row]:
    found = connection.execute(query.order_by(episodes.c.id))
    names = list(found.keys())  # Several times faster than SQLAlchemy's own mappings.
    return [dict(zip(names, row, strict=True)) for row in found.all()]


def add(connection: Connection, rows: Sequence[Row]) -> list[int]:
    """Insert episodes, each with its `details`, and return their ids in the same order."""
    if not rows:
        return []
    own = [{name: value for name, value in row.items() if name != "details"} for row in rows]
    ids = list(
        connection.scalars(insert(episodes).returning(episodes.c.id, sort_by_parameter_order=True), own)
    )
    details = [{"episode": each, **row["details"]} for each, row in zip(ids, rows, strict=True)]
    connection.execute(insert(episode_details), details)
    return ids


def has_unpacked(connection: Connection) -> bool:
    return connection.scalar(select(episodes_to_pack).limit(1)) is not None


def pack_next(connection: Connection, pack: Callable[[Row], Row]) -> bool:
    """Pack one episode that an earlier release stored in full. Return False if none was left."""
    if (number := connection.scalar(select(func.min(episodes_to_pack.c.episode)))) is None:
        return False
    stored = connection.execute(select(episodes.c.episode).where(episodes.c.id == number)).scalar_one()
    if len(stored["turns"]) > 1:
        connection.execute(update(episodes).where(episodes.c.id == number).values(episode=pack(stored)))
    connection.execute(delete(episodes_to_pack).where(episodes_to_pack.c.episode == number))
    return True


def summaries(
    connection: Connection, run: int, split: str, step: int | None = None, policy: str | None = None
) -> list[Row]:
    """Return the summaries of a split's current episodes, in the order stored."""
    query = _select_summaries().where(episodes.c.run == run, episodes.c.split == split, is_current(episodes))
    query = query if policy is None else query.where(episodes.c.policy == policy)
    return _rows(connection, query if step is None else query.where(episodes.c.step == step))


def first_of_each_policy(connection: Connection, numbers: Collection[int]) -> list[Row]:
    """Return the summary of each policy's first held-out episode in each of these runs."""
    held_out = (episodes.c.run.in_(numbers), episodes.c.split == "held_out", is_current(episodes))
    firsts = select(func.min(episodes.c.id)).where(*held_out).group_by(episodes.c.run, episodes.c.policy)
    return _rows(connection, _select_summaries().where(episodes.c.id.in_(firsts.correlate(None))))


def first_played(connection: Connection, run: int) -> int | None:
    """Return the id of the run's first scored episode, not counting forks and saved conversations."""
    own = (
        episodes.c.run == run,
        episodes.c.split.not_in(("fork", "inspector")),
        episodes.c.reward.is_not(None),
    )
    found: int | None = connection.scalar(select(func.min(episodes.c.id)).where(*own))
    return found


def get_many(connection: Connection, ids: Collection[int]) -> list[Row]:
    """Return the rows with these ids, each with its complete episode, in order of id."""
    query = _select_summaries().add_columns(episodes.c.episode)
    return _rows(connection, query.where(episodes.c.id.in_(ids)))


def get(connection: Connection, episode_id: int) -> Row | None:
    """Return one row with its complete episode, or None."""
    return next(iter(get_many(connection, [episode_id])), None)


def count(connection: Connection, run: int, split: str) -> int:
    query = select(func.count()).where(episodes.c.run == run, episodes.c.split == split, is_current(episodes))
    return connection.execute(query).scalar_one()


def has_any(connection: Connection, run: int, split: str) -> bool:
    return bool(connection.scalar(select(exists().where(episodes.c.run == run, episodes.c.split == split))))


def current_ids(connection: Connection, run: int) -> list[int]:
    query = select(episodes.c.id).where(episodes.c.run == run, is_current(episodes))
    return list(connection.scalars(query.order_by(episodes.c.id)))


def held_out_means(connection: Connection, run: int, policy: str) -> Row:
    """Return a policy's mean held-out reward and success, and its number of unscored episodes.

    Unscored episodes have neither a reward nor a success, so they are in neither mean. A scenario's samples
    are averaged first, as in a comparison.
    """
    query = select(
        func.avg(episodes.c.reward).label("reward"),
        func.avg(episodes.c.success, type_=Double).label("success"),
        (func.count() - func.count(episodes.c.reward)).label("unscored"),
    ).where(episodes.c.run == run, episodes.c.split == "held_out", episodes.c.policy == policy)
    cases = query.where(is_current(episodes)).group_by(episodes.c.scenario_key).subquery()
    means = select(
        func.avg(cases.c.reward).label("reward"),
        func.avg(cases.c.success).label("success"),
        func.coalesce(func.sum(cases.c.unscored), 0).label("unscored"),
    )
    return dict(connection.execute(means).mappings().one())


def first_of_each_case(connection: Connection, run: int) -> dict[str, int]:
    """Map each scenario key to the id of its first scored episode, in any split but "fork"."""
    query = select(episodes.c.scenario_key, func.min(episodes.c.id).label("first"))
    query = query.where(episodes.c.run == run, episodes.c.outcome != "unscored", episodes.c.split != "fork")
    return dict(connection.execute(query.group_by(episodes.c.scenario_key).order_by("first")).all())


def first_unscored(connection: Connection, run: int) -> tuple[int, Row] | None:
    """Return how many of the run's episodes are unscored, with the first of them, or None if none is."""
    query = select(func.count(), func.min(episodes.c.id)).where(episodes.c.split != "fork")
    query = query.where(episodes.c.run == run, episodes.c.outcome == "unscored", is_current(episodes))
    total, first_id = connection.execute(query).one()
    first = get(connection, first_id) if total else None
    return None if first is None else (total, first)


def remove(connection: Connection, episode: int) -> None:
    """Delete one episode and, by cascade, its details and its links to forks."""
    connection.execute(delete(episodes).where(episodes.c.id == episode))


def add_fork(connection: Connection, episode: int, parent: int, turn: int) -> None:
    """Record that `episode` repeats `parent` up to `turn`."""
    connection.execute(insert(forks).values(episode=episode, parent=parent, turn=turn))


def related_forks(connection: Connection, episode: int) -> list[Row]:
    """Return the fork that made this episode, if any, and the forks made from it."""
    query = select(forks, episodes.c.policy).join_from(forks, episodes, forks.c.episode == episodes.c.id)
    return _rows(connection, query.where((forks.c.episode == episode) | (forks.c.parent == episode)))
