"""Find a dataset's question, answer, solution and schema columns, and read their cells."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal

from pydantic import JsonValue

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row, WrittenNumber

MAX_CELL_CHARACTERS = 100_000
_STANDARD_NAMES = {
    "question": ("question", "problem", "prompt", "messages", "instruction", "query", "input"),
    "answer": (
        *("answer", "final_answer", "expected_answer", "gold", "ground_truth"),
        *("target", "label", "output", "response", "completion"),
    ),
    "solution": ("solution",),
    "schema": ("schema", "json_schema"),
}
_ROLES = ("system", "user", "assistant")
_MAX_NAMES_SHOWN = 30


def choose_columns(names: Sequence[str], settings: DatasetSettings) -> dict[str, str]:
    """Map each part that the dataset has, such as "question", to the name of its column.

    A column named in the settings is taken first; the other parts are guessed from standard names. Raises
    BadInput if a required part has no column, or if several columns could hold a part.
    """
    needs_schema = settings.grader == "json_schema" and settings.json_schema is None
    named = {
        "question": settings.question_column,
        "answer": settings.answer_column,
        "solution": settings.solution_column,
        **({"schema": settings.schema_column} if needs_schema else {}),
    }
    listing = f"Its columns are: {', '.join(repr(each[:60]) for each in names[:_MAX_NAMES_SHOWN])}."
    chosen: dict[str, str] = {}
    for part, name in sorted(named.items(), key=lambda item: item[1] is None):
        free = [each for each in names if each not in chosen.values()]
        found = _find_matches(names, [name]) if name else _find_matches(free, _STANDARD_NAMES[part])
        if name and not found:
            raise BadInput(f"it has no column {name!r} (dataset.{part}_column). {listing}")
        if len(found) > 1 and name not in found:
            raise BadInput(
                f"{' or '.join(map(repr, found))} could hold the {part}. Set dataset.{part}_column."
            )
        if found:
            chosen[part] = name if name is not None and name in found else found[0]
    if settings.compares_answers and "solution" in chosen:
        chosen.setdefault("answer", chosen["solution"])
    required = {"question": True, "answer": settings.compares_answers, "schema": needs_schema}
    for part, is_needed in required.items():
        if is_needed and part not in chosen:
            raise BadInput(f"no column has a usual name for the {part}. Set dataset.{part}_column. {listing}")
    if settings.grader == "regex" and not settings.compares_answers and "answer" in chosen:
        raise BadInput(
            f"dataset.pattern has no group, so nothing would be compared with {chosen['answer']!r}. "
            "Put (parentheses) around the answer, or name that column as dataset.solution_column."
        )
    return chosen


def is_known_column(column: str, settings: DatasetSettings) -> bool:
    """Return whether a column is named in the settings or has a standard name."""
    named = (
        settings.question_column,
        settings.answer_column,
        settings.solution_column,
        settings.schema_column,
    )
    standard = (name for names in _STANDARD_NAMES.values() for name in names)
    return bool(_find_matches([column], [*filter(None, named), *standard]))


def text_cell(row: Row, column: str) -> str:
    """Return a cell as text, with numbers as the file wrote them. Raises BadInput if it is empty."""
    value = _get_cell(row, column)
    if isinstance(value, WrittenNumber):
        value = value.text
    elif isinstance(value, Decimal) or type(value) is date:
        value = str(value)
    elif value is None or (isinstance(value, float) and math.isnan(value)):
        value = ""
    elif not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False)
        except (TypeError, RecursionError):
            raise BadInput(f"{row.place}: {column!r} holds {type(value).__name__} data, not text.") from None
    return _check_text(value, row, column)


def question_cell(row: Row, column: str) -> JsonValue:
    """Return a cell as a prompt: text, or chat messages that end with the user's."""
    value = _get_cell(row, column)
    if not isinstance(value, list | dict):
        return text_cell(row, column)
    messages: list[JsonValue] = []
    for each in value:
        match each:
            case {"role": str(role), "content": str(content)} if role in _ROLES:
                messages.append({"role": role, "content": content})
            case _:
                raise BadInput(
                    f"{row.place}: {column!r} must be text, or a list of messages that each have "
                    f"a role ({', '.join(_ROLES)}) and text as content."
                )
    _check_text("".join(each["content"] for each in value), row, column)
    if value[-1]["role"] != "user":
        raise BadInput(
            f"{row.place}: {column!r} must end with the user's message, or it may give the answer away."
        )
    return messages


def _check_text(text: str, row: Row, column: str) -> str:
    if not text.strip():
        raise BadInput(f"{row.place} has nothing in {column!r}. Fill it in, or remove the row.")
    if len(text) > MAX_CELL_CHARACTERS:
        raise BadInput(f"{row.place}: {column!r} is longer than {MAX_CELL_CHARACTERS:,} characters.")
    if re.search("[\ud800-\udfff]", text):
        raise BadInput(f"{row.place}: {column!r} holds a lone surrogate, which is not text.")
    return text


def _get_cell(row: Row, column: str) -> object:
    """Look up a cell by any spelling of its column, since each row of a JSON file has its own keys."""
    key = column if column in row.cells else next(iter(_find_matches(row.cells, [column])), column)
    return row.cells.get(key)


def _find_matches(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    normalized = set(map(_normalize, wanted))
    return [each for each in names if _normalize(each) in normalized]


def _normalize(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
