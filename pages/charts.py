"""Line charts, and what all figures share. Names are escaped: legends and hover labels render HTML."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.endpoint_records import Outage
from rollboard.backend.evaluation.curves import Values, as_arrays, kept_points, readable_range, smoothed
from rollboard.backend.records import Interval

# Told apart with the common kinds of colour blindness.
PALETTE = ("#4263eb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#7048e8")
_RED = "#e03131"
_MAX_SHADED = 100
_MAX_POINTS = 900
_MAX_FLAGS = 50

Series = Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    steps: Values
    x: Values
    y: Values
    band: tuple[Values, Values] | None = None
    key: str = ""  # Handed back when one of its points is clicked.


def figure_of(traces: list[Any], height: int, legend: bool, **layout: Any) -> go.Figure:
    frame = {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "title": None},
    }
    return go.Figure(traces, {**frame, **layout})


def tint(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(str(part) for part in bytes.fromhex(colour[1:]))}, {opacity})"


def step_lines(series: Mapping[str, Series], with_gaps: bool = True) -> list[Line]:
    """An empty one is left out, but uses up its colour."""
    arrays = (
        (name, colour, *as_arrays(points, with_gaps))
        for (name, points), colour in zip(series.items(), cycle(PALETTE))
    )
    return [Line(name, colour, steps, steps, y, key=name) for name, colour, steps, y in arrays if len(y)]


def line_chart(
    lines: Sequence[Line],
    *,
    is_share: bool = False,
    height: int = 210,
    legend: bool = False,
    unit: str = "step",
    smoothing: float = 0,
    window: tuple[float | None, float | None] = (None, None),
) -> go.Figure:
    """A value that is not finite leaves a gap. It is flagged at the edge, as is one far off the scale."""
    start, end = (
        default if given is None else given for given, default in zip(window, (-np.inf, np.inf), strict=True)
    )
    insides = [np.flatnonzero((line.x >= start) & (line.x <= end)) for line in lines]
    shown = [
        each[inside]
        for line, inside in zip(lines, insides, strict=True)
        for each in (line.y, *(line.band or ()))
    ]
    limits = None if is_share else readable_range(shown)
    layers = [_traces(line, inside, smoothing, limits) for line, inside in zip(lines, insides, strict=True)]
    xs = np.concatenate([[], *(line.x[inside] for line, inside in zip(lines, insides, strict=True))])
    is_short = unit in ("step", "batch") and (not len(xs) or np.ptp(xs) < 8)
    yaxis: dict[str, Any] = (
        {"tickformat": ".0%", "range": [-0.04, 1.04]} if is_share else {"hoverformat": ".4g"}
    )
    if limits is not None:
        margin = 0.12 * (limits[1] - limits[0] or 1)
        yaxis["range"] = [limits[0] - margin, limits[1] + margin]
    elif not is_share and not any(np.nan_to_num(each, posinf=0, neginf=0).any() for each in shown):
        yaxis["range"] = [-0.04, 1]
    return figure_of(
        [*(main for main, *_ in layers), *(trace for _, *others in layers for trace in others)],
        height,
        legend or len(lines) > 1,
        hovermode="closest",
        hoverdistance=40,
        xaxis={"title": {"text": unit, "standoff": 12}, "dtick": 1 if is_short else None},
        yaxis=yaxis,
    )


def _listed(values: Values) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]


def _traces(line: Line, inside: Any, smoothing: float, limits: Interval | None) -> list[go.Scatter]:
    """The line itself comes first."""
    kept = inside[kept_points(line.y[inside], _MAX_POINTS)]
    shared = {"x": _listed(line.x[kept]), "legendgroup": escape(line.name), "name": escape(line.name)}
    backdrop = {**shared, "mode": "lines", "showlegend": False, "hoverinfo": "skip"}

    def drawn(values: Values) -> Values:
        values = np.where(np.isfinite(values), values, np.nan)
        return values if limits is None else values.clip(*_edges(limits))

    y = (smoothed(line.y, smoothing) if smoothing else line.y)[kept]
    # A point between two gaps has no line to show it.
    is_there = np.pad(np.isfinite(y), 1)
    stands_out = (len(kept) <= 12) | ~(is_there[:-2] | is_there[2:])
    traces = [
        go.Scatter(
            **shared,
            y=_listed(drawn(y)),
            customdata=[
                [line.key, int(s), f"{v:.4g}"] for s, v in zip(line.steps[kept], line.y[kept], strict=True)
            ],
            hovertemplate="step %{customdata[1]}: <b>%{customdata[2]}</b>",
            mode="lines+markers",  # Only markers can be clicked.
            line={"color": line.colour, "width": 2},
            marker={"size": 6, "opacity": stands_out.astype(float).tolist(), "line": {"width": 0}},
        )
    ]
    if line.band is not None:
        low, high = (drawn(smoothed(each, smoothing) if smoothing else each)[kept] for each in line.band)
        traces.append(_band(line.x[kept], low, high, line.colour, backdrop))
    elif smoothing:
        traces.append(
            go.Scatter(**backdrop, y=_listed(drawn(line.y[kept])), line={"color": tint(line.colour, 0.25)})
        )
    return traces + _flags(line, kept, limits)


def _edges(limits: Interval) -> Interval:
    margin = 0.08 * (limits[1] - limits[0] or 1)
    return limits[0] - margin, limits[1] + margin


def _band(x: Values, low: Values, high: Values, colour: str, backdrop: dict[str, Any]) -> go.Scatter:
    """One closed shape for each stretch between gaps."""
    outline: list[tuple[float, float]] = []
    known = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    for stretch in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        outline += [
            *zip(x[stretch], high[stretch], strict=True),
            *zip(x[stretch][::-1], low[stretch][::-1], strict=True),
            (np.nan, np.nan),
        ]
    xs, ys = map(_listed, np.array(outline).T)
    return go.Scatter(backdrop, x=xs, y=ys, fill="toself", fillcolor=tint(colour, 0.18), line={"width": 0})


def _flags(line: Line, kept: Any, limits: Interval | None) -> list[go.Scatter]:
    y, steps = line.y[kept], line.steps[kept]
    finite = y[np.isfinite(y)]
    low, high = _edges(limits) if limits else (finite.min(initial=np.inf), finite.max(initial=-np.inf))
    top = high if np.isfinite(high) else 0.0
    kinds = {
        "x": (~np.isfinite(y) & (steps % 1 == 0), top),  # A gap is a NaN between two steps.
        "triangle-up": (np.isfinite(y) & (y > high), top),
        "triangle-down": (np.isfinite(y) & (y < low), low),
    }
    return [
        go.Scatter(
            x=_listed(line.x[kept][places]),
            y=[height] * len(places),
            name=escape(line.name),
            customdata=[[line.key, int(steps[place]), f"{y[place]:.4g}"] for place in places],
            hovertemplate="step %{customdata[1]}: <b>%{customdata[2]}</b>, off the scale",
            text=[f" {y[place]:.3g} " for place in places] if len(places) <= 3 else None,
            textposition="middle left",
            mode="markers+text",
            marker={"symbol": symbol, "size": 11, "color": _RED},
            showlegend=False,
            legendgroup=escape(line.name),
            cliponaxis=False,
        )
        for symbol, (is_flagged, height) in kinds.items()
        if len(places := np.flatnonzero(is_flagged)[:_MAX_FLAGS])
    ]


def mark_best(figure: go.Figure, points: Series, key: str) -> None:
    for step, value in points:
        marker = {"symbol": "star", "size": 15, "color": PALETTE[1], "line": {"width": 1}}
        figure.add_scatter(
            x=[step],
            y=[value],
            customdata=[[key, step]],
            name="best",
            mode="markers",
            marker=marker,
            cliponaxis=False,
        )


def shade(figure: go.Figure, outages: Sequence[Outage]) -> go.Figure:
    """Over the steps that had to wait for the server."""
    for step in sorted({outage.step for outage in outages})[-_MAX_SHADED:]:
        box = {"x0": step - 0.5, "x1": step + 0.5, "y0": 0, "y1": 1, "yref": "paper"}
        figure.add_shape(type="rect", layer="below", fillcolor=tint(_RED, 0.18), line_width=0, **box)
    return figure


def draw(figure: go.Figure, key: str, on_click: Callable[[str, int], None] | None = None) -> None:
    """`on_click` gets a line's key and the step. It is a callback, since new data resets a selection."""
    # The "share" button would upload the chart to Plotly's servers.
    config = {"displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
    if on_click is None:
        st.plotly_chart(figure, key=key, config=config)
        return

    def clicked() -> None:
        for point in st.session_state[key].selection.points[:1]:
            data = point["customdata"]  # A list, or a mapping of its places.
            on_click(*(data[:2] if isinstance(data, list) else (data["0"], data["1"])))

    figure.update_layout(dragmode="zoom")
    st.plotly_chart(figure, key=key, config=config, on_select=clicked, selection_mode="points")
