"""Editors for the parts of a task definition that are lists: scenarios, bonuses and legal actions."""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import streamlit as st

from rollboard.backend.config.definition import ScenarioSettings, TaskDefinition
from rollboard.backend.config.files import parse_json_object
from rollboard.pages.components.widgets import hashed_key
from rollboard.pages.endpoint.state import Inspection

Row = dict[str, Any]
_ID = "row id"  # Keys a row's widgets, so that removing one row leaves the others' values alone.
_HELD_OUT_SEEDS = 32
_SPLITS = {
    "train_seeds": "Training seeds",
    "validation_seeds": "Validation seeds",
    "held_out_seeds": "Held-out seeds",
}


def parse_lists(edits: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists as typed into the form that the runner takes. Raises BadInput for bad JSON."""

    def without_id(row: Row) -> Row:
        return {key: value for key, value in row.items() if key != _ID}

    return {
        "scenarios": [
            {**without_id(row), "reset": parse_json_object(row["reset"], f"Reset arguments of {row['name']}")}
            for row in edits["scenarios"]
        ],
        "bonuses": [without_id(row) for row in edits["bonuses"]],
        "actions": [
            parse_json_object(line, "Legal actions") for line in edits["actions"].splitlines() if line.strip()
        ],
    }


def _edit_rows(
    inspection: Inspection, name: str, noun: str, new: Callable[[], Row], minimum: int
) -> Iterator[Row]:
    """Yield each row for the caller to draw inside its box, and draw the Remove and Add buttons."""
    rows = inspection.edits[name] = [{_ID: secrets.token_hex(4), **row} for row in inspection.edits[name]]
    for row in rows:
        with st.container(border=True):
            yield row
            if len(rows) > minimum and st.button(
                "Remove", key=f"{row[_ID]}-remove", type="tertiary", icon=":material/delete:"
            ):
                rows.remove(row)
                st.rerun()
    if st.button(f"Add a {noun}", icon=":material/add:"):
        rows.append(new())
        st.rerun()


def _edit_text(row: Row, name: str, label: str, **options: Any) -> None:
    row[name] = st.text_input(
        label, "" if row[name] is None else str(row[name]), key=f"{row[_ID]}-{name}", **options
    ).strip()


def edit_scenarios(inspection: Inspection) -> None:
    def new_row() -> Row:
        rows = inspection.edits["scenarios"]
        used = [int(each) for row in rows for name in _SPLITS for each in re.findall(r"\d{1,18}", row[name])]
        # Seeds that no other scenario has, since it begins with the same arguments as the last.
        seeds = ScenarioSettings(train_seeds=f"{max(used, default=-1) + 1}-{max(used, default=-1) + 64}")
        fresh = seeds.with_default_seeds(_HELD_OUT_SEEDS).model_dump(include=set(_SPLITS))
        return {**rows[-1], **fresh, _ID: secrets.token_hex(4), "name": f"scenario {len(rows) + 1}"}

    for row in _edit_rows(inspection, "scenarios", "scenario", new_row, minimum=1):
        if not isinstance(row["reset"], str):
            row["reset"] = json.dumps(row["reset"], ensure_ascii=False)
        with st.container(horizontal=True):
            _edit_text(row, "name", "Name", width=180)
            _edit_text(row, "reset", "Its reset arguments")
        with st.container(horizontal=True):
            for name, label in _SPLITS.items():
                _edit_text(row, name, label, placeholder="0-63, 70")
                row[name] = row[name] or "none"


def edit_bonuses(inspection: Inspection, fields: list[str]) -> None:
    def new_row() -> Row:
        return {"field": fields[0] if fields else "", "when": "changes", "amount": "0.1", "per_unit": False}

    directions = ["changes", "rises", "falls"]
    for row in _edit_rows(inspection, "bonuses", "bonus on a field", new_row, minimum=0):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            _edit_text(row, "field", "When the field", help="A name, or a path such as stats.score.")
            row["when"] = st.selectbox(
                "Does this", directions, directions.index(row["when"]), key=f"{row[_ID]}-when"
            )
            _edit_text(row, "amount", "Add")
            row["per_unit"] = st.toggle("per unit", row["per_unit"], key=f"{row[_ID]}-unit")


def edit_actions(inspection: Inspection) -> None:
    typed = inspection.edits["actions"]
    if not isinstance(typed, str):
        typed = "\n".join(json.dumps(each, ensure_ascii=False) for each in typed)
    inspection.edits["actions"] = st.text_area(
        "Legal actions, one JSON object a line",
        typed,
        placeholder="Empty draws them from the schema",
        key=hashed_key(inspection.key("actions"), inspection.drafted["actions"]),
        help=TaskDefinition.model_fields["actions"].description,
    )
