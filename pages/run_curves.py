"""The grid of curves on a run's page."""

import math
from dataclasses import dataclass

import streamlit as st

from rollboard.backend.records import Metrics, Run
from rollboard.pages import charts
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


def show(run: Run, metrics: Metrics, is_live: bool) -> None:
    panels = _panels(run, metrics)
    if run.outages:
        st.caption("Shaded: the run was paused there, waiting for the server.")
    grid, first, last = st.container(), 0, math.inf
    if not is_live and run.step > 1:
        first, last = st.slider("Steps shown", 0, run.step, (0, run.step))
        last = math.inf if last == run.step else last  # A step that an outage broke off has errors to show.
    for start in range(0, len(panels), _COLUMNS):
        for column, panel in zip(grid.columns(_COLUMNS), panels[start : start + _COLUMNS], strict=False):
            with column.container(border=True, height="stretch"):
                _draw(run, panel, metrics, first, last)


def _draw(run: Run, panel: _Panel, metrics: Metrics, first: float, last: float) -> None:
    st.markdown(f"**{panel.title}**", help=panel.help)
    outages = [each for each in run.outages if first <= each.step <= last]
    if "warm_start/loss" in panel.lines.values():  # Its steps are its own.
        first, last, outages = 0, math.inf, []
    lines = {
        label: [
            (step, 1000 * value if name.startswith(_LATENCY) else value)
            for step, value in metrics.get(name, [])
            if first <= step <= last
        ]
        for label, name in panel.lines.items()
    }
    if not any(name in metrics for name in panel.lines.values()):
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return
    is_eval = run.kind == "eval"
    figure = charts.curves(lines, panel.is_share, legend=is_eval, unit="batch" if is_eval else "step")
    best = run.provenance.get("trained_step")
    if panel.marks_best and run.provenance.get("trained_chosen_by") == "validation":
        charts.mark_best(figure, [point for point in lines["validation"] if point[0] == best])
    charts.draw(charts.shade(figure, outages), f"curve-{panel.title}")
    if panel.note:
        st.caption(as_label(panel.note))
