"""An audit case as text. A user's server may send any keys, in any shape."""

import json
import re
from collections.abc import Iterator

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject

_SECTIONS = {"retrieved_regs": "Regulations", "transactions": "Transactions", "account_metadata": "Account"}
_ID_KEY = re.compile(r"(?i:(.*_)?id)|.*[a-z]I[dD]")
_CITATION = re.compile(r"\b[A-Z][A-Za-z_-]{0,30}\d[\w-]{0,30}")


def case_text(observation: JsonObject) -> str:
    """Raises KeyError for a missing section."""
    state = observation.get("state")
    tier = state.get("current_tier") if isinstance(state, dict) else None
    sections = [f"{title}:\n{_section(observation[name])}" for name, title in _SECTIONS.items()]
    return "\n".join(sections if tier is None else [f"Tier: {_plain(tier)}", *sections])


def _plain(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: JsonValue) -> str:
    """Quoted where it could be read as two cells or two rows."""
    return json.dumps(value, ensure_ascii=False) if re.search(r"[,\n]|^$", _plain(value)) else _plain(value)


def _line(value: JsonValue) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_cell(each)}" for key, each in value.items())
    return _plain(value)


def _section(value: JsonValue) -> str:
    items = value if isinstance(value, list) else [value]
    rows = [each for each in items if isinstance(each, dict)]
    # A table names its keys once, which saves tokens.
    if len(rows) == len(items) > 1 and all(row.keys() == rows[0].keys() for row in rows):
        table: list[list[JsonValue]] = [[*rows[0]], *([row[key] for key in rows[0]] for row in rows)]
        return "\n".join(", ".join(map(_cell, line)) for line in table)
    return "\n".join(map(_line, items)) or "none"


def ids_in(value: JsonValue) -> Iterator[str]:
    """What stands under keys such as id, transaction_id and accountId."""
    if isinstance(value, list):
        for each in value:
            yield from ids_in(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from [str(each)] if _ID_KEY.fullmatch(key) and isinstance(each, str | int) else ids_in(each)


def citations_in(regulations: JsonValue) -> list[str]:
    return list(ids_in(regulations)) or _CITATION.findall(_section(regulations))
