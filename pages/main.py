"""The frame around every page."""

from pathlib import Path

import streamlit as st

from rollboard.backend.errors import RollboardError, RunnerUnreachable
from rollboard.pages import compare, episode, groups, launch, overlay, run, runs, side_by_side
from rollboard.pages.connection import drawing
from rollboard.pages.endpoint import page as endpoint
from rollboard.pages.navigation import follow_callback, register
from rollboard.pages.widgets import notice

_FOLDER = Path(__file__).parent


def main() -> None:
    st.set_page_config(page_title="Rollboard", page_icon=str(_FOLDER / "icon.svg"), layout="wide")
    st.logo(str(_FOLDER / "logo.svg"))
    st.html(_FOLDER / "style.css")
    pages = {
        "runs": st.Page(runs.show, title="Runs", url_path="runs", default=True),
        "launch": st.Page(launch.show, title="New run", url_path="launch"),
        "endpoint": st.Page(endpoint.show, title="Endpoint", url_path="endpoint"),
        "compare": st.Page(compare.show, title="Compare policies", url_path="compare"),
        "curves": st.Page(overlay.show, title="Compare runs", url_path="curves"),
        "groups": st.Page(groups.show, title="Groups", url_path="groups", visibility="hidden"),
        "beside": st.Page(side_by_side.show, title="Side by side", url_path="beside", visibility="hidden"),
        "run": st.Page(run.show, title="Run", url_path="run", visibility="hidden"),
        "episode": st.Page(episode.show, title="Episode", url_path="episode", visibility="hidden"),
    }
    register(pages)
    try:
        page = st.navigation(list(pages.values()), position="top")
        follow_callback()
        with drawing():
            page.run()
    except RunnerUnreachable as error:
        notice(
            "warning", "The runner cannot be reached", f"{error}\nRuns that have started go on without it."
        )
        st.button("Try again")
    except RollboardError as error:
        notice("bad", "This cannot be shown", str(error))
        st.page_link(pages["runs"], label="Back to the runs", icon=":material/arrow_back:")
