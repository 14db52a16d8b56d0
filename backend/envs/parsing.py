"""Extracting the JSON action from a model's reply, which may also hold prose or code fences."""

import re

from pydantic import TypeAdapter

from rollboard.backend.core.episodes import JsonObject, require_sendable
from rollboard.backend.envs.environment import InvalidAction

# Each failed attempt may scan the rest of the reply, so their number is bounded.
_MAX_ATTEMPTS = 32
_OBJECT = TypeAdapter(JsonObject)
_OBJECT_START = re.compile(r'\{\s*("|$)')
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}]', re.DOTALL)


def _find_object_end(text: str, start: int) -> int | None:
    depth = 0
    for token in _TOKENS.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token.group(), 0)
        if depth == 0:
            return token.end()
    return None


def first_json_object(text: str) -> JsonObject | None:
    """Return the first valid outermost JSON object, or None if there is none or it is still unclosed."""
    # A fenced block is tried on its own too, since the prose before it may leave an object open.
    candidates = [text, *text.split("```", 2 * _MAX_ATTEMPTS)[1::2]]
    return next((found for each in candidates if (found := _first_object_in(each)) is not None), None)


def has_json_object(text: str) -> bool:
    """Return whether the text holds a complete JSON object. Tasks use it as `Task.is_complete`."""
    return first_json_object(text) is not None


def require_json_object(text: str) -> JsonObject:
    """Return the first JSON object in the text, or raise InvalidAction."""
    if (found := first_json_object(text)) is None:
        raise InvalidAction("The reply holds no complete, valid JSON object.")
    return found


def _first_object_in(text: str) -> JsonObject | None:
    end = 0
    for _ in range(_MAX_ATTEMPTS):
        if (start := text.find("{", end)) < 0:
            return None
        if (closed := _find_object_end(text, start)) is None:
            if _OBJECT_START.match(text, start):
                return None
            end = start + 1  # A stray brace in prose.
            continue
        end = closed
        try:
            return require_sendable(_OBJECT.validate_json(text[start:end]))
        except ValueError:
            continue
    return None
