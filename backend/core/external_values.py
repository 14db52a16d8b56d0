"""Converting values from users' code and files into ones that can be stored.

It needs only the standard library, because attached trainers import it.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rollboard.backend.core.text import valid_utf8

MAX_REWARD = 1e12
MAX_TEXT_CHARACTERS = 200_000


def as_text(value: object) -> str:
    """Return a string as it is and anything else as JSON, cut to a storable length and valid as UTF-8."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > MAX_TEXT_CHARACTERS:
        text = f"{text[:MAX_TEXT_CHARACTERS]}\n[{len(text) - MAX_TEXT_CHARACTERS:,} more characters]"
    return valid_utf8(text)


def as_number(value: Any) -> float | None:
    """Convert to a float, even from a tensor with one element. Return None for what is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None


def as_line(text: object) -> str:
    """Collapse text into one line of printable characters."""
    printable = "".join(each if each.isprintable() else " " for each in str(text))
    return " ".join(printable.split())


def flatten_items(values: Mapping[str, Any], depth: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested mappings under joined names such as `eval/loss`.

    A mapping that is nested deeper than `depth` is yielded as one value.
    """
    for name, value in values.items():
        if depth and isinstance(value, Mapping):
            yield from flatten_items(value, depth - 1, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
