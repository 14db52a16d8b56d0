"""Reading one cell of a dataset's row, as text or as a conversation."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from rollboard.backend.core.episodes import Message
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, WrittenNumber

MAX_CELL_CHARACTERS = 100_000
_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "human": "user", "gpt": "assistant"}


def find_matches(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Return the names that are wanted, whatever their letter case, spaces, hyphens and underscores."""
    normalized = set(map(_normalize, wanted))
    return [each for each in names if _normalize(each) in normalized]


def get_cell(row: Row, column: str) -> object:
    """Look up a cell by any spelling of its column, since each row of a JSON file has its own keys.

    `a.b` is the key `b` of the object in `a`, unless a column has that very name.
    """
    return _look_up(row.cells, column)


def as_text(row: Row, column: str) -> str:
    """Return a cell as text, with numbers as the file wrote them. It may be empty."""
    value = get_cell(row, column)
    if isinstance(value, list) and len(value) == 1 and (said := _to_message(value[0])):
        value = said["content"] if said["role"] == "assistant" else value  # TRL's form of a completion.
    try:
        return to_text(value)
    except (TypeError, RecursionError):
        raise BadInput(f"{row.place}: {column!r} holds {type(value).__name__} data, not text.") from None


def to_text(value: object) -> str:
    if isinstance(value, WrittenNumber):
        return value.text
    if isinstance(value, str | Decimal) or type(value) is date:
        return str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return json.dumps(value, ensure_ascii=False)


def text_cell(row: Row, column: str) -> str:
    """Return a cell as text. Raises BadInput if it is empty."""
    return check_text(as_text(row, column), row, column)


def conversation_cell(row: Row, column: str) -> list[Message] | None:
    """Return a cell's messages, in OpenAI's or ShareGPT's form, or None if it holds plain text."""
    value = get_cell(row, column)
    if not isinstance(value, list | dict):
        return None
    messages = [message for each in value if (message := _to_message(each))]
    if len(messages) < len(value):
        raise BadInput(
            f"{row.place}: {column!r} must be text, or a list of messages that each have "
            "a role (system, user, assistant) and text as content."
        )
    check_text("".join(each["content"] for each in messages), row, column)
    return messages


def check_text(text: str, row: Row, column: str) -> str:
    if not text.strip():
        raise BadInput(f"{row.place} has nothing in {column!r}. Fill it in, or remove the row.")
    if len(text) > MAX_CELL_CHARACTERS:
        raise BadInput(f"{row.place}: {column!r} is longer than {MAX_CELL_CHARACTERS:,} characters.")
    if re.search("[\ud800-\udfff]", text):
        raise BadInput(f"{row.place}: {column!r} holds a lone surrogate, which is not text.")
    return text


def _to_message(value: object) -> Message | None:
    match value:
        case {"role": str(role), "content": content} | {"from": str(role), "value": content} if (
            role in _ROLES
        ):
            if isinstance(content, list) and all(map(_is_text_part, content)):
                content = "".join(each["text"] for each in content)
            return Message(role=_ROLES[role], content=content) if isinstance(content, str) else None
    return None


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _look_up(cells: object, name: str) -> object:
    if not isinstance(cells, Mapping):
        return None
    if keys := [name] if name in cells else find_matches(cells, [name]):
        return cells[keys[0]]
    outer, dot, inner = name.partition(".")
    return _look_up(_look_up(cells, outer), inner) if dot else None


def _normalize(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
