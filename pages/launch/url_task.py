"""The URL task that the endpoint page hands to the launch form, and the settings that are chosen for it."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.endpoints import Choice
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components.drafts import draft
from rollboard.pages.data.connection import client


@dataclass(frozen=True)
class ChosenTask:
    """A URL task's settings, with the chosen ones and a complete definition."""

    info: TaskInfo
    values: dict[str, Any]
    choices: list[Choice]


def choose(given: dict[str, Any], preset: str, kind: str, engine: str) -> ChosenTask:
    """Run the preflight, once for each preset, kind of run and engine, and return the task as it chose it."""
    values = {**given, "preset": preset, "kind": kind, "engine": engine}
    if kind == "eval":
        values["evaluation"] = {"policies": ["random"]}
    known: dict[str, ChosenTask] = draft("launch").setdefault("url_choices", {})
    if (key := repr(values)) not in known:
        with st.spinner("Playing at random, to choose the settings", show_time=True):
            choices = client().preflight(values).choices
            values = add_choices(values, choices)
            values["definition"] = client().overview(values).spec.model_dump(mode="json")["definition"]
            known[key] = ChosenTask(client().task_info(values), values, choices)
    return known[key]
