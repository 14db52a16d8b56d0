"""The `flatmate` policies that need no model. Each is a function of one observation."""

import random
from collections.abc import Sequence
from itertools import pairwise

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate import observations as read
from rollboard.backend.envs.tasks.flatmate.contract import ARGUMENTS, Visit
from rollboard.backend.envs.tasks.flatmate.observations import as_object, as_texts
from rollboard.backend.envs.tasks.flatmate.prompt import call, say
from rollboard.backend.envs.tasks.flatmate.situation import AGREEMENT, NOTHING, read_situation

_TOOL_AFTER = {
    NOTHING: contract.STORE_BUYER,
    contract.STORE_BUYER: contract.SEARCH,
    contract.SEARCH: contract.MATCH,
    contract.MATCH: contract.COMMUTE,
    contract.COMMUTE: contract.CALENDAR,
    AGREEMENT: contract.CONTACT,
    contract.CONTACT: contract.BOOK,
}
_SELLER_TOOL_AFTER = dict(pairwise((contract.CLOSE, *contract.TOOLS["seller"])))
_DEAD_END = "Is there anything else I can do?"
_SMALL_TALK = ("Okay.", "I see.", "Thank you.", "One moment.", "Noted.", "Let me think.", "Right.", "Sure.")


def expert(observation: JsonObject) -> str:
    """Return the reply that takes the next step of the usual order."""
    now = read_situation(observation)
    if contract.CHOICES_FIELD in now.missing:
        return _ask_which(now.posts or ())
    if now.missing:
        return _ask_for(now.missing)
    if now.slots is not None:
        return _offer(now.slots[0]) if now.slots else say(_DEAD_END)
    if now.done == contract.SEARCH and not now.posts:
        return call(contract.CLOSE)
    tool = (_SELLER_TOOL_AFTER if observation.get("phase") == "seller" else _TOOL_AFTER).get(now.done)
    return _call(tool, now.posts or (), now.visit) if tool else say(_DEAD_END)


def random_reply(observation: JsonObject, rng: random.Random) -> str:
    """Return any move that can be filled in from what the server has said, whether or not it is due."""
    posts = as_texts(read.latest_result(observation, contract.SEARCH, "post_ids"))
    posts += as_texts([read.latest_result(observation, contract.STORE_SELLER, "post_id")])
    tables = [each for key in ("calendar_slots", "slot_matches") for each in read.results(observation, key)]
    visits = [
        (post, slot) for each in tables for post, slots in as_object(each).items() for slot in as_texts(slots)
    ]
    fields = as_texts(observation.get("remaining_required_fields"))
    subset, visit = _random_subset(posts, rng), rng.choice(visits) if visits else None
    can_fill = {"post_ids": bool(posts), "post_id": bool(visit), "time_text": bool(visit)}
    tools = [tool for tool in as_texts(observation.get("available_tools")) if tool in ARGUMENTS]
    moves = [_call(tool, subset, visit) for tool in tools if all(can_fill[name] for name in ARGUMENTS[tool])]
    moves += [_ask_for(_random_subset(fields, rng))] if fields else []
    moves += [_ask_which(subset)] if posts else []
    moves += [_offer(visit[1])] if visit else []
    return rng.choice(moves or [say(_DEAD_END)])


def junk_reply(_observation: JsonObject, rng: random.Random) -> str:
    return say(" ".join("".join(rng.choices("bjkqvwxz", k=4)) for _ in range(4)))


def empty_reply(observation: JsonObject, _rng: random.Random) -> str:
    """Return small talk, never the same twice in a row, since repeating an action would end the episode."""
    return say(_SMALL_TALK[len(read.exchanges(observation)) % len(_SMALL_TALK)])


def _random_subset(items: list[str], rng: random.Random) -> list[str]:
    return rng.sample(items, rng.randint(1, len(items))) if items else []


def _ask_for(fields: Sequence[str]) -> str:
    return say(f"Please share {', '.join(fields)}")


def _ask_which(posts: Sequence[str]) -> str:
    return say(f"Which of {', '.join(posts)}?")


def _offer(slot: str) -> str:
    return say(f"Please confirm {slot}")


def _call(tool: str, posts: Sequence[str], visit: Visit | None) -> str:
    if "post_ids" in ARGUMENTS[tool]:
        return call(tool, posts=[*posts])
    return call(tool, post=visit[0], time=visit[1]) if ARGUMENTS[tool] and visit else call(tool)
