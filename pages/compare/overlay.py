"""Runs' curves on top of each other, and what differs between the runs."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

import numpy as np
import pandas as pd
import streamlit as st

from rollboard.backend.analysis import curves
from rollboard.backend.analysis.differences import seed_families
from rollboard.backend.client.public import Client
from rollboard.backend.core.diffs import shown
from rollboard.backend.schemas.curves import Curves
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components import charts
from rollboard.pages.components.navigation import link
from rollboard.pages.components.widgets import choose_runs, key_for, title, ways_to_begin, whole_runs
from rollboard.pages.data.cache import kept
from rollboard.pages.data.connection import client, redraw_on_change, shared
from rollboard.pages.data.curves import curves_of
from rollboard.pages.episodes import groups

_USUAL = ["reward", "kl"]
_UNITS: dict[curves.Axis, str] = {"step": "step", "time": "minutes in training steps", "tokens": "tokens"}
_OWN_STEPS = "warm_start/"
_SHARES = ("success_rate", "frac_reward_zero_std", "clipped_ratio")


@dataclass(frozen=True)
class _View:
    names: list[str]
    axis: curves.Axis
    smoothing: float
    window: tuple[float | None, float | None]
    joins_seeds: bool


def show() -> None:
    title("Compare runs", ["Any metrics on one chart, and only what differs between the runs"])
    runs = choose_runs([run for run in shared(Client.runs) if run.kind == "train" or run.step])
    if not runs:
        st.info("Choose runs to overlay. Training runs appear here as soon as they are queued.")
        ways_to_begin()
        return
    draw(runs)
    if going := [run for run in runs if not run.is_finished]:
        redraw_on_change(going, lambda: whole_runs(run.id for run in going), seconds=2)


def draw(runs: Sequence[Run]) -> None:
    families = seed_families(runs)
    view = _controls(sorted({*_USUAL}.union(*(run.metric_names for run in runs))), len(families) < len(runs))
    families = families if view.joins_seeds else [[run] for run in runs]
    drawn = [_shared_chart(name, families, view) for name in view.names]
    for place, (name, chart) in enumerate(zip(view.names, drawn, strict=True)):
        if place % 2 == 0:
            columns = st.columns(min(2, len(view.names)))
        with columns[place % 2].container(border=True):
            _draw_chart(name, chart, view)
    with st.container(horizontal=True, vertical_alignment="center"):
        hints = ["Click a point of a single run to read that step's replies."]
        if view.joins_seeds:
            hints.insert(0, "A line with a band is the mean over seeds, between their lowest and highest.")
        if any(each and each.is_thinned for each in drawn):
            hints += [charts.THINNED, charts.NARROW_IT]
        st.caption(" ".join(hints))
        if evaluated := [run.id for run in runs if run.held_out_episodes]:
            link("compare", "Compare their policies", "compare_arrows", run=evaluated)
    if len(runs) > 1:
        _differences(runs)


def _controls(names: list[str], has_seeds: bool) -> _View:
    """All are kept in the link, so neither a new point nor a reload resets them."""
    chosen = st.multiselect("Curves to overlay", names, _USUAL, key="metric", bind="query-params")
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        axis = st.segmented_control(
            "By", list(_UNITS), default="step", required=True, key="by", bind="query-params"
        )
        start, end = (
            st.number_input(
                label,
                0.0,
                value=None,
                step=1.0,
                format="%g",
                placeholder=blank,
                key=f"{label.lower()}_{axis}",
                bind="query-params",
                width=140,
            )
            for label, blank in (("From", "the start"), ("To", "the end"))
        )
        smoothing = st.slider("Smoothing", 0.0, 0.99, 0.0, key="smoothing", bind="query-params", width=260)
        joins = has_seeds and st.toggle("Mean over seeds", True, key="seeds", bind="query-params")
    return _View(chosen, axis, smoothing, (start, end), joins)


def _shared_chart(name: str, families: Sequence[Sequence[Run]], view: _View) -> charts.LineChart | None:
    ids = tuple(tuple(run.id for run in family) for family in families)
    return kept(
        ("overlay", name, ids),
        (view.axis, view.smoothing, view.window, [run.cursor for family in families for run in family]),
        lambda: _chart(name, families, view),
    )


def _axis(name: str, view: _View) -> curves.Axis:
    return "step" if name.startswith(_OWN_STEPS) else view.axis


def _chart(name: str, families: Sequence[Sequence[Run]], view: _View) -> charts.LineChart | None:
    axis, runner = _axis(name, view), client()
    needed = [name, *(curves.AXIS_METRICS if axis != "step" else ())]
    metrics = {run.id: curves_of(runner, run, needed).curves for family in families for run in family}
    found = [
        _line(name, family, metrics, axis, colour) for family, colour in zip(families, cycle(charts.PALETTE))
    ]
    if not (lines := [line for line in found if line]):
        return None
    return charts.line_chart(
        lines,
        is_share=name.endswith(_SHARES),
        height=320 + 15 * max(0, len(lines) - 4),  # The legend takes its room from the chart.
        legend=True,
        unit=_UNITS[axis],
        smoothing=view.smoothing,
        window=(None, None) if name.startswith(_OWN_STEPS) else view.window,
    )


def _draw_chart(name: str, chart: charts.LineChart | None, view: _View) -> None:
    st.text(name)
    if chart is None:
        axis = _axis(name, view)
        st.caption("None of these runs has it" + ("." if axis == "step" else f" by {axis}."))
    else:
        charts.draw(chart, f"overlay-{name}", lambda run_id, step: groups.open_step(run_id, name, step))


def _line(
    name: str, family: Sequence[Run], metrics: dict[str, Curves], axis: curves.Axis, colour: str
) -> charts.Line | None:
    if not (runs := [run for run in family if name in metrics[run.id]]):
        return None
    each = [curves.as_arrays(metrics[run.id][name]) for run in runs]
    steps, values, low, high = curves.band(each) if len(runs) > 1 else (*each[0], *each[0])
    places = [x for run in runs if (x := curves.positions(steps, metrics[run.id], axis)) is not None]
    if not places:
        return None
    if len(runs) == 1:
        return charts.Line(f"{runs[0].name} ({runs[0].id})", colour, steps, places[0], values, key=runs[0].id)
    seeds = [run.own_spec.seed for run in runs if run.own_spec]
    label = f"{runs[0].name} and {len(runs) - 1} more: seeds {', '.join(map(str, seeds))}"
    # A half step marks a plain gap, as where some seed has no value. A NaN keeps its step, and its flag.
    broken = np.concatenate([own[~np.isfinite(y)] for own, y in each])
    steps = np.where(np.isnan(values) & ~np.isin(steps, broken), steps // 1 + 0.5, steps)
    if len({own[-1] for own, _ in each}) > 1:
        last, seed = min((own[-1], seed) for (own, _), seed in zip(each, seeds, strict=True))
        label += f" (seed {seed} ends at step {last:g})"
    return charts.Line(label, colour, steps, np.mean(places, axis=0), values, (low, high))


def _differences(runs: Sequence[Run]) -> None:
    found = shared(Client.differences, tuple(run.id for run in runs))
    labels = [f"{run.name} ({run.id})" for run in runs]
    st.subheader("What differs", anchor=False)
    for heading, values in (("Setting", found.settings), ("Version", found.versions)):
        if not values:
            st.caption(f"No {heading.lower()} differs.")
            continue
        rows = [
            [
                name,
                *(
                    "-" if value is None else value if isinstance(value, str) else shown(value)
                    for value in row
                ),
            ]
            for name, row in values.items()
        ]
        with st.container(key=f"differing-{heading}"):
            st.dataframe(
                pd.DataFrame(rows, columns=[heading, *labels]), hide_index=True, key=key_for(heading, labels)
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
