"""Finding what differs between two observations, two JSON values or two episodes."""

import json
from collections.abc import Iterator
from os.path import commonprefix

from pydantic import JsonValue

from rollboard.backend.core.episodes import Episode, JsonObject, Turn

_MAX_CHARACTERS = 300
_ABSENT = "absent"


def observation_changes(before: JsonObject, now: JsonObject) -> JsonObject:
    """Return the fields that changed between two observations, for display.

    A list or a long text that only grew gives its new part, and an object the fields that changed inside it.
    """
    changed: JsonObject = {}
    for name, value in now.items():
        old = before.get(name)
        if added := _added_part(old, value):
            changed[f"{name}, added"] = added
        elif isinstance(old, dict) and isinstance(value, dict) and old.keys() == value.keys():
            changed |= {f"{name}.{key}": each for key, each in value.items() if each != old[key]}
        elif name not in before or value != old:
            changed[name] = value
    return changed | {f"{name}, removed": value for name, value in before.items() if name not in now}


def _added_part(old: JsonValue, new: JsonValue) -> JsonValue:
    """Return the new end of a list or a long text that only grew, or else something false."""
    if isinstance(old, list) and isinstance(new, list) and old and new[: len(old)] == old:
        return new[len(old) :]
    if isinstance(old, str) and isinstance(new, str) and len(old) > _MAX_CHARACTERS and new.startswith(old):
        return new[len(old) :]
    return None


def differing_fields(stored: JsonValue, now: JsonValue, path: str) -> Iterator[tuple[str, str, str]]:
    """Yield the path and both values, as JSON text, of each field that differs, in `stored`'s order."""
    parts: list[dict[str, JsonValue]]
    if isinstance(stored, dict) and isinstance(now, dict):
        parts = [{f"{path}.{key}": value for key, value in each.items()} for each in (stored, now)]
    elif isinstance(stored, list) and isinstance(now, list):
        parts = [{f"{path}[{index}]": value for index, value in enumerate(each)} for each in (stored, now)]
    else:
        if stored != now and json.dumps(stored) != json.dumps(now):  # 1 is 1.0, and NaN is NaN.
            yield path, *_excerpts(format_json(stored, None), format_json(now, None))
        return
    for name in {**parts[0], **parts[1]}:
        if all(name in each for each in parts):
            yield from differing_fields(parts[0][name], parts[1][name], name)
        else:
            old, new = (format_json(each[name]) if name in each else _ABSENT for each in parts)
            yield name, old, new


def format_json(value: JsonValue, limit: int | None = _MAX_CHARACTERS) -> str:
    """Return a value as JSON text, cut after `limit` characters."""
    text = json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[:limit]}..."


def _excerpts(stored: str, now: str) -> tuple[str, str]:
    """Cut two long texts down to the part where they begin to differ."""
    start = max(0, len(commonprefix([stored, now])) - _MAX_CHARACTERS // 2)  # noqa: RUF071 - not paths.
    end = start + _MAX_CHARACTERS

    def excerpt(text: str) -> str:
        return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

    return excerpt(stored), excerpt(now)


def first_differing_turn(a: Episode, b: Episode) -> int | None:
    """Return the number, from 1, of the first turn in which two episodes differ, or None if none does.

    Replies that were parsed to the same action count as equal, however they were worded.
    """
    for number, (one, other) in enumerate(zip(a.turns, b.turns, strict=False), start=1):
        if _action_or_text(one) != _action_or_text(other):
            return number
    return None if len(a.turns) == len(b.turns) else min(len(a.turns), len(b.turns)) + 1


def _action_or_text(turn: Turn) -> JsonValue:
    return turn.reply.text if turn.action is None else turn.action
