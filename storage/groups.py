"""Querying episodes by group. In training, a group is the rollouts of one scenario at one step."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Integer, Text, and_, cast, func, select, true, tuple_

from rollboard.storage.details import searchable
from rollboard.storage.schema import episode_details, episodes, is_current

_e, _details = episodes.c, episode_details.c
# Outside training there are no groups, so episodes are grouped by their case.
_GROUP = func.coalesce(cast(_e.group, Text), _e.scenario_key)
_KINDS: dict[str, ColumnElement[bool]] = {
    "invalid": _e.outcome == "invalid",
    "unscored": _e.outcome == "unscored",
    "cut_off": _details.cut_off.is_(True),
    "success": _e.success.is_(True),
    "failure": _e.success.is_(False),
}
_TIE_TOLERANCE = 1e-8


def _in_split(run: int, split: str) -> list[ColumnElement[bool]]:
    return [_e.run == run, _e.split == split, is_current(episodes)]


def episode_conditions(
    kinds: Collection[str], text: str, lowest: float | None, highest: float | None
) -> list[ColumnElement[bool]]:
    """Return the SQL conditions that an episode must all meet to match, for `search`."""
    conditions = [_KINDS[kind] for kind in kinds if kind in _KINDS]
    conditions += [func.instr(_details.text, searchable(text)) > 0] if text else []
    conditions += [_e.reward >= lowest] if lowest is not None else []
    return conditions + ([_e.reward <= highest] if highest is not None else [])


def search(
    connection: Connection,
    run: int,
    split: str,
    steps: tuple[int, int],
    scenarios: Collection[str],
    conditions: Sequence[ColumnElement[bool]],
    only_tied: bool,
    page: slice,
) -> tuple[int, list[list[tuple[int, bool]]]]:
    """Find the groups in which some episode meets all the conditions.

    Returns how many there are and, for each group on the page, its episodes as (id, whether it matches).
    `only_tied` keeps the groups whose rewards are all equal.
    """
    where = [*_in_split(run, split), _e.step.between(*steps)]
    where += [_e.scenario.in_(scenarios)] if scenarios else []
    matches: Any = func.coalesce(cast(and_(true(), *conditions), Integer), 0)
    having = [func.max(matches) == 1]
    if only_tied:
        having += [func.max(_e.reward) - func.min(_e.reward) < _TIE_TOLERANCE, func.count(_e.reward) > 1]
    needs_details = episode_details in select(matches).get_final_froms()
    source = episodes.join(episode_details) if needs_details else episodes
    found = select(_e.step, _GROUP).select_from(source).where(*where)
    found = found.group_by(_e.step, _GROUP).having(*having).order_by(_e.step, func.min(_e.id))
    keys = connection.execute(found).all()
    members: dict[tuple[int, str], list[tuple[int, bool]]] = {(step, group): [] for step, group in keys[page]}
    on_page = [_e.step.in_({step for step, _ in members}), tuple_(_e.step, _GROUP).in_(members)]
    query = select(_e.step, _GROUP, _e.id, matches).select_from(source).where(*where, *on_page)
    for step, group, episode, does_match in connection.execute(query.order_by(_e.id)):
        members[step, group].append((episode, bool(does_match)))
    return len(keys), list(members.values())


def scenario_names(connection: Connection, run: int, split: str) -> list[str]:
    return sorted(connection.scalars(select(_e.scenario).where(*_in_split(run, split)).distinct()))


def totals(connection: Connection, run: int, split: str, first_step: int = 0) -> Sequence[Sequence[Any]]:
    """Return counts and reward totals of each group's scored episodes, in the order played."""
    query = select(
        _e.step,
        func.min(_e.scenario).label("scenario"),
        func.count().label("scored"),
        func.sum(cast(_e.outcome == "invalid", Integer)).label("invalid"),
        func.count(_e.success).label("judged"),
        func.coalesce(func.sum(cast(_e.success, Integer)), 0).label("successes"),
        func.min(_e.reward).label("lowest"),
        func.max(_e.reward).label("highest"),
        func.sum(_e.reward).label("total"),
    )
    query = query.where(*_in_split(run, split), _e.step >= first_step, _e.outcome != "unscored")
    query = query.group_by(_e.step, _GROUP).order_by(_e.step, func.min(_e.id))
    return connection.execute(query).all()
