"""The grid of curves on a run's page."""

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


def _panels(run: Run, metrics: Metrics) -> list[_Panel]:
    parts = [name for name in metrics if name.startswith("rewards/") and name.endswith("/mean")]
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
    grid, first, last = st.container(), 0, run.step
    if not is_live and run.step > 1:
        first, last = st.slider("Steps shown", 0, run.step, (0, run.step))
    for start in range(0, len(panels), _COLUMNS):
        for column, panel in zip(grid.columns(_COLUMNS), panels[start : start + _COLUMNS], strict=False):
            lines = {label: metrics[name] for label, name in panel.lines.items() if name in metrics}
            if "warm_start/loss" not in panel.lines.values():
                lines = {
                    label: [point for point in series if first <= point[0] <= last]
                    for label, series in lines.items()
                }
            with column.container(border=True, height="stretch"):
                st.markdown(f"**{panel.title}**", help=panel.help)
                # Alone, validation's point at step 0 would take the colour of the training curve.
                if next(iter(panel.lines), None) in lines:
                    charts.draw(charts.curves(lines, panel.is_share), f"curve-{panel.title}")
                else:
                    st.caption(
                        panel.why_empty or ("This run logged none." if run.is_finished else "No steps yet.")
                    )
