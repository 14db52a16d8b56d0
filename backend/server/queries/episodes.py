"""Reading a run's episodes: group by group, or as JSON."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from pydantic_core import to_json
from sqlalchemy import Connection

from rollboard.backend.core.diffs import observation_changes
from rollboard.backend.core.episodes import Turn
from rollboard.backend.core.packing import unpack_turns, without_prompts
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.replay import BriefTurn, Group, Groups, Member
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.backend.server.queries.lookup import find_packed_episode
from rollboard.storage import episodes, groups
from rollboard.storage.database import Database, Row

_CHUNK_BYTES = 2**20


def find_groups(connection: Connection, run: int, wanted: GroupFilter, offset: int, limit: int) -> Groups:
    """Return a page of the groups that match a filter, and how many match in all."""
    conditions = groups.episode_conditions(
        wanted.only, wanted.text.strip(), wanted.min_reward, wanted.max_reward
    )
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


def brief_episode(row: Row) -> StoredEpisode:
    """Return a stored episode without its prompts."""
    return StoredEpisode(**row | {"episode": without_prompts(row["episode"])})


def episode_json(row: Row, is_packed: bool) -> Iterator[bytes]:
    """Yield the JSON of a `StoredEpisode` in chunks, from what `find_packed_episode` returns."""
    return _in_chunks(_json_parts(row, is_packed))


def episode_lines(database: Database, ids: Sequence[int]) -> Iterator[bytes]:
    """Yield episodes as JSON lines, in chunks, with no transaction open between them."""

    def parts() -> Iterator[bytes]:
        for number in ids:
            with database.reading() as connection:
                row = find_packed_episode(connection, number)
            # Escaped to ASCII, or a reader might take U+2028 in a reply for the end of a line.
            yield from _json_parts(row, is_packed=False, ensure_ascii=True)
            yield b"\n"

    return _in_chunks(parts())


def _json_parts(row: Row, is_packed: bool, ensure_ascii: bool = False) -> Iterator[bytes]:
    """Yield the JSON a turn at a time, since all of a long episode's prompts would fill the memory."""
    dump = partial(to_json, ensure_ascii=ensure_ascii, inf_nan_mode="null")
    stored, turns = (
        StoredEpisode(**row | {"episode": row["episode"] | {"turns": []}}),
        row["episode"]["turns"],
    )
    yield dump(stored, exclude={"episode"}).removesuffix(b"}") + b',"episode":'
    yield dump(stored.episode, exclude={"turns"}).removesuffix(b"}") + b',"turns":['
    for place, turn in enumerate(turns if is_packed else map(Turn.model_validate, unpack_turns(turns))):
        yield (b"," if place else b"") + dump(turn)
    yield b"]}}"


def _in_chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _build_group(connection: Connection, matches: dict[int, bool]) -> Group:
    """Build a group, best reward first. A policy's identical episodes become one member, with a count."""
    duplicates = defaultdict(list)
    for row in episodes.get_many(connection, matches):
        duplicates[row["policy"], row["transcript"]].append(row)
    members = [
        _build_member(brief_episode(first), 1 + len(rest), matches[first["id"]])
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
    return Member(
        **summary, times=times, matches=matches, error=episode.error, turns=own, notes=episode.notes
    )
