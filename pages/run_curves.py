"""The grid of curves on a run's page."""

from dataclasses import dataclass

import streamlit as st

from rollboard.backend.curve_records import NO_POINTS, Curve, Curves
from rollboard.backend.episodes import Split
from rollboard.backend.group_filter import LAST_STEP
from rollboard.backend.records import Run
from rollboard.pages import charts
from rollboard.pages.connection import client, shared
from rollboard.pages.groups import open_step
from rollboard.pages.held_curves import curves_of, scenario_curves
from rollboard.pages.sharing import kept
from rollboard.pages.widgets import as_label

_COLUMNS = 3


@dataclass(frozen=True)
class _Panel:
    title: str
    help: str
    lines: dict[str, str]  # Legend label to metric name.
    is_share: bool = False
    why_empty: str | None = None
    note: str | None = None  # Plain text under the chart.
    marks_best: bool = False

    @property
    def has_own_steps(self) -> bool:
        return "warm_start/loss" in self.lines.values()


@dataclass(frozen=True)
class _View:
    window: tuple[int | None, int | None]
    smoothing: float


_LATENCY = "environment/latency_"
_SERVER_PANELS = [
    _Panel(
        "Server latency, ms",
        "From sending a reset or a step to its answer.",
        {"median": f"{_LATENCY}median", "slowest": f"{_LATENCY}max"},
    ),
    _Panel(
        "Server errors",
        "Failed requests are tried again by replay. Episodes that still fail are unscored: they have no "
        "reward.",
        {"failed requests": "environment/errors", "unscored episodes": "episodes/unscored"},
    ),
]


def _panels(run: Run) -> list[_Panel]:
    if run.kind == "eval":
        curves = [name for name in run.metric_names if name.startswith("held_out/")]
        lines = {name.removeprefix("held_out/").removesuffix("/reward"): name for name in curves}
        return [_Panel("Reward", "The mean over each batch's scored episodes.", lines), *_SERVER_PANELS]
    reward, *others = _training_panels(run)
    return [reward, *_SERVER_PANELS, *others] if run.spec.server else [reward, *others]


def _training_panels(run: Run) -> list[_Panel]:
    parts = [name for name in run.metric_names if name.startswith("rewards/") and name.endswith("/mean")]
    definition = run.spec.definition
    start = f"{run.model} after the warm start" if run.spec.warm_start.source != "none" else run.model
    one_move = run.spec.uses_stored_states
    panels = [
        _Panel(
            "Total reward",
            "The mean over scored episodes. Training samples its replies; validation takes the likeliest.",
            {"training": "reward", "validation": "eval_reward", "held out": "held_out_reward"},
            note="Training scores one move; the checks score whole episodes." if one_move else None,
            marks_best=True,
        ),
        _Panel(
            "Success",
            "The share of scored episodes that reached the task's goal, whatever their reward.",
            {
                "training": "success_rate",
                "validation": "eval_success_rate",
                "held out": "held_out_success_rate",
            },
            marks_best=True,
            is_share=True,
            why_empty="The task defines no success." if definition and not definition.success else None,
        ),
        _Panel(
            "Each reward",
            "The parts that add up to the total.",
            {name.removeprefix("rewards/").removesuffix("/mean"): name for name in parts},
        ),
        _Panel(
            "KL",
            "How far the policy has moved from its reference, per token.",
            {"KL": "kl"},
            note=f"Against {run.provenance.get('kl_reference_model', start)}",
            why_empty="KL is not computed, because grpo.beta is 0." if run.spec.grpo.beta == 0 else None,
        ),
        _Panel("Loss", "It stays near 0 in GRPO, and does not show progress.", {"loss": "loss"}),
        _Panel(
            "Entropy",
            "How unsure the policy is, per token. At 0 it no longer explores.",
            {"entropy": "entropy"},
        ),
        _Panel(
            "Reply length", "The mean number of tokens in a reply.", {"tokens": "completions/mean_length"}
        ),
        _Panel(
            "Tied groups",
            "The share of groups whose replies all earned the same. They teach nothing, "
            "which is fine once they are all right.",
            {"tied": "frac_reward_zero_std"},
            is_share=True,
        ),
    ]
    columns = {
        name.removeprefix("columns/"): name for name in run.metric_names if name.startswith("columns/")
    }
    counts = curves_of(client(), run, columns.values()).curves
    if any((counts.get(name, NO_POINTS).values != 1).any() for name in columns.values()):
        panels.append(
            _Panel("Counts", "The mean over a step's scored episodes. No part of the reward.", columns)
        )
    if run.spec.warm_start.source != "none":
        help_text = "The supervised loss before GRPO, over the warm start's own steps."
        panels.append(_Panel("Warm-start loss", help_text, {"loss": "warm_start/loss"}))
    return panels


def show(run: Run) -> None:
    panels = _panels(run)
    found = curves_of(client(), run, [name for panel in panels for name in panel.lines.values()])
    with st.container(horizontal=True, vertical_alignment="center"):
        hint_place = st.container()
        view = _view(run)
    drawn = kept(
        ("curves", run.id, view),
        (found.cursor, panels, run.outages, run.provenance),
        lambda: [_chart(run, panel, found.curves, view) for panel in panels],
    )
    hints = ["Click a point to read that step's replies."] * (run.kind == "train")
    hints += ["Shaded: the run was paused there, waiting for the server."] * bool(run.outages)
    hints += [charts.THINNED, charts.NARROW_IT] * any(chart and chart.is_thinned for chart in drawn)
    hint_place.caption(" ".join(hints))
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


def _chart(run: Run, panel: _Panel, curves: Curves, view: _View) -> charts.LineChart | None:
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
    return Curve(curve.steps, 1000 * curve.values) if name.startswith(_LATENCY) else curve


def _draw(run: Run, panel: _Panel, chart: charts.LineChart | None) -> None:
    st.markdown(f"**{panel.title}**", help=panel.help)
    if chart is None:
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return

    def on_click(label: str, step: int) -> None:
        open_step(run.id, panel.lines[label], step)

    charts.draw(
        chart, f"curve-{panel.title}", None if run.kind == "eval" or panel.has_own_steps else on_click
    )
    if panel.note:
        st.caption(as_label(panel.note))
