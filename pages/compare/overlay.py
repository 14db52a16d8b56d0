"""The "Compare runs" page: runs' curves on shared charts, and what differs between the runs."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

import numpy as np
import pandas as pd
import streamlit as st
from pydantic import JsonValue

from rollboard.backend.analysis import curves
from rollboard.backend.analysis.differences import group_replicates
from rollboard.backend.analysis.tables import escape_formula
from rollboard.backend.client.public import Client
from rollboard.backend.core.diffs import format_json
from rollboard.backend.schemas.curves import Curves
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components import charts, linked
from rollboard.pages.components.navigation import link
from rollboard.pages.components.widgets import (
    escape_markdown,
    file_name,
    grid_cells,
    hashed_key,
    load_runs,
    select_runs,
    start_links,
    title,
)
from rollboard.pages.data.cache import get_or_compute
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change
from rollboard.pages.data.curves import load_curves
from rollboard.pages.episodes import groups

_DEFAULT_METRICS = ["reward", "kl"]
_UNITS: dict[curves.Axis, str] = {"step": "step", "time": "minutes in training steps", "tokens": "tokens"}
_WARM_START_PREFIX = "warm_start/"
_SHARE_SUFFIXES = ("success_rate", "frac_reward_zero_std", "clipped_ratio")


@dataclass(frozen=True)
class _View:
    names: list[str]
    axis: curves.Axis
    smoothing: float
    window: tuple[float | None, float | None]
    averages_seeds: bool


def show() -> None:
    title("Compare runs", ["Any metrics on one chart, and only what differs between the runs"])
    runs = select_runs([run for run in fetch_cached(Client.runs) if run.kind == "train" or run.step])
    if not runs:
        st.info("Choose runs to overlay. Training runs appear here as soon as they are queued.")
        start_links()
        return
    show_overlay(runs)
    if unfinished := [run for run in runs if not run.is_finished]:
        redraw_on_change(unfinished, lambda: load_runs(run.id for run in unfinished), seconds=2)


def show_overlay(runs: Sequence[Run]) -> None:
    """Draw the controls, the charts and the differences. The list of runs uses this for its ticked rows."""
    families = group_replicates(runs)
    view = _select_view(
        sorted({*_DEFAULT_METRICS}.union(*(run.metric_names for run in runs))), len(families) < len(runs)
    )
    families = families if view.averages_seeds else [[run] for run in runs]
    drawn = [_cached_chart(name, families, view) for name in view.names]
    for name, chart, cell in zip(view.names, drawn, grid_cells(min(2, len(drawn))), strict=False):
        with cell.container(border=True):
            _draw_chart(name, chart, view, f"{name} of {_name_runs(runs)}")
            if left_out := _left_out_note(name, runs, view):
                st.caption(escape_markdown(left_out))
    with st.container(horizontal=True, vertical_alignment="center"):
        hints = ["Click a point of a single run to read that step's replies."]
        if view.averages_seeds:
            hints.insert(0, "A line with a band is the mean over seeds, between their lowest and highest.")
        if any(each and each.is_thinned for each in drawn):
            hints += [charts.THINNED_HINT, charts.NARROW_HINT]
        st.caption(" ".join(hints))
        _offer_data(runs, view.names)
        if evaluated := [run.id for run in runs if run.held_out_episodes]:
            link("compare", "Compare their policies", "compare_arrows", run=evaluated)
    if len(runs) > 1:
        _show_differences(runs)


def _select_view(names: list[str], has_seeds: bool) -> _View:
    """Draw the charts' controls. They are kept in the URL, so they survive a new point or a reload."""
    chosen = st.multiselect("Curves to overlay", names, **linked.choices("metric", names, _DEFAULT_METRICS))
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        axis = (
            st.segmented_control("By", list(_UNITS), required=True, **linked.choice("by", list(_UNITS)))
            or "step"
        )
        start, end = (
            st.number_input(
                label,
                0.0,
                value=None,
                step=1.0,
                format="%g",
                placeholder=blank,
                width=140,
                **linked.number(f"{label.lower()}_{axis}", None, 0, 1e18, float),
            )
            for label, blank in (("From", "the start"), ("To", "the end"))
        )
        smoothing = st.slider(
            "Smoothing", 0.0, 0.99, width=260, **linked.number("smoothing", 0.0, 0, 0.99, float)
        )
        averages = has_seeds and st.toggle("Mean over seeds", **linked.flag("seeds", True))
    return _View(chosen, next(each for each in _UNITS if each == axis), smoothing, (start, end), averages)


def _offer_data(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Offer every point of the shown metrics, neither smoothed nor thinned."""
    runner = client()

    def write() -> str:
        rows = (
            (run.id, escape_formula(run.name), escape_formula(name), step, value)
            for run in runs
            for name, points in runner.metrics(run.id, list(names)).items()
            for step, value in points
        )
        return pd.DataFrame(rows, columns=["run", "name", "metric", "step", "value"]).to_csv(index=False)

    name = file_name(f"{_name_runs(runs)}-curves.csv")
    st.download_button(
        "Data (CSV)", write, name, on_click="ignore", icon=":material/download:", disabled=not names
    )


def _name_runs(runs: Sequence[Run]) -> str:
    return runs[0].name[:80] + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")


def _cached_chart(name: str, families: Sequence[Sequence[Run]], view: _View) -> charts.LineChart | None:
    ids = tuple(tuple(run.id for run in family) for family in families)
    return get_or_compute(
        ("overlay", name, ids),
        (view.axis, view.smoothing, view.window, [run.cursor for family in families for run in family]),
        lambda: _build_chart(name, families, view),
    )


def _axis(name: str, view: _View) -> curves.Axis:
    return "step" if name.startswith(_WARM_START_PREFIX) else view.axis


def _build_chart(name: str, families: Sequence[Sequence[Run]], view: _View) -> charts.LineChart | None:
    axis, runner = _axis(name, view), client()
    needed = [name, *(curves.AXIS_METRICS if axis != "step" else ())]
    metrics = {run.id: load_curves(runner, run, needed).curves for family in families for run in family}
    found = [
        _build_line(name, family, metrics, axis, colour)
        for family, colour in zip(families, cycle(charts.PALETTE))
    ]
    if not (lines := [line for line in found if line]):
        return None
    return charts.line_chart(
        lines,
        is_share=name.endswith(_SHARE_SUFFIXES),
        height=320 + 15 * max(0, len(lines) - 4),  # The legend takes its room from the chart.
        legend=True,
        unit=_UNITS[axis],
        smoothing=view.smoothing,
        window=(None, None) if name.startswith(_WARM_START_PREFIX) else view.window,
    )


def _draw_chart(name: str, chart: charts.LineChart | None, view: _View, picture: str) -> None:
    st.text(name)
    if chart is None:
        axis = _axis(name, view)
        st.caption("None of these runs has it" + ("." if axis == "step" else f" by {axis}."))
    else:
        charts.draw(
            chart, f"overlay-{name}", lambda run_id, step: groups.open_step(run_id, name, step), picture
        )


def _left_out_note(name: str, runs: Sequence[Run], view: _View) -> str:
    """Name the runs that have this metric, but nothing to place it by on the chosen axis."""
    if (axis := _axis(name, view)) == "step":
        return ""
    lacking = [
        f"{run.name} ({run.id})"
        for run in runs
        if name in run.metric_names
        and curves.axis_positions(np.zeros(1), load_curves(client(), run, curves.AXIS_METRICS).curves, axis)
        is None
    ]
    what = "timing" if axis == "time" else "count of tokens"
    return f"Not drawn, since no {what} is logged: {', '.join(lacking)}." if lacking else ""


def _build_line(
    name: str, family: Sequence[Run], metrics: dict[str, Curves], axis: curves.Axis, colour: str
) -> charts.Line | None:
    """Build one run's line, or for runs that differ only in seed, their mean with a band over their range."""
    if not (runs := [run for run in family if name in metrics[run.id]]):
        return None
    each = [curves.as_arrays(metrics[run.id][name]) for run in runs]
    steps, values, low, high = curves.seed_band(each) if len(runs) > 1 else (*each[0], *each[0])
    places = [x for run in runs if (x := curves.axis_positions(steps, metrics[run.id], axis)) is not None]
    if not places:
        return None
    if len(runs) == 1:
        return charts.Line(
            f"{_shorten(runs[0].name)} ({runs[0].id})", colour, steps, places[0], values, key=runs[0].id
        )
    seeds = [run.own_spec.seed for run in runs if run.own_spec]
    label = f"{_shorten(runs[0].name)} and {len(runs) - 1} more: seeds {', '.join(map(str, seeds))}"
    # A half step marks a plain gap, such as where a seed has no value. A logged NaN keeps its step and flag.
    broken = np.concatenate([own[~np.isfinite(y)] for own, y in each])
    steps = np.where(np.isnan(values) & ~np.isin(steps, broken), steps // 1 + 0.5, steps)
    if len({own[-1] for own, _ in each}) > 1:
        last, seed = min((own[-1], seed) for (own, _), seed in zip(each, seeds, strict=True))
        label += f" (seed {seed} ends at step {last:g})"
    return charts.Line(label, colour, steps, np.mean(places, axis=0), values, (low, high))


def _shorten(name: str) -> str:
    """Fit a name into a legend. A sweep's runs differ at the end of theirs."""
    return name if len(name) <= 48 else f"{name[:12]}\u2026{name[-35:]}"


def _format_cell(value: JsonValue) -> str:
    return "-" if value is None else value if isinstance(value, str) else format_json(value)


def _show_differences(runs: Sequence[Run]) -> None:
    found = fetch_cached(Client.differences, tuple(run.id for run in runs))
    labels = [f"{run.name} ({run.id})" for run in runs]
    st.subheader("What differs", anchor=False)
    for heading, values in (("Setting", found.settings), ("Version", found.versions)):
        if not values:
            st.caption(f"No {heading.lower()} differs.")
            continue
        rows = [[name, *map(_format_cell, row)] for name, row in values.items()]
        with st.container(key=f"differing-{heading}"):
            st.dataframe(
                pd.DataFrame(rows, columns=[heading, *labels]),
                hide_index=True,
                key=hashed_key(heading, labels),
            )
    st.caption(found.prompts_note)
    prompts = [(label, text) for label, text in zip(labels, found.prompts, strict=False) if text is not None]
    for label, text in (each for each in prompts[1:] if each[1] != prompts[0][1]):
        lines = difflib.unified_diff(
            prompts[0][1].splitlines(), text.splitlines(), prompts[0][0], label, lineterm="", n=1
        )
        kinds = {"+": "rb-added", "-": "rb-removed"}
        marked = (
            f'<div class="{kinds.get(line[:1], "")}">{escape(line)}</div>'
            for line in lines
            if line[:2] != "@@"
        )
        st.html(f'<div class="rb-diff">{"".join(marked)}</div>')
