"""The entry point of every draw: the page table, the navigation bar and the error handling.

To add a page, write a module with a `show()` function and list it in `main`. Its key in that table is the
name that `components.navigation` takes. A hidden page is reached only by links.
"""

from base64 import b64encode
from pathlib import Path

import streamlit as st

from rollboard.backend.core.errors import RollboardError, RunnerUnreachable, TokenRefused, VersionMismatch
from rollboard.pages import sign_out
from rollboard.pages.compare import overlay
from rollboard.pages.compare import page as compare
from rollboard.pages.components import help_links
from rollboard.pages.components.navigation import Leave, follow_pending_link, register_pages
from rollboard.pages.components.widget_values import catch_up_on_edits, mark_values_sent
from rollboard.pages.components.widgets import notice
from rollboard.pages.data.connection import client, redraw_when_runner_ready, track_draw
from rollboard.pages.endpoint import page as endpoint
from rollboard.pages.episodes import groups, side_by_side
from rollboard.pages.episodes import page as episode
from rollboard.pages.launch import importing
from rollboard.pages.launch import page as launch
from rollboard.pages.playground import page as playground
from rollboard.pages.playground import tokens
from rollboard.pages.runs import listing, queue, sweep
from rollboard.pages.runs import page as run

_FOLDER = Path(__file__).parent
# Streamlit drops a script in which it sees a tag, so the source goes as an encoded string.
_SCRIPT = f"eval(atob('{b64encode((_FOLDER / 'browser.js').read_bytes()).decode()}'))"


def main() -> None:
    """Draw the page that the URL names. Streamlit calls this on every visit and every interaction.

    A page need not catch a `RollboardError`: it is shown here as a notice. If the runner is down, refuses the
    token or has another version, the page keeps polling and recovers by itself.
    """
    st.set_page_config(page_title="Rollboard", page_icon=str(_FOLDER / "icon.svg"), layout="wide")
    st.logo(str(_FOLDER / "logo.svg"))
    st.html(_FOLDER / "style.css")
    with st.container(key="browser-script"):
        st.html(f"<script>{_SCRIPT}</script>", unsafe_allow_javascript=True)
    pages = {
        "runs": st.Page(listing.show, title="Runs", url_path="runs", default=True),
        "launch": st.Page(launch.show, title="New run", url_path="launch"),
        "queue": st.Page(queue.show, title="Queue", url_path="queue"),
        "sweep": st.Page(sweep.show, title="Sweep", url_path="sweep", visibility="hidden"),
        "endpoint": st.Page(endpoint.show, title="Endpoint", url_path="endpoint"),
        "compare": st.Page(compare.show, title="Compare policies", url_path="compare"),
        "curves": st.Page(overlay.show, title="Compare runs", url_path="curves"),
        "playground": st.Page(playground.show, title="Playground", url_path="playground"),
        "tokens": st.Page(tokens.show, title="Tokens", url_path="tokens", visibility="hidden"),
        "import": st.Page(importing.show, title="Import", url_path="import"),
        "groups": st.Page(groups.show, title="Groups", url_path="groups", visibility="hidden"),
        "beside": st.Page(side_by_side.show, title="Side by side", url_path="beside", visibility="hidden"),
        "run": st.Page(run.show, title="Run", url_path="run", visibility="hidden"),
        "episode": st.Page(episode.show, title="Episode", url_path="episode", visibility="hidden"),
    }
    if sign_out.is_signed_in():
        pages["sign-out"] = st.Page(sign_out.show, title="Sign out", url_path="sign-out")
    register_pages(pages)
    page = st.navigation(list(pages.values()), position="top")
    if follow_pending_link(page.url_path):
        return
    if target := help_links.PAGES.get(page.url_path or "runs"):
        with st.container(key="page-help"):
            st.html(help_links.render_help(target, "Help", "rb-help"))
    try:
        if page.url_path == "sign-out":  # It needs no runner.
            page.run()
            return
        with track_draw():
            catch_up_on_edits()
            if warning := client().version_warning:
                notice("warning", "The versions differ, so some things may not work", warning)
            page.run()
        mark_values_sent()
    except Leave:
        follow_pending_link(page.url_path)
    except RunnerUnreachable as error:
        goes_on = "Runs that have started go on. This page comes back by itself when the runner does."
        notice("warning", "The runner cannot be reached", f"{error}\n{goes_on}")
        redraw_when_runner_ready()
    except TokenRefused as error:
        notice("bad", "The runner needs its token", f"{error}\nThen start the dashboard again.")
        redraw_when_runner_ready()
    except VersionMismatch as error:
        notice("bad", "This page needs matching versions", str(error))
        seen = client().runner_version
        redraw_when_runner_ready(lambda runner: runner.runner_version != seen)
    except RollboardError as error:
        notice("bad", "This cannot be shown", str(error))
        st.page_link(pages["runs"], label="Back to the runs", icon=":material/arrow_back:")
