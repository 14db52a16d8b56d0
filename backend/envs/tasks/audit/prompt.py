"""Formatting an audit case as text, and finding its ids. A user's server may send any keys, in any shape."""

import json
import re
from collections.abc import Iterator

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject

_SECTIONS = {"retrieved_regs": "Regulations", "transactions": "Transactions", "account_metadata": "Account"}
_ID_KEY = re.compile(r"(?i:(.*_)?id)|.*[a-z]I[dD]")
_CITATION = re.compile(r"\b[A-Z][A-Za-z_-]{0,30}\d[\w-]{0,30}")


def format_case(observation: JsonObject) -> str:
    """Format the regulations, the transactions and the account. Raises KeyError if one is missing."""
    state = observation.get("state")
    tier = state.get("current_tier") if isinstance(state, dict) else None
    sections = [f"{title}:\n{_format_section(observation[name])}" for name, title in _SECTIONS.items()]
    return "\n".join(sections if tier is None else [f"Tier: {_format_value(tier)}", *sections])


def _format_value(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_cell(value: JsonValue) -> str:
    """Format a value, in quotes if it could be read as two cells or two rows."""
    text = _format_value(value)
    return json.dumps(value, ensure_ascii=False) if re.search(r"[,\n]|^$", text) else text


def _format_line(value: JsonValue) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_format_cell(each)}" for key, each in value.items())
    return _format_value(value)


def _format_section(value: JsonValue) -> str:
    items = value if isinstance(value, list) else [value]
    rows = [each for each in items if isinstance(each, dict)]
    # A table names its keys once, which saves tokens.
    if len(rows) == len(items) > 1 and all(row.keys() == rows[0].keys() for row in rows):
        table: list[list[JsonValue]] = [[*rows[0]], *([row[key] for key in rows[0]] for row in rows)]
        return "\n".join(", ".join(map(_format_cell, line)) for line in table)
    return "\n".join(map(_format_line, items)) or "none"


def find_ids(value: JsonValue) -> Iterator[str]:
    """Yield the values under keys such as id, transaction_id and accountId, at any depth."""
    if isinstance(value, list):
        for each in value:
            yield from find_ids(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            is_id = _ID_KEY.fullmatch(key) and isinstance(each, str | int)
            yield from [str(each)] if is_id else find_ids(each)


def find_citations(regulations: JsonValue) -> list[str]:
    """Return the regulations' ids, or else the words in their text that look like ids, such as BSA-31."""
    return list(find_ids(regulations)) or _CITATION.findall(_format_section(regulations))
