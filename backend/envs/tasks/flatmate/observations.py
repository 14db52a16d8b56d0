"""Reading a flat-share observation. A field that is absent or of another shape reads as empty."""

import re
from dataclasses import dataclass
from itertools import pairwise

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.tasks.flatmate.contract import Visit

_BROKER = re.compile(r"(assistant|broker|agent)\s*(:|$)", re.IGNORECASE)
_STABLE_FIELDS = (
    "status",
    "scenario_id",
    "phase",
    "last_user_message",
    "available_tools",
    "remaining_required_fields",
    "selected_posts",
    "prerequisites_satisfied",
    "violations",
)
_RESULT_KEYS = ("tool", "success", "post_id", "post_ids", "matches", "calendar_slots", "slot_matches")


@dataclass(frozen=True)
class Call:
    """One tool call from the observation's trace, with the posts or the visit that it named."""

    tool: str
    succeeded: bool
    posts: list[str]
    visit: Visit


def as_object(value: JsonValue) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else ""


def as_list(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else []


def as_texts(value: JsonValue) -> list[str]:
    """Return a list's non-empty strings, each once, in order."""
    return [*dict.fromkeys(filter(None, map(as_text, as_list(value))))]


def calls(observation: JsonObject) -> list[Call]:
    """Return the tool calls so far, oldest first."""
    found = []
    for entry in map(as_object, as_list(observation.get("tool_trace"))):
        arguments, succeeded = as_object(entry.get("args")), bool(entry.get("success"))
        visit = (as_text(arguments.get("post_id")), as_text(arguments.get("time_text")))
        found.append(Call(as_text(entry.get("tool")), succeeded, as_texts(arguments.get("post_ids")), visit))
    return found


def results(observation: JsonObject, key: str) -> list[JsonValue]:
    """Return what successful tool calls have returned under a key, oldest first."""
    entries = map(as_object, as_list(observation.get("tool_results")))
    return [entry[key] for entry in entries if key in entry and entry.get("success")]


def latest_result(observation: JsonObject, tool: str, key: str) -> JsonValue:
    """Return a key of one tool's latest successful result, for keys that other tools may echo."""
    entries = map(as_object, reversed(as_list(observation.get("tool_results"))))
    return next((each.get(key) for each in entries if each.get("tool") == tool and each.get("success")), None)


def exchanges(observation: JsonObject) -> list[tuple[str, str]]:
    """Return each of the broker's messages with its answer.

    The contract does not name the keys of a history entry, so all of an entry's values are read.
    """
    entries = [
        as_texts([*entry.values()] if isinstance(entry, dict) else [entry])
        for entry in as_list(observation.get("conversation_history"))
    ]
    return [
        (" ".join(said), " ".join(answer))
        for said, answer in pairwise(entries)
        if any(map(_BROKER.match, said))
    ]


def is_satisfied(observation: JsonObject, prerequisite: str) -> bool:
    return bool(as_object(observation.get("prerequisites_satisfied")).get(prerequisite))


def bookings(observation: JsonObject) -> list[Visit]:
    """Return the booked visits, each once."""
    entries = map(as_object, as_list(observation.get("booked_visits")))
    return [
        *dict.fromkeys((as_text(each.get("post_id")), as_text(each.get("time"))) for each in entries if each)
    ]


def violations(observation: JsonObject) -> set[str]:
    return set(as_texts(observation.get("violations")))


def stable_part(observation: JsonObject) -> JsonObject:
    """Return the part of an observation that a replay must repeat.

    It leaves out unknown keys, which may be clocks, and the logs, which repeat earlier observations.
    """
    stable = {name: observation[name] for name in _STABLE_FIELDS if name in observation}
    if result := as_object(observation.get("last_tool_result")):
        stable["last_tool_result"] = {key: result[key] for key in _RESULT_KEYS if key in result}
    if booked := bookings(observation):
        stable["booked_visits"] = [{"post_id": post, "time": slot} for post, slot in booked]
    return stable
