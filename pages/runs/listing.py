"""The home page: the list of runs, or the quick start while there are none."""

import pandas as pd
import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.schemas.comparisons import MAX_COMPARED_RUNS
from rollboard.backend.schemas.queue_formatting import pluralize
from rollboard.backend.schemas.runs import RunSummary
from rollboard.pages.compare import overlay
from rollboard.pages.components import charts, linked
from rollboard.pages.components.navigation import go_to, go_to_later, link
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import STATUS_COLOURS, hashed_key, intro_cards, load_runs, title
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change

QUICK_START = {"task": "bank"}
_MAX_LISTED = 500
_MAX_TAG_PIXELS = 420
_ROWS_IN_VIEW, _ROW_PIXELS = 16, 34


def show() -> None:
    has_archive = bool(fetch_cached(Client.runs, "", 1, True))
    if not (has_archive or fetch_cached(Client.runs, "", 1)):
        _show_welcome()
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        title("Runs")
        search = st.text_input(
            "Search",
            placeholder="Search by name, tag, note, status, task or model",
            label_visibility="collapsed",
            icon=":material/search:",
            max_chars=500,
            width=380,
            **linked.text("search"),
        )
        archived = has_archive and st.toggle("Archived", **linked.flag("archived"))
        if st.button("New run", type="primary", icon=":material/add:"):
            go_to("launch")
    runs = fetch_cached(Client.runs, search, _MAX_LISTED, archived)
    if runs:
        _show_overlay(_show_table(runs))
    else:
        st.info("No run matches that search." if search else "All runs are archived.")
    if search.strip() and (hidden := len(fetch_cached(Client.runs, search, _MAX_LISTED, not archived))):
        verb = "matches" if hidden == 1 else "match"
        matches = f"{pluralize(hidden, 'run' if archived else 'archived run')} {verb}"
        other = {} if archived else {"archived": "True"}
        link("runs", f"{matches}{' outside the archive' * archived}", "inventory_2", search=search, **other)
    if len(runs) == _MAX_LISTED:
        st.caption(f"These are the newest {_MAX_LISTED}. Search to find older ones.")
    redraw_on_change(runs, lambda: fetch_cached(Client.runs, search, _MAX_LISTED, archived), seconds=2)


def _show_welcome() -> None:
    with st.container(horizontal_alignment="center"), st.container(width=860, horizontal_alignment="center"):
        st.space("large")
        st.title("Train an agent. Find out whether it worked.", anchor=False, text_alignment="center")
        st.markdown(
            "The quick start teaches a small language model to pick the right tool for a bank's callers, "
            "with GRPO.  \nIt takes about five minutes on two CPU cores, and needs no GPU and no account.",
            text_alignment="center",
        )
        if st.button(
            "Quick start: train the bank agent", type="primary", icon=":material/play_arrow:", width=320
        ):
            go_to("run", id=submit_once(QUICK_START, lambda key: client().submit(QUICK_START, key=key)).id)
        with st.container(horizontal=True, horizontal_alignment="center"):
            link("endpoint", "Or bring your own OpenEnv URL", "cable")
            link("import", "Or import a finished run", "upload")
        st.space("medium")
        steps = {
            ":material/monitoring: Watch it learn": "Reward, KL and real replies arrive step by step.",
            ":material/compare_arrows: Compare policies": "Each one plays the same unseen cases.",
            ":material/replay: Replay an episode": "See what the model said and what it earned.",
        }
        intro_cards(steps)
    redraw_on_change([], lambda: fetch_cached(Client.runs, "", 1), seconds=2)


def _show_table(runs: list[RunSummary]) -> list[RunSummary]:
    """Draw the table of runs, and return the ticked ones. Their ids are kept in the URL."""
    ids = [run.id for run in runs]
    key, open_key = hashed_key("runs", ids), hashed_key("open", ids)

    def remember_selection() -> None:
        st.query_params["selected"] = [ids[row] for row in st.session_state[key].selection.rows]

    def remember_click() -> None:
        go_to_later("run", id=ids[st.session_state[open_key].row])

    selected = st.query_params.get_all("selected")
    has_tags = any(run.tags for run in runs)
    frame = pd.DataFrame(
        {
            "open": "Open",
            "Name": run.name,
            "Status": ["imported" if run.source == "import" else run.status],
            "Reward": run.reward_sparkline or None,
            "Step": run.step if run.kind == "train" else None,
            **({"Tags": run.tags} if has_tags else {}),
            "Task": run.task.removeprefix("http://"),
            "Model": run.model.rpartition("/")[2] if run.kind == "train" else "(evaluation)",
            "Created": run.created_at,
            "Id": run.id,
        }
        for run in runs
    )
    columns = st.column_config
    st.dataframe(
        frame,
        key=key,
        on_select=remember_selection,
        selection_mode="multi-row",
        selection_default={
            "selection": {"rows": [row for row, run_id in enumerate(ids) if run_id in selected]}
        },
        hide_index=True,
        height="content" if len(runs) <= _ROWS_IN_VIEW else _ROW_PIXELS * (_ROWS_IN_VIEW + 1),
        placeholder="",
        column_config={
            "open": columns.ButtonColumn("", on_click=remember_click, key=open_key, width=70),
            "Status": columns.MultiselectColumn(
                options=[*STATUS_COLOURS, "imported"], color=[*STATUS_COLOURS.values(), "gray"], width=100
            ),
            "Reward": columns.LineChartColumn(
                width=110,
                color=charts.PALETTE[0],
                help="A long run is thinned to each stretch's lowest and highest.",
            ),
            "Name": columns.TextColumn(width=220 if has_tags else 280),
            "Task": columns.TextColumn(width=110 if has_tags else 140),
            "Model": columns.TextColumn(width=130 if has_tags else None),
            "Tags": columns.ListColumn(width=min(_MAX_TAG_PIXELS, 40 + max(map(_tag_pixels, runs)))),
            "Created": columns.DatetimeColumn(format="distance"),
        },
    )
    return [run for run in runs if run.id in selected]


def _tag_pixels(run: RunSummary) -> int:
    return sum(20 + 7 * len(tag) for tag in run.tags)


def _show_overlay(runs: list[RunSummary]) -> None:
    if not runs:
        st.caption("Tick runs to overlay their curves.")
        return
    if len(runs) > MAX_COMPARED_RUNS:
        st.caption(f"These are the first {MAX_COMPARED_RUNS} of the ticked runs.")
    overlay.show_overlay(load_runs(run.id for run in runs[:MAX_COMPARED_RUNS]))
