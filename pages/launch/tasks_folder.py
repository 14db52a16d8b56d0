"""What became of the Python files in the runner's tasks folder."""

import streamlit as st

from rollboard.backend.schemas.runs import TasksFolder
from rollboard.pages.components.widgets import as_label
from rollboard.pages.data.connection import client, is_runner_elsewhere, redraw_on_change

_POLL_SECONDS = 1.0


def show(folder: TasksFolder) -> None:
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
