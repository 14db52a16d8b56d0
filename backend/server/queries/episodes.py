"""Reading a run's episodes: group by group, or all as JSON lines."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from rollboard.backend.core.diffs import observation_changes
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.replay import BriefTurn, Group, Groups, Member
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.backend.server.queries.lookup import find_episode
from rollboard.storage import episodes, groups
from rollboard.storage.database import Database

_EPISODE_BATCH_SIZE = 200


def find_groups(connection: Connection, run: int, wanted: GroupFilter, offset: int, limit: int) -> Groups:
    """Return a page of the groups that match a filter, and how many match in all."""
    conditions = groups.episode_conditions(wanted.only, wanted.text, wanted.min_reward, wanted.max_reward)
    total, found = groups.search(
        connection,
        run,
        wanted.split,
        wanted.steps,
        wanted.scenario,
        conditions,
        "tied" in wanted.only,
        slice(offset, offset + limit),
    )
    return Groups(total=total, groups=[_build_group(connection, dict(members)) for members in found])


def episode_lines(database: Database, ids: Sequence[int]) -> Iterator[str]:
    """Yield episodes as JSON lines, in batches, with no transaction open between batches."""
    for start in range(0, len(ids), _EPISODE_BATCH_SIZE):
        with database.reading() as connection:
            found = [find_episode(connection, each) for each in ids[start : start + _EPISODE_BATCH_SIZE]]
        # Escaped to ASCII, or a reader might take U+2028 in a reply for the end of a line.
        yield "".join(f"{each.model_dump_json(ensure_ascii=True)}\n" for each in found)


def _build_group(connection: Connection, matches: dict[int, bool]) -> Group:
    """Build a group, best reward first. A policy's identical episodes become one member, with a count."""
    duplicates = defaultdict(list)
    for row in episodes.get_many(connection, matches):
        duplicates[row["policy"], row["transcript"]].append(row)
    members = [
        _build_member(StoredEpisode(**first), 1 + len(rest), matches[first["id"]])
        for first, *rest in duplicates.values()
    ]
    return Group(members=sorted(members, key=lambda each: math.inf if each.reward is None else -each.reward))


def _build_member(stored: StoredEpisode, times: int, matches: bool) -> Member:
    episode, turns = stored.episode, []
    before = episode.first_observation or {}
    for turn in episode.turns:
        same = turn.model_dump(
            include={
                "action",
                "invalid_reason",
                "reward",
                "advantage",
                "player",
                "discounted_reward",
                "credit_reason",
            }
        )
        answer = observation_changes(before, turn.observation) if turn.observation else None
        turns.append(
            BriefTurn(reply=turn.reply.text, finish_reason=turn.reply.finish_reason, answer=answer, **same)
        )
        before = turn.observation or before
    own = turns[len(episode.scenario.prefix) :]
    summary = stored.model_dump(exclude={"episode"})
    return Member(**summary, times=times, matches=matches, error=episode.error, turns=own)
