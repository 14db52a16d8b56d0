"""The grid of curves on a run's page."""

from dataclasses import dataclass

import streamlit as st

from rollboard.backend.episodes import Split
from rollboard.backend.group_filter import LAST_STEP
from rollboard.backend.records import Metrics, Run
from rollboard.pages import charts
from rollboard.pages.connection import client
from rollboard.pages.groups import open_step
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


def _panels(run: Run, metrics: Metrics) -> list[_Panel]:
    if run.kind == "eval":
        curves = [name for name in metrics if name.startswith("held_out/")]
        lines = {name.removeprefix("held_out/").removesuffix("/reward"): name for name in curves}
        return [_Panel("Reward", "The mean over each batch's scored episodes.", lines), *_SERVER_PANELS]
    reward, *others = _training_panels(run, metrics)
    return [reward, *_SERVER_PANELS, *others] if run.spec.server else [reward, *others]


def _training_panels(run: Run, metrics: Metrics) -> list[_Panel]:
    parts = [name for name in metrics if name.startswith("rewards/") and name.endswith("/mean")]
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
    columns = {name.removeprefix("columns/"): name for name in metrics if name.startswith("columns/")}
    if any(value != 1 for name in columns.values() for _, value in metrics[name]):
        panels.append(
            _Panel("Counts", "The mean over a step's scored episodes. No part of the reward.", columns)
        )
    if run.spec.warm_start.source != "none":
        help_text = "The supervised loss before GRPO, over the warm start's own steps."
        panels.append(_Panel("Warm-start loss", help_text, {"loss": "warm_start/loss"}))
    return panels


def show(run: Run, metrics: Metrics) -> None:
    panels = _panels(run, metrics)
    with st.container(horizontal=True, vertical_alignment="center"):
        hints = ["Click a point to read that step's replies."] * (run.kind == "train")
        hints += ["Shaded: the run was paused there, waiting for the server."] * bool(run.outages)
        st.caption(" ".join(hints))
        view = _view(run)
    for start in range(0, len(panels), _COLUMNS):
        for column, panel in zip(st.columns(_COLUMNS), panels[start : start + _COLUMNS], strict=False):
            with column.container(border=True, height="stretch"):
                _draw(run, panel, metrics, view)


def by_scenario(run: Run) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        splits: dict[Split, str] = {"train": "Training", "validation": "Validation"}
        split = st.segmented_control(
            "Played in", list(splits), default="train", required=True, format_func=splits.__getitem__
        )
        curves = client().scenario_curves(run.id, split)
        hint = "All" if len(curves) <= len(charts.PALETTE) else f"The first {len(charts.PALETTE)}"
        names = st.multiselect("Scenarios", list(curves), placeholder=hint, key=f"scenarios-{run.id}")
        smoothing = st.slider("Smoothing", 0.0, 0.99, 0.0, key=f"scenario-smoothing-{run.id}", width=240)
    names = names or list(curves)[: len(charts.PALETTE)]
    metric = "eval_reward" if split == "validation" else "reward"
    for column, heading, field in zip(
        st.columns(2, border=True), ("Reward", "Success"), ("reward", "success_rate"), strict=True
    ):
        column.markdown(f"**{heading}**")
        series = {
            name: [(each.step, value) for each in curves[name] if (value := getattr(each, field)) is not None]
            for name in names
        }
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


def _view(run: Run) -> _View:
    """Unlike a chart's own zoom, these outlast a new point."""
    with st.popover("Range and smoothing", icon=":material/tune:", type="tertiary"):
        first = st.number_input("From step", 0, value=None, key=f"first-{run.id}")
        last = st.number_input("To step", 0, value=None, key=f"last-{run.id}")
        return _View((first, last), st.slider("Smoothing", 0.0, 0.99, 0.0, key=f"smoothing-{run.id}"))


def _draw(run: Run, panel: _Panel, metrics: Metrics, view: _View) -> None:
    st.markdown(f"**{panel.title}**", help=panel.help)
    if not any(name in metrics for name in panel.lines.values()):
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return
    has_own_steps, is_eval = "warm_start/loss" in panel.lines.values(), run.kind == "eval"
    first, last = window = (None, None) if has_own_steps else view.window
    series = {
        label: [
            (step, 1000 * value if name.startswith(_LATENCY) else value)
            for step, value in metrics.get(name, [])
        ]
        for label, name in panel.lines.items()
    }
    figure = charts.line_chart(
        charts.step_lines(series),
        is_share=panel.is_share,
        legend=is_eval or not next(iter(series.values())),
        unit="batch" if is_eval else "step",
        smoothing=view.smoothing,
        window=window,
    )
    steps = range(first or 0, LAST_STEP if last is None else last + 1)
    if panel.marks_best and run.provenance.get("trained_chosen_by") == "validation":
        best = [point for point in series["validation"] if point[0] == run.provenance.get("trained_step")]
        charts.mark_best(figure, [point for point in best if point[0] in steps], "validation")
    charts.shade(figure, [each for each in run.outages if each.step in steps and not has_own_steps])

    def on_click(label: str, step: int) -> None:
        open_step(run.id, panel.lines[label], step)

    charts.draw(figure, f"curve-{panel.title}", None if is_eval or has_own_steps else on_click)
    if panel.note:
        st.caption(as_label(panel.note))
