"""The launch form for a script from the tasks folder, and the status of that folder."""

import shlex
from collections.abc import Mapping
from typing import Any

import streamlit as st

from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.tasks import Parameter, Script, TasksFolder
from rollboard.pages.components.widgets import escape_markdown, grid_cells
from rollboard.pages.data.connection import client, is_runner_elsewhere, redraw_on_change
from rollboard.pages.launch.origin import Origin
from rollboard.pages.launch.summary import run_button, show_invalid

_POLL_SECONDS = 1.0


def show_form(script: Script, start: Mapping[str, Any]) -> dict[str, Any]:
    """Draw a widget for each of the script's parameters, filled in from `start`, and return the values."""
    st.text(script.description or "A script from the tasks folder.")
    values: dict[str, Any] = {"task": script.name}
    cells = grid_cells(3, vertical_alignment="bottom")
    for (name, parameter), cell in zip(script.parameters.items(), cells, strict=False):
        with cell:
            value = start.get(name, parameter.default)
            values[name] = _show_parameter(name, parameter, value, f"{script.name}-{name}-{value}")
    run_name = st.text_input("Name", start.get("name") or "", placeholder="Made up if empty")
    return values | {"name": run_name.strip() or None}


def show_summary(script: Script, values: dict[str, Any], origin: Origin | None) -> None:
    """Check the values, and draw the Start button and the equivalent command."""
    try:
        checked = client().check(values).model_dump()["settings"]
    except BadInput as error:
        show_invalid(error, origin)
        return
    run_button(values, origin)
    interpreter = shlex.join(script.interpreter) or "the runner's own interpreter"
    st.caption(f"It waits in the queue like any run, and runs with {escape_markdown(interpreter)}.")
    changed = [
        f"{name}={value}" for name, value in checked.items() if value != script.parameters[name].default
    ]
    words = ["rollboard", "train", script.name, *(word for each in changed for word in ("--set", each))]
    st.markdown("**The same run as a command**")
    if values["name"]:
        words += ["--name", values["name"]]
    st.code(shlex.join(words), language="bash", wrap_lines=True)


def _show_parameter(name: str, parameter: Parameter, value: Any, key: str) -> Any:
    label, options = (
        escape_markdown(name),
        dict[str, Any](key=key, help=escape_markdown(parameter.help) or None),
    )
    if choices := parameter.choices:
        return st.selectbox(label, choices, choices.index(value) if value in choices else 0, **options)
    if isinstance(parameter.default, bool):
        return st.toggle(label, bool(value), **options)
    return st.text_input(label, str(value), **options)


def show_folder_status(folder: TasksFolder) -> None:
    """Say where the tasks folder is and which files are loading or broken, and redraw when it changes."""
    with st.container(gap="xsmall"):
        place = escape_markdown(folder.path) + (" on the runner's machine" if is_runner_elsewhere() else "")
        st.caption(f"Or write your own: a Python file in {place} appears in the list.")
        if loading := [file.name for file in folder.files if file.is_loading]:
            st.caption(f"Importing {escape_markdown(', '.join(loading))}")
        for file in folder.files:
            if file.problem is not None:
                with st.expander(
                    f"{escape_markdown(file.name)} could not be loaded", icon=":material/error:"
                ):
                    st.code(file.problem, language=None, wrap_lines=True)
        redraw_on_change(folder, lambda: client().tasks_folder(), _POLL_SECONDS)
