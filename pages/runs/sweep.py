"""The page of one sweep: its cells (combinations of settings), ranked by their mean over seeds."""

from html import escape

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.config.sweeps import cell_label, format_value
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.comparisons import MAX_COMPARED_RUNS
from rollboard.backend.schemas.queue import Sweep, SweepCell
from rollboard.backend.schemas.runs import RESUMABLE
from rollboard.pages.components import charts, linked
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.widgets import STATUS_COLOURS, clickable_table, notice, title
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change

_CELLS_DRAWN = 24
_LABEL_CHARACTERS = 60


def show() -> None:
    if not (sweep_id := st.query_params.get("id")):
        raise NotFound("This link names no sweep.")
    default_ranking = sweep = fetch_cached(Client.sweep, sweep_id)
    with st.container(horizontal=True, vertical_alignment="center"):
        cells = queue_formatting.pluralize(len(sweep.cells), "cell")
        seeds = queue_formatting.pluralize(len(sweep.seeds), "seed")
        title(sweep.name, [f"sweep {sweep.id}", f"{cells} by {seeds}", queue_formatting.status_counts(sweep)])
        if default_ranking.ranked_by == "validation" and _ask_rank_on_held_out():
            sweep = fetch_cached(Client.sweep, sweep_id, "held_out")
        if not sweep.is_finished and st.button("Stop all", icon=":material/stop:"):
            client().stop_sweep(sweep.id)
            st.rerun()
        halted = [run.id for cell in sweep.cells for run in cell.runs if run.status in RESUMABLE]
        is_resumed = bool(halted) and st.button(
            f"Resume {len(halted)} of its runs", icon=":material/play_arrow:"
        )
    if is_resumed:
        _resume(halted)
    with st.container():
        if sweep.verdict:
            notice("neutral", sweep.verdict)
        if sweep.cautions:
            notice("warning", "Read the ranking with care", "\n".join(sweep.cautions))
        if not sweep.is_finished:
            redraw_on_change(default_ranking, lambda: fetch_cached(Client.sweep, sweep_id), seconds=2)
    _show_ranking(sweep)
    if ranked := [cell for cell in sweep.cells if cell.rank][:_CELLS_DRAWN]:
        charts.draw(_build_dot_plot(sweep, ranked), "sweep-scores")
    _show_runs(sweep)


def _resume(run_ids: list[str]) -> None:
    refusals = []
    for run_id in run_ids:
        try:
            client().resume(run_id)
        except BadInput as error:
            refusals.append(str(error))
    if not refusals:
        st.rerun()
    notice("warning", "Not all of them could be resumed", "\n".join(refusals))


def _ask_rank_on_held_out() -> bool:
    chosen = st.segmented_control(
        "Rank on",
        list(queue_formatting.SPLIT_LABELS),
        required=True,
        format_func=lambda split: f"Rank on {queue_formatting.SPLIT_LABELS[split]}",
        label_visibility="collapsed",
        **linked.choice("by", list(queue_formatting.SPLIT_LABELS), "validation"),
    )
    return bool(chosen == "held_out")


def _show_ranking(sweep: Sweep) -> None:
    frame = pd.DataFrame(
        {
            "Rank": str(cell.rank or formatting.MISSING),
            **{key: format_value(value) for key, value in cell.settings.items()},
            **{name.capitalize(): text for name, text in queue_formatting.cell_scores(sweep, cell).items()},
        }
        for cell in sweep.cells
    )
    ids = [[run.id for run in cell.runs][:MAX_COMPARED_RUNS] for cell in sweep.cells]
    if clicked := clickable_table("ranking", frame, ids):
        first, *others = chosen = ids[clicked[0]]
        if not others:
            go_to("run", id=first)
        go_to("curves" if sweep.policy == "trained" else "compare", run=chosen)
    method = queue_formatting.ranking_method(sweep)
    st.html(f'<div class="rb-muted">{escape(method)} Click a row to open its runs.</div>')


def _build_dot_plot(sweep: Sweep, cells: list[SweepCell]) -> go.Figure:
    """Build a chart with each seed as a dot, beside its cell's mean and standard deviation."""
    spreads = [getattr(cell, sweep.ranked_by) for cell in cells]
    seeds = [
        (place, score, run.seed)
        for place, cell in enumerate(cells)
        for run in cell.runs
        if (score := getattr(run, sweep.ranked_by)) is not None
    ]
    colour = charts.PALETTE[0]
    means = go.Scatter(
        name="Mean ± standard deviation",
        x=[each.mean for each in spreads],
        y=list(range(len(cells))),
        mode="markers",
        marker={"color": colour, "size": 13, "symbol": "diamond"},
        error_x={"array": [each.std or 0 for each in spreads], "color": colour, "thickness": 2},
        hovertext=[f"Mean {queue_formatting.score(sweep, each.mean)}" for each in spreads],
        hoverinfo="text",
    )
    dots = go.Scatter(
        name="One seed",
        x=[score for _, score, _ in seeds],
        y=[place + 0.25 for place, _, _ in seeds],
        mode="markers",
        marker={"color": charts.tint(colour, 0.45), "size": 9},
        hovertext=[f"Seed {seed}: {queue_formatting.score(sweep, score)}" for _, score, seed in seeds],
        hoverinfo="text",
    )
    labels = [escape(cell_label(cell.settings)[:_LABEL_CHARACTERS] or "All seeds", False) for cell in cells]
    return charts.build_figure(
        [means, dots],
        110 + 44 * len(cells),
        True,
        xaxis={
            "title": f"{queue_formatting.SPLIT_LABELS[sweep.ranked_by]} {sweep.measure}".capitalize(),
            "showgrid": True,
            "tickformat": ".3~%" if sweep.measure == "success" else ".3~g",
        },
        yaxis={
            "tickvals": list(range(len(cells))),
            "ticktext": labels,
            "range": [len(cells) - 0.4, -0.5],
            "zeroline": False,
        },
    )


def _show_runs(sweep: Sweep) -> None:
    members = [run for cell in sweep.cells for run in cell.runs]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("Runs", anchor=False)
        if finished := [run.id for run in members if run.status == "succeeded"][:MAX_COMPARED_RUNS]:
            link("curves", "Overlay their curves", "monitoring", run=finished)
            link("compare", "Compare them case by case", "compare_arrows", run=finished, policy=sweep.policy)
    frame = pd.DataFrame(
        {
            "Name": run.name,
            "Status": [run.status],
            "Seed": str(run.seed),
            f"Validation {sweep.measure}": queue_formatting.score(sweep, run.validation),
            f"Held-out {sweep.measure}": queue_formatting.score(sweep, run.held_out),
        }
        for run in members
    )
    status = st.column_config.MultiselectColumn(
        options=list(STATUS_COLOURS), color=list(STATUS_COLOURS.values())
    )
    ids = [run.id for run in members]
    if cell := clickable_table("sweep-runs", frame, ids, column_config={"Status": status}):
        go_to("run", id=ids[cell[0]])
    st.caption("Click a run to open it.")
