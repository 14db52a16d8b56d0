"""The launch form of a script from the tasks folder."""

import shlex
from collections.abc import Mapping
from typing import Any

import streamlit as st

from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.runs import Parameter, Script, TasksFolder
from rollboard.pages.components.widgets import as_label
from rollboard.pages.data.connection import client, is_runner_elsewhere, redraw_on_change
from rollboard.pages.launch.origin import Origin
from rollboard.pages.launch.summary import cannot_start, run_button

_COLUMNS = 3

_POLL_SECONDS = 1.0


def form(script: Script, start: Mapping[str, Any]) -> dict[str, Any]:
    st.text(script.description or "A script from the tasks folder.")
    values: dict[str, Any] = {"task": script.name}
    for place, (name, parameter) in enumerate(script.parameters.items()):
        if place % _COLUMNS == 0:
            row = st.columns(_COLUMNS, vertical_alignment="bottom")
        with row[place % _COLUMNS]:
            value = start.get(name, parameter.default)
            values[name] = _field(name, parameter, value, f"{script.name}-{name}-{value}")
    return values | {
        "name": st.text_input("Name", start.get("name") or "", placeholder="Made up if empty").strip() or None
    }


def summary(script: Script, values: dict[str, Any], origin: Origin | None) -> None:
    try:
        checked = client().check(values).model_dump()["settings"]
    except BadInput as error:
        cannot_start(error, origin)
        return
    run_button(values, origin)
    interpreter = shlex.join(script.interpreter) or "the runner's own interpreter"
    st.caption(f"It waits in the queue like any run, and runs with {as_label(interpreter)}.")
    changed = [
        f"{name}={value}" for name, value in checked.items() if value != script.parameters[name].default
    ]
    words = ["rollboard", "train", script.name, *(word for each in changed for word in ("--set", each))]
    st.markdown("**The same run as a command**")
    st.code(
        shlex.join([*words, "--name", values["name"]] if values["name"] else words),
        language="bash",
        wrap_lines=True,
    )


def _field(name: str, parameter: Parameter, value: Any, key: str) -> Any:
    label, options = as_label(name), dict[str, Any](key=key, help=as_label(parameter.help) or None)
    if choices := parameter.choices:
        return st.selectbox(label, choices, choices.index(value) if value in choices else 0, **options)
    if isinstance(parameter.default, bool):
        return st.toggle(label, bool(value), **options)
    return st.text_input(label, str(value), **options)


def tasks_folder_problems(folder: TasksFolder) -> None:
    with st.container(gap="xsmall"):
        place = as_label(folder.path) + (" on the runner's machine" if is_runner_elsewhere() else "")
        st.caption(f"Or write your own: a Python file in {place} appears in the list.")
        if loading := [file.name for file in folder.files if file.is_loading]:
            st.caption(f"Importing {as_label(', '.join(loading))}")
        for file in folder.files:
            if file.problem is not None:
                with st.expander(f"{as_label(file.name)} could not be loaded", icon=":material/error:"):
                    st.code(file.problem, language=None, wrap_lines=True)
        redraw_on_change(folder, lambda: client().tasks_folder(), _POLL_SECONDS)
