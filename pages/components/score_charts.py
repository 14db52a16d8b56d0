"""The charts of a policy comparison: its measures, and bars with confidence intervals."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.analysis.tables import sample_sizes, scenario_names
from rollboard.backend.config.evaluation import GREEDY_SUFFIX
from rollboard.backend.schemas.comparisons import Comparison, Interval, PolicyScore, Score
from rollboard.pages.components.charts import PALETTE, build_figure, tint

_POLICY_COLOURS = {"base": "#8d96a7", "trained": PALETTE[0], "warm-start": PALETTE[1], "expert": PALETTE[2]}
_RUN_PATTERNS = ("", "/", ".", "x", "-")
_LABEL_CHARACTERS = 36


@dataclass(frozen=True)
class Measure:
    """A quantity to chart: how to read it and its interval from a score, and how to format it."""

    value: Callable[[Score], float | None]
    format: str = ".2f"
    interval: Callable[[Score], Interval | None] = lambda _: None
    is_bad: bool = False
    cases: Callable[[Score], int] = lambda score: score.cases

    @property
    def is_share(self) -> bool:
        return self.format == ".0%"

    def describe(self, score: Score) -> str:
        """Return a score's value in words, with its interval and its number of cases."""
        value, interval = self.value(score), self.interval(score)
        span = " ({1:{0}} to {2:{0}})".format(self.format, *interval) if interval else ""
        shown = "not measured" if value is None else f"{value:{self.format}}{span}"
        return f"{shown}, over {self.cases(score)} cases"


SUCCESS = Measure(lambda score: score.success_rate, ".0%", lambda score: score.success_interval)
REWARD = Measure(lambda score: score.mean_reward, ".2f", lambda score: score.reward_interval)


def available_measures(comparison: Comparison) -> dict[str, Measure]:
    """Return, by label, the measures for which at least one policy has a value."""

    def column(name: str) -> Measure:
        return Measure(lambda score: score.columns.get(name))

    def pass_at(k: str) -> Measure:
        return Measure(
            lambda score: score.pass_at_k.get(k),
            ".0%",
            lambda score: score.pass_at_k_intervals.get(k),
            cases=lambda score: score.pass_at_k_cases.get(k, 0),
        )

    own = dict.fromkeys(name for policy in comparison.policies for name in policy.columns if name != "turns")
    every = {
        "Success": SUCCESS,
        **{f"pass@{k}": pass_at(k) for k in sample_sizes(comparison)[1:]},
        "Mean reward": REWARD,
        "Turns": column("turns"),
        "Invalid actions": Measure(lambda score: score.invalid, "d", is_bad=True),
        "Unscored episodes": Measure(lambda score: score.unscored, "d", is_bad=True),
        **{f"Mean {name} ": column(name) for name in own},
    }
    return {
        name: each
        for name, each in every.items()
        if any(each.value(p) is not None for p in comparison.policies)
    }


def policy_colours(policies: Sequence[PolicyScore]) -> dict[str, str]:
    """Return a colour for each policy's name.

    A policy keeps its colour from page to page, unless another in `policies` would get the same one.
    """
    spare = [colour for colour in PALETTE if colour not in _POLICY_COLOURS.values()]
    colours = dict(_POLICY_COLOURS)
    colours |= {name + GREEDY_SUFFIX: tint(colour, 0.55) for name, colour in _POLICY_COLOURS.items()}
    for kind in sorted({policy.policy for policy in policies} - colours.keys()):
        first = zlib.crc32(kind.encode(errors="replace")) % len(spare)
        colours[kind] = min(spare[first:] + spare[:first], key=list(colours.values()).count)
    return {policy.name: colours[policy.policy] for policy in policies}


def build_overall_bars(policies: Sequence[PolicyScore], measure: Measure) -> go.Figure:
    """Build a chart with one horizontal bar for each policy."""
    colours, positions = policy_colours(policies), list(range(len(policies)))
    values = [measure.value(policy) for policy in policies]
    bars = go.Bar(
        x=values,
        y=positions,
        orientation="h",
        marker={"color": [colours[policy.name] for policy in policies]},
        error_x=_error_bars(policies, measure),
        hovertext=[_hover_text(policy.label, policy, measure) for policy in policies],
        hoverinfo="text",
    )
    # The values sit at the right edge, on an axis of their own. Many annotations would take seconds to draw.
    value_labels = go.Scatter(
        x=[1] * len(positions),
        y=positions,
        xaxis="x2",
        mode="text",
        text=["  -" if value is None else f"  <b>{value:{measure.format}}</b>" for value in values],
        textposition="middle right",
        cliponaxis=False,
        hoverinfo="skip",
    )
    return build_figure(
        [bars, value_labels],
        50 + 38 * len(policies),
        False,
        bargap=0.35,
        margin={"l": 0, "r": 56, "t": 0, "b": 0},
        xaxis={"showgrid": True, **({"tickformat": ".0%", "range": [0, 1.01]} if measure.is_share else {})},
        xaxis2={"overlaying": "x", "range": [0, 1], "visible": False, "fixedrange": True},
        yaxis={**_label_axis([policy.label for policy in policies]), "range": [len(policies) - 0.5, -0.5]},
    )


def build_scenario_bars(comparison: Comparison, measure: Measure) -> go.Figure:
    """Build a bar chart grouped by scenario. Colour marks the policy, and pattern marks its run."""
    names, colours = scenario_names(comparison), policy_colours(comparison.policies)
    runs = dict.fromkeys(policy.run_id for policy in comparison.policies)
    patterns = dict(zip(runs, cycle(_RUN_PATTERNS)))
    traces = [
        go.Bar(
            x=[names.index(score.name) for score in policy.scenarios],
            y=[measure.value(score) for score in policy.scenarios],
            name=escape(policy.label),
            marker={"color": colours[policy.name], "pattern": {"shape": patterns[policy.run_id]}},
            error_y=_error_bars(policy.scenarios, measure),
            hovertext=[
                _hover_text(f"{policy.label} on {score.name}", score, measure) for score in policy.scenarios
            ],
            hoverinfo="text",
        )
        for policy in comparison.policies
    ]
    yaxis = {"tickformat": ".0%", "range": [0, 1.03]} if measure.is_share else {}
    return build_figure(
        traces, 340, True, barmode="group", bargap=0.25, xaxis=_label_axis(names), yaxis=yaxis
    )


def _text_colour() -> str:
    return "#e7e9f2" if st.context.theme.type == "dark" else "#1b2033"


def _label_axis(names: Sequence[str]) -> dict[str, Any]:
    """Return axis settings that label positions 0, 1, ..., so names shortened to the same text stay apart."""
    half = _LABEL_CHARACTERS // 2
    cut = [name if len(name) <= _LABEL_CHARACTERS else f"{name[:half]}…{name[-half:]}" for name in names]
    return {"tickvals": list(range(len(names))), "ticktext": [*map(escape, cut)], "tickfont": {"size": 13}}


def _error_bars(scores: Sequence[Score], measure: Measure) -> dict[str, Any]:
    spans = [(measure.value(score) or 0, measure.interval(score)) for score in scores]
    return {
        "array": [interval and interval[1] - value for value, interval in spans],
        "arrayminus": [interval and value - interval[0] for value, interval in spans],
        "color": _text_colour(),
        "thickness": 1.5,
        "width": 4,
    }


def _hover_text(subject: str, score: Score, measure: Measure) -> str:
    return f"{escape(subject)}<br>{measure.describe(score)}"
