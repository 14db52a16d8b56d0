"""The Curves and By scenario tabs of a run's page."""

from dataclasses import dataclass

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.curves import EMPTY_CURVE, Curve, Curves
from rollboard.backend.schemas.group_filter import MAX_STEP
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components import charts, heat_map, linked, score_charts
from rollboard.pages.components.navigation import link
from rollboard.pages.components.widgets import escape_markdown, grid_cells
from rollboard.pages.data.cache import get_or_compute
from rollboard.pages.data.connection import client, fetch_cached
from rollboard.pages.data.curves import load_curves, load_scenario_curves
from rollboard.pages.episodes.groups import open_step
from rollboard.pages.runs.panels import LATENCY, Panel, build_panels


@dataclass(frozen=True)
class _View:
    window: tuple[int | None, int | None]
    smoothing: float


def show(run: Run) -> None:
    """Draw the run's panels in a grid. Viewers with the same range and smoothing share the charts."""
    panels = build_panels(run)
    found = load_curves(client(), run, [name for panel in panels for name in panel.lines.values()])
    with st.container(horizontal=True, vertical_alignment="center"):
        hint_place = st.container()
        view = _select_view()
    drawn = get_or_compute(
        ("curves", run.id, view),
        (found.cursor, panels, run.outages, run.provenance),
        lambda: [_build_chart(run, panel, found.curves, view) for panel in panels],
    )
    hints = ["Click a point to read that step's replies."] if run.has_training_episodes else []
    if run.outages:
        hints.append("Shaded: the run was paused there, waiting for the server.")
    if any(chart and chart.is_thinned for chart in drawn):
        hints += [charts.THINNED_HINT, charts.NARROW_HINT]
    with hint_place.container(horizontal=True, vertical_alignment="center"):
        if hints:
            st.caption(" ".join(hints), width="content")
        if run.own_spec is None and run.metric_names:
            label = f"Chart any of its {len(run.metric_names)} metrics"
            link("curves", label, "stacked_line_chart", run=run.id)
    for panel, chart, cell in zip(panels, drawn, grid_cells(3), strict=False):
        with cell.container(border=True, height="stretch"):
            _show_panel(run, panel, chart)


def show_by_scenario(run: Run) -> None:
    """Draw reward and success by step, with a line for each chosen scenario, under the held-out figures."""
    if run.is_finished and run.held_out_episodes:
        comparison = fetch_cached(Client.compare, (run.id,))
        name, measure = next(iter(score_charts.available_measures(comparison).items()))
        st.markdown(f"**{name} on held-out cases**")
        heat_map.show(comparison, measure)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        splits: dict[Split, str] = {"train": "Training", "validation": "Validation"}
        split = st.segmented_control(
            "Played in",
            list(splits),
            required=True,
            format_func=splits.__getitem__,
            **linked.choice("split", list(splits)),
        )
        assert split is not None
        curves = fetch_cached(load_scenario_curves, run.id, run.attempt, split)
        hint = "All" if len(curves) <= len(charts.PALETTE) else f"The first {len(charts.PALETTE)}"
        names = st.multiselect(
            "Scenarios", list(curves), placeholder=hint, **linked.choices("scenario", list(curves))
        )
        smoothing = st.slider(
            "Smoothing", 0.0, 0.99, width=240, **linked.number("smoothing", 0.0, 0, 0.99, float)
        )
    names = names or list(curves)[: len(charts.PALETTE)]
    metric = "eval_reward" if split == "validation" else "reward"
    for column, heading, field in zip(
        st.columns(2, border=True), ("Reward", "Success"), ("reward", "success_rate"), strict=True
    ):
        column.markdown(f"**{heading}**")
        series = {name: getattr(curves[name], field) for name in names}
        # Not every scenario is sampled in every step, so a missing step is not a gap.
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
                st.caption(charts.THINNED_HINT)


def _select_view() -> _View:
    with st.popover("Range and smoothing", icon=":material/tune:", type="tertiary"):
        first, last = (
            st.number_input(label, 0, MAX_STEP, value=None, **linked.number(name, None, 0, MAX_STEP))
            for label, name in (("From step", "from"), ("To step", "to"))
        )
        smoothing = st.slider("Smoothing", 0.0, 0.99, **linked.number("smoothing", 0.0, 0, 0.99, float))
    return _View((first, last), smoothing)


def _build_chart(run: Run, panel: Panel, curves: Curves, view: _View) -> charts.LineChart | None:
    if not any(name in curves for name in panel.lines.values()):
        return None
    first, last = window = (None, None) if panel.has_own_steps else view.window
    series = {
        label: _to_display_units(name, curves.get(name, EMPTY_CURVE)) for label, name in panel.lines.items()
    }
    chart = charts.line_chart(
        charts.step_lines(series),
        is_share=panel.is_share,
        legend=run.kind == "eval" or not len(next(iter(series.values())).steps),
        unit="batch" if run.kind == "eval" else "step",
        smoothing=view.smoothing,
        window=window,
    )
    steps = range(first or 0, MAX_STEP if last is None else last + 1)
    if panel.marks_best and run.provenance.get("trained_chosen_by") == "validation":
        for step, value in series["validation"].points():
            if step == run.provenance.get("trained_step") and step in steps:
                charts.mark_best(chart, step, value, "validation")
    charts.shade_outages(
        chart, [each for each in run.outages if each.step in steps and not panel.has_own_steps]
    )
    return chart


def _to_display_units(name: str, curve: Curve) -> Curve:
    return Curve(curve.steps, 1000 * curve.values) if name.startswith(LATENCY) else curve


def _show_panel(run: Run, panel: Panel, chart: charts.LineChart | None) -> None:
    st.markdown(f"**{escape_markdown(panel.title)}**", help=panel.help)
    if chart is None:
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return

    def on_click(label: str, step: int) -> None:
        open_step(run.id, panel.lines[label], step)

    is_clickable = run.has_training_episodes and not panel.has_own_steps
    charts.draw(
        chart, f"curve-{panel.title}", on_click if is_clickable else None, f"{run.name} {panel.title}"
    )
    if panel.note:
        st.caption(escape_markdown(panel.note))
