"""Plotly figures. Names are escaped, because legends and hover labels render HTML."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle
from typing import Any, Literal

import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.endpoint_records import Outage
from rollboard.backend.records import PolicyScore

# Told apart with the common kinds of colour blindness.
PALETTE = ("#4263eb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#7048e8")
_POLICY_COLOURS = {"base": "#8d96a7", "trained": PALETTE[0], "warm-start": PALETTE[1], "expert": PALETTE[2]}

_OUTAGE_COLOUR = "rgba(224, 49, 49, 0.18)"
_MAX_SHADED = 100

Series = Sequence[tuple[int, float]]


def policy_colours(names: Sequence[str]) -> dict[str, str]:
    taken = {_POLICY_COLOURS.get(name) for name in names}
    spare = cycle(colour for colour in PALETTE if colour not in taken)
    return {name: _POLICY_COLOURS.get(name) or next(spare) for name in names}


def _figure(traces: list[Any], height: int, legend: bool, **layout: Any) -> go.Figure:
    frame = {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "title": None},
    }
    return go.Figure(traces, {**frame, **layout})


def curves(
    lines: Mapping[str, Series],
    is_share: bool = False,
    height: int = 210,
    legend: bool = False,
    unit: str = "step",
) -> go.Figure:
    """A value that is not finite leaves a gap. An empty line is left out, but uses up its colour."""
    traces = [
        go.Scatter(
            x=[step for step, _ in series],
            y=[value if math.isfinite(value) else None for _, value in series],
            name=escape(name),
            mode="lines+markers" if len(series) <= 12 else "lines",
            line={"color": colour, "width": 2},
            marker={"size": 6},
        )
        for (name, series), colour in zip(lines.items(), cycle(PALETTE))
        if series
    ]
    steps = [step for series in lines.values() for step, _ in series]
    is_flat = not any(value for series in lines.values() for _, value in series)
    is_short = max(steps, default=0) - min(steps, default=0) < 8
    return _figure(
        traces,
        height,
        legend or sum(map(bool, lines.values())) > 1 or not next(iter(lines.values()), True),
        hovermode="x unified",
        xaxis={"title": {"text": unit, "standoff": 12}, "dtick": 1 if is_short else None},
        yaxis={"tickformat": ".0%", "range": [-0.04, 1.04]}
        if is_share
        else {"hoverformat": ".4g", "range": [-0.04, 1] if is_flat else None},
    )


def mark_best(figure: go.Figure, points: Series) -> None:
    for step, value in points:
        marker = {"symbol": "star", "size": 15, "color": PALETTE[1], "line": {"width": 1}}
        figure.add_scatter(x=[step], y=[value], name="best", mode="markers", marker=marker, cliponaxis=False)


def shade(figure: go.Figure, outages: Sequence[Outage]) -> go.Figure:
    """Over the steps that had to wait for the server."""
    for step in sorted({outage.step for outage in outages})[-_MAX_SHADED:]:
        figure.add_shape(
            type="rect",
            x0=step - 0.5,
            x1=step + 0.5,
            y0=0,
            y1=1,
            yref="paper",
            layer="below",
            fillcolor=_OUTAGE_COLOUR,
            line_width=0,
        )
    return figure


def score_bars(policies: Sequence[PolicyScore], measure: Literal["success_rate", "mean_reward"]) -> go.Figure:
    """Overall, then each scenario."""
    colours = policy_colours([policy.name for policy in policies])
    is_share = measure == "success_rate"
    traces = [
        go.Bar(
            x=["<b>Overall</b>", *(escape(score.name) for score in policy.scenarios)],
            y=[getattr(score, measure) for score in (policy, *policy.scenarios)],
            name=escape(policy.name),
            marker={"color": colours[policy.name]},
            texttemplate="%{y:.0%}" if is_share else "%{y:.2f}",
            textposition="outside",
            textfont={"size": 11},
            cliponaxis=False,
        )
        for policy in policies
    ]
    yaxis = {"tickformat": ".0%", "range": [0, 1.12]} if is_share else {"hoverformat": ".3f"}
    return _figure(traces, 300, True, barmode="group", bargap=0.18, xaxis={"type": "category"}, yaxis=yaxis)


def draw(figure: go.Figure, key: str) -> None:
    # The "share" button would upload the chart to Plotly's servers.
    buttons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]]
    st.plotly_chart(figure, key=key, config={"displaylogo": False, "modeBarButtons": buttons})
