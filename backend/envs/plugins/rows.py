"""Turn a declaration's rows into scenarios. The user's functions still get the original rows."""

import copy
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import JsonValue

from rollboard.backend.core.episodes import Scenario, require_sendable
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.envs.data.questions import Question, make_splits
from rollboard.backend.envs.plugins.declarations import Row
from rollboard.backend.envs.task import Splits

MAX_ROWS = 500_000
_MAX_STORED_CHARACTERS = 4000  # For one cell, since every episode stores its scenario.


@dataclass(frozen=True)
class Table:
    """A declaration's original rows, and the splits of scenarios made from them."""

    rows: list[Row]  # A scenario's seed is its index in this list.
    splits: Splits

    def row(self, scenario: Scenario) -> dict[str, Any]:
        """Return a scenario's row. Lists and dicts are copied, so no episode can change the next's."""
        row = self.rows[scenario.seed]
        return {
            name: copy.deepcopy(cell) if isinstance(cell, list | dict) else cell for name, cell in row.items()
        }


def read_table(rows: Iterable[Row], held_out: Iterable[Row] | None, needs_prompt: bool) -> Table:
    """Check the rows and split them. Raises BadInput that names the faulty row."""
    other_rows = _list_rows("rows", rows)
    held_rows = [] if held_out is None else _list_rows("held_out", held_out)
    # Held-out rows come first, so that adding training rows leaves their seeds, and so their pairing, alone.
    cases: list[Scenario] = []
    for field, listed in (("held_out", held_rows), ("rows", other_rows)):
        for index, row in enumerate(listed):
            cases.append(_to_scenario(row, len(cases), f"{field}[{index}]", needs_prompt))
    splits = make_splits(cases[len(held_rows) :], cases[: len(held_rows)] or None)
    if not splits["held_out"]:
        raise BadInput("rows: give at least two different rows, or give held_out.")
    return Table([*held_rows, *other_rows], splits)


def _list_rows(field: str, rows: Iterable[Row]) -> list[Row]:
    if hasattr(rows, "to_records"):  # A DataFrame iterates over its column names.
        rows = rows.to_dict("records")  # type: ignore[attr-defined]
    if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
        raise BadInput(f'{field}: give a list of dicts, or one split of a dataset such as dataset["train"].')
    listed = list(islice(rows, MAX_ROWS + 1))
    if not 0 < len(listed) <= MAX_ROWS:
        raise BadInput(f"{field}: give between 1 and {MAX_ROWS:,} rows.")
    return listed


def _to_scenario(row: Row, seed: int, where: str, needs_prompt: bool) -> Scenario:
    if not isinstance(row, Mapping):
        raise BadInput(f"{where} is {type(row).__name__}, and must be a dict.")
    if needs_prompt and not row.get("prompt"):
        raise BadInput(f"{where} has no prompt. Its columns: {', '.join(map(str, row))}.")
    reference = {str(name): _to_storable(cell) for name, cell in row.items() if name != "prompt"}
    if isinstance(row.get("solution"), str):
        reference["solution"] = valid_utf8(row["solution"])
    try:
        question = Question(prompt=row.get("prompt") or json.dumps(reference, ensure_ascii=False))
        return Scenario(
            name="question",
            seed=seed,
            reset_arguments=require_sendable(question.model_dump()),
            reference=reference,
        )
    except ValueError:
        raise BadInput(
            f"{where}: a prompt is text, or a list of messages with a role and text content."
        ) from None


def _to_storable(cell: object) -> JsonValue:
    """Return a cell as JSON to store, or a placeholder if it is too long or is not JSON."""
    try:
        text = json.dumps(cell, allow_nan=False)
        value: JsonValue = require_sendable({"cell": json.loads(text)})["cell"]
    except (TypeError, ValueError, RecursionError):
        return f"<{type(cell).__name__}>"
    if len(text) > _MAX_STORED_CHARACTERS:
        return f"<{len(text):,} characters, {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    return value
