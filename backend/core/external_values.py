"""Values from other people's code and files, made fit to store. It needs only the standard library."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rollboard.backend.core.text import valid_utf8

MAX_REWARD = 1e12
MAX_TEXT_CHARACTERS = 200_000


def as_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > MAX_TEXT_CHARACTERS:
        text = f"{text[:MAX_TEXT_CHARACTERS]}\n[{len(text) - MAX_TEXT_CHARACTERS:,} more characters]"
    return valid_utf8(text)


def as_number(value: Any) -> float | None:
    """Also of a tensor with one element. None for whatever is no number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None


def as_line(text: object) -> str:
    printable = "".join(each if each.isprintable() else " " for each in str(text))
    return " ".join(printable.split())


def flattened(values: Mapping[str, Any], depth: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Under names such as `eval/loss`. A mapping that is nested deeper than `depth` stays whole."""
    for name, value in values.items():
        if depth and isinstance(value, Mapping):
            yield from flattened(value, depth - 1, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
