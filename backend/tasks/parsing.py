"""Finding the JSON action in whatever a model wrote."""

import json
import re

from pydantic import TypeAdapter

from rollboard.backend.episodes import JsonObject, require_storable

# Each failed try may scan the rest of the reply, so the tries are bounded.
_MAX_TRIES = 32
_OBJECT = TypeAdapter(JsonObject)
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}]', re.DOTALL)


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for token in _TOKENS.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token.group(), 0)
        if depth == 0:
            return token.end()
    return None


def first_json_object(text: str) -> JsonObject | None:
    """The first outermost JSON object, in prose or a code fence. One that is still open gives None."""
    end: int | None = 0
    for _ in range(_MAX_TRIES):
        start = text.find("{", end)
        if start < 0 or (end := _closing_brace(text, start)) is None:
            return None
        try:
            found = require_storable(_OBJECT.validate_json(text[start:end]))
            json.dumps(found, allow_nan=False)  # NaN and Infinity could not be sent or stored.
        except ValueError:
            continue
        return found
    return None
