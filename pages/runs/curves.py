"""The grid of curves on a run's page."""

from dataclasses import dataclass

import streamlit as st

from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.curves import NO_POINTS, Curve, Curves
from rollboard.backend.schemas.group_filter import LAST_STEP
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components import charts
from rollboard.pages.components.navigation import link
from rollboard.pages.components.widgets import as_label
from rollboard.pages.data.cache import kept
from rollboard.pages.data.connection import client, shared
from rollboard.pages.data.curves import curves_of, scenario_curves
from rollboard.pages.episodes.groups import open_step
from rollboard.pages.runs.panels import LATENCY, Panel, panels_of

_COLUMNS = 3


@dataclass(frozen=True)
class _View:
    window: tuple[int | None, int | None]
    smoothing: float


def show(run: Run) -> None:
    panels = panels_of(run)
    found = curves_of(client(), run, [name for panel in panels for name in panel.lines.values()])
    with st.container(horizontal=True, vertical_alignment="center"):
        hint_place = st.container()
        view = _view(run)
    drawn = kept(
        ("curves", run.id, view),
        (found.cursor, panels, run.outages, run.provenance),
        lambda: [_chart(run, panel, found.curves, view) for panel in panels],
    )
    hints = ["Click a point to read that step's replies."] if run.has_training_episodes else []
    if run.outages:
        hints.append("Shaded: the run was paused there, waiting for the server.")
    if any(chart and chart.is_thinned for chart in drawn):
        hints += [charts.THINNED, charts.NARROW_IT]
    with hint_place.container(horizontal=True, vertical_alignment="center"):
        if hints:
            st.caption(" ".join(hints), width="content")
        if run.own_spec is None and run.metric_names:
            link(
                "curves",
                f"Chart any of its {len(run.metric_names)} metrics",
                "stacked_line_chart",
                run=run.id,
            )
    for place, (panel, chart) in enumerate(zip(panels, drawn, strict=True)):
        if place % _COLUMNS == 0:
            columns = st.columns(_COLUMNS)
        with columns[place % _COLUMNS].container(border=True, height="stretch"):
            _draw(run, panel, chart)


def by_scenario(run: Run) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        splits: dict[Split, str] = {"train": "Training", "validation": "Validation"}
        split = st.segmented_control(
            "Played in",
            list(splits),
            default="train",
            required=True,
            format_func=splits.__getitem__,
            key=f"scenario-split-{run.id}",
            persist_state="page",
        )
        curves = shared(scenario_curves, run.id, run.attempt, split)
        hint = "All" if len(curves) <= len(charts.PALETTE) else f"The first {len(charts.PALETTE)}"
        names = st.multiselect(
            "Scenarios", list(curves), placeholder=hint, key=f"scenarios-{run.id}", persist_state="page"
        )
        smoothing = st.slider(
            "Smoothing", 0.0, 0.99, 0.0, key=f"scenario-smoothing-{run.id}", width=240, persist_state="page"
        )
    names = names or list(curves)[: len(charts.PALETTE)]
    metric = "eval_reward" if split == "validation" else "reward"
    for column, heading, field in zip(
        st.columns(2, border=True), ("Reward", "Success"), ("reward", "success_rate"), strict=True
    ):
        column.markdown(f"**{heading}**")
        series = {name: getattr(curves[name], field) for name in names}
        # Not every scenario is drawn in every step, and that is no gap.
        lines = charts.step_lines(series, with_gaps=False)
        with column:
            if not lines:
                st.caption("None is on record.")
                continue
            figure = charts.line_chart(
                lines, is_share=heading == "Success", height=340, legend=True, smoothing=smoothing
            )
            charts.draw(
                figure,
                f"scenario-{heading}",
                lambda name, step: open_step(run.id, metric, step, scenario=[name]),
            )
            if figure.is_thinned:
                st.caption(charts.THINNED)


def _view(run: Run) -> _View:
    """Unlike a chart's own zoom, these outlast a new point."""
    with st.popover("Range and smoothing", icon=":material/tune:", type="tertiary"):
        first = st.number_input("From step", 0, value=None, key=f"first-{run.id}", persist_state="page")
        last = st.number_input("To step", 0, value=None, key=f"last-{run.id}", persist_state="page")
        return _View(
            (first, last),
            st.slider("Smoothing", 0.0, 0.99, 0.0, key=f"smoothing-{run.id}", persist_state="page"),
        )


def _chart(run: Run, panel: Panel, curves: Curves, view: _View) -> charts.LineChart | None:
    if not any(name in curves for name in panel.lines.values()):
        return None
    first, last = window = (None, None) if panel.has_own_steps else view.window
    series = {
        label: _in_shown_units(name, curves.get(name, NO_POINTS)) for label, name in panel.lines.items()
    }
    chart = charts.line_chart(
        charts.step_lines(series),
        is_share=panel.is_share,
        legend=run.kind == "eval" or not len(next(iter(series.values())).steps),
        unit="batch" if run.kind == "eval" else "step",
        smoothing=view.smoothing,
        window=window,
    )
    steps = range(first or 0, LAST_STEP if last is None else last + 1)
    if panel.marks_best and run.provenance.get("trained_chosen_by") == "validation":
        for step, value in series["validation"].points():
            if step == run.provenance.get("trained_step") and step in steps:
                charts.mark_best(chart, step, value, "validation")
    charts.shade(chart, [each for each in run.outages if each.step in steps and not panel.has_own_steps])
    return chart


def _in_shown_units(name: str, curve: Curve) -> Curve:
    return Curve(curve.steps, 1000 * curve.values) if name.startswith(LATENCY) else curve


def _draw(run: Run, panel: Panel, chart: charts.LineChart | None) -> None:
    st.markdown(f"**{as_label(panel.title)}**", help=panel.help)
    if chart is None:
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return

    def on_click(label: str, step: int) -> None:
        open_step(run.id, panel.lines[label], step)

    charts.draw(
        chart,
        f"curve-{panel.title}",
        on_click if run.has_training_episodes and not panel.has_own_steps else None,
    )
    if panel.note:
        st.caption(as_label(panel.note))
