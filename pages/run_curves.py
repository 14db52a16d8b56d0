"""The grid of curves on a run's page."""

import math
from dataclasses import dataclass

import streamlit as st

from rollboard.backend.records import Metrics, Run
from rollboard.pages import charts

_COLUMNS = 3


@dataclass(frozen=True)
class _Panel:
    title: str
    help: str
    lines: dict[str, str]  # Legend label to metric name.
    is_share: bool = False
    why_empty: str | None = None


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
        names = {policy: f"held_out/{policy}/reward" for policy in run.spec.evaluation.policies}
        lines = {policy: name for policy, name in names.items() if name in metrics}
        return [_Panel("Reward", "The mean over each batch's scored episodes.", lines), *_SERVER_PANELS]
    reward, *others = _training_panels(run, metrics)
    return [reward, *_SERVER_PANELS, *others] if run.spec.server else [reward, *others]


def _training_panels(run: Run, metrics: Metrics) -> list[_Panel]:
    parts = [name for name in metrics if name.startswith("rewards/") and name.endswith("/mean")]
    definition = run.spec.definition
    reference = "the warm start" if run.spec.warm_start.source != "none" else "the starting model"
    panels = [
        _Panel(
            "Total reward",
            "The mean over scored episodes. Training samples its replies; validation takes the likeliest.",
            {"training": "reward", "validation": "eval_reward"},
        ),
        _Panel(
            "Success",
            "The share of scored episodes that reached the task's goal, whatever their reward.",
            {"training": "success_rate", "validation": "eval_success_rate"},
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
            f"How far the policy has moved from {reference}, per token.",
            {"KL": "kl"},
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
            for step, value in metrics[name]
            if first <= step <= last
        ]
        for label, name in panel.lines.items()
        if name in metrics
    }
    # Alone, validation's point at step 0 would take the colour of the training curve.
    if next(iter(panel.lines), None) not in lines:
        st.caption(panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet."))
        return
    is_eval = run.kind == "eval"
    figure = charts.curves(lines, panel.is_share, legend=is_eval, unit="batch" if is_eval else "step")
    charts.draw(charts.shade(figure, outages), f"curve-{panel.title}")
