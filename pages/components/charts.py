"""Line charts, and the palette, layout and drawing that all figures share.

Names are escaped here, because Plotly's legends and hover labels render HTML.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from html import escape
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.analysis.curves import (
    Values,
    as_arrays,
    downsample_indices,
    range_without_outliers,
    smooth,
)
from rollboard.backend.schemas.comparisons import Interval
from rollboard.backend.schemas.curves import Curves
from rollboard.backend.schemas.endpoints import Outage

# These stay distinct under the common kinds of colour blindness.
PALETTE = ("#4263eb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#7048e8")
_RED = "#e03131"
_MAX_SHADED = 100
# A browser without a GPU takes a second to paint some thousands of jagged points.
_POINTS_PER_LINE, _POINTS_PER_CHART = 400, 2400
_MIN_POINTS = 60
_MAX_DOTS = 12
THINNED_HINT = "Long curves are thinned: each stretch keeps its highest, its lowest and any non-finite value."
NARROW_HINT = "A narrow range shows every point."

Trace = dict[str, Any]


@dataclass(frozen=True)
class Line:
    """One curve to draw. `x` places each of its `steps` on the axis: by step, time or token count."""

    name: str
    colour: str
    steps: Values
    x: Values
    y: Values
    band: tuple[Values, Values] | None = None
    key: str = ""  # Passed to `on_click` when one of its points is clicked.


class _PrebuiltFigure(go.Figure):  # type: ignore[misc]
    """A figure that skips Plotly's checking and copying of every point, the main cost of a live page."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(layout={"template": {}})
        self._content = content

    def to_dict(self) -> dict[str, Any]:
        return self._content


@dataclass
class LineChart:
    """A chart as plain data, so that sessions can share it. Do not change it once it has been drawn."""

    traces: list[Trace]
    layout: dict[str, Any]
    is_thinned: bool

    @cached_property
    def figure(self) -> go.Figure:
        return _PrebuiltFigure({"data": self.traces, "layout": {**self.layout, "template": _theme()}})


@cache
def _theme() -> dict[str, Any]:
    """Return Streamlit's Plotly template, whose colours the browser fills in."""
    return {"layout": go.Figure().to_dict()["layout"]["template"]["layout"]}


def _layout(height: int, legend: bool, **more: Any) -> dict[str, Any]:
    return {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        **more,
    }


def build_figure(traces: list[Any], height: int, legend: bool, **layout: Any) -> go.Figure:
    """Return a Plotly figure with the dashboard's layout, which `layout` adds to or overrides."""
    return go.Figure(traces, _layout(height, legend, **layout))


def tint(colour: str, opacity: float) -> str:
    """Return a `#rrggbb` colour as `rgba(...)` with the given opacity."""
    return f"rgba({', '.join(str(part) for part in bytes.fromhex(colour[1:]))}, {opacity})"


def step_lines(series: Curves, with_gaps: bool = True) -> list[Line]:
    """Return a line by step for each curve. An empty curve is left out, but still uses up its colour."""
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
) -> LineChart:
    """Build a chart of `lines`, cut to the x range `window` and thinned if they are long.

    `is_share` fixes the y axis at 0 to 100%. A non-finite value leaves a gap and is flagged at the chart's
    edge. A value far off the scale is flagged there too.
    """
    start = -np.inf if window[0] is None else window[0]
    end = np.inf if window[1] is None else window[1]
    in_window = [np.flatnonzero((line.x >= start) & (line.x <= end)) for line in lines]
    visible = [
        each[indices]
        for line, indices in zip(lines, in_window, strict=True)
        for each in (line.y, *(line.band or ()))
    ]
    limits = None if is_share else range_without_outliers(visible)
    max_points = max(_MIN_POINTS, min(_POINTS_PER_LINE, _POINTS_PER_CHART // (len(lines) or 1)))
    layers = [
        _build_traces(line, _thin(line, indices, max_points), smoothing, limits)
        for line, indices in zip(lines, in_window, strict=True)
    ]
    xs = np.concatenate([[], *(line.x[indices] for line, indices in zip(lines, in_window, strict=True))])
    is_short = unit in ("step", "batch") and (not len(xs) or np.ptp(xs) < 8)
    yaxis: dict[str, Any] = (
        {"tickformat": ".0%", "range": [-0.04, 1.04]}
        if is_share
        else {"hoverformat": ".4g", "exponentformat": "e"}
    )
    if limits is not None:
        margin = 0.12 * (limits[1] - limits[0] or 1)
        yaxis["range"] = [limits[0] - margin, limits[1] + margin]
    elif not is_share and not any(np.nan_to_num(each, posinf=0, neginf=0).any() for each in visible):
        yaxis["range"] = [-0.04, 1]
    xaxis = {"title": {"text": unit, "standoff": 12}, **({"dtick": 1} if is_short else {})}
    return LineChart(
        [*(main for main, *_ in layers), *(trace for _, *others in layers for trace in others)],
        _layout(
            height,
            legend or len(lines) > 1,
            hovermode="closest",
            hoverdistance=40,
            dragmode="zoom",
            xaxis=xaxis,
            yaxis=yaxis,
        ),
        is_thinned=any(len(indices) > max_points for indices in in_window),
    )


def _to_list(values: Values) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _thin(line: Line, indices: Any, limit: int) -> Any:
    """Return which of `indices` to draw, keeping the extremes of the line and of its band."""
    is_broken = ~np.isfinite(line.y[indices]) & (line.steps[indices] % 1 == 0)
    curves = (line.y, *(line.band or ())) if len(indices) > limit else (line.y,)
    selected = [downsample_indices(each[indices], limit // len(curves), is_broken) for each in curves]
    return indices[np.unique(np.concatenate(selected))]


def _build_traces(line: Line, indices: Any, smoothing: float, limits: Interval | None) -> list[Trace]:
    """Return a line's Plotly traces: the line itself first, then its band or raw values, dots and flags."""
    shared = {"type": "scatter", "legendgroup": escape(line.name), "name": escape(line.name)}
    backdrop = {**shared, "mode": "lines", "showlegend": False, "hoverinfo": "skip"}

    def clip(values: Values) -> Values:
        values = np.where(np.isfinite(values), values, np.nan)
        return values if limits is None else values.clip(*_pad_limits(limits))

    x, y = line.x[indices], clip((smooth(line.y, smoothing) if smoothing else line.y)[indices])
    # Only a line with markers can be clicked. A browser is slow to draw many, even unseen ones.
    has_dots = len(indices) <= _MAX_DOTS
    marker = {"size": 6, "line": {"width": 0}, **({} if has_dots else {"opacity": 0, "maxdisplayed": 1})}
    facts = zip(line.steps[indices].tolist(), line.y[indices].tolist(), strict=True)
    traces: list[Trace] = [
        {
            **shared,
            "x": _to_list(x),
            "y": _to_list(y),
            "customdata": [[line.key, int(step), f"{value:.4g}"] for step, value in facts],
            "hovertemplate": "step %{customdata[1]}: <b>%{customdata[2]}</b>",
            "mode": "lines+markers",
            "line": {"color": line.colour, "width": 2},
            "marker": marker,
        }
    ]
    if line.band is not None:
        low, high = (clip(smooth(each, smoothing) if smoothing else each)[indices] for each in line.band)
        traces.append(_build_band(x, low, high, line.colour, backdrop))
    elif smoothing:
        raw = {
            "x": _to_list(x),
            "y": _to_list(clip(line.y[indices])),
            "line": {"color": tint(line.colour, 0.25)},
        }
        traces.append(backdrop | raw)
    # A point between two gaps has no line to show it.
    is_there = np.pad(np.isfinite(y), 1)
    if not has_dots and (is_alone := is_there[1:-1] & ~is_there[:-2] & ~is_there[2:]).any():
        dots = {"mode": "markers", "marker": {"size": 6, "color": line.colour}}
        traces.append({**backdrop, **dots, "x": _to_list(x[is_alone]), "y": _to_list(y[is_alone])})
    return traces + _build_flags(line, indices, limits)


def _pad_limits(limits: Interval) -> Interval:
    margin = 0.08 * (limits[1] - limits[0] or 1)
    return limits[0] - margin, limits[1] + margin


def _build_band(x: Values, low: Values, high: Values, colour: str, backdrop: Trace) -> Trace:
    """Return a band as one trace, with a closed shape for each stretch between gaps."""
    outline: list[tuple[float, float]] = []
    known = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    for stretch in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        outline += [
            *zip(x[stretch], high[stretch], strict=True),
            *zip(x[stretch][::-1], low[stretch][::-1], strict=True),
            (np.nan, np.nan),
        ]
    xs, ys = map(_to_list, np.array(outline).T)
    fill = {"fill": "toself", "fillcolor": tint(colour, 0.18), "line": {"width": 0}}
    return {**backdrop, "x": xs, "y": ys, **fill}


def _build_flags(line: Line, indices: Any, limits: Interval | None) -> list[Trace]:
    """Return markers at the chart's edge for values that are non-finite or off the scale."""
    y, steps = line.y[indices], line.steps[indices]
    finite = y[np.isfinite(y)]
    low, high = _pad_limits(limits) if limits else (finite.min(initial=np.inf), finite.max(initial=-np.inf))
    top = high if np.isfinite(high) else 0.0
    kinds = {
        "x": (~np.isfinite(y) & (steps % 1 == 0), top),  # A gap is a NaN between two steps.
        "triangle-up": (np.isfinite(y) & (y > high), top),
        "triangle-down": (np.isfinite(y) & (y < low), low),
    }
    return [
        {
            "type": "scatter",
            "x": _to_list(line.x[indices][flagged]),
            "y": [float(height)] * len(flagged),
            "name": escape(line.name),
            "customdata": [[line.key, int(steps[index]), f"{y[index]:.4g}"] for index in flagged],
            "hovertemplate": "step %{customdata[1]}: <b>%{customdata[2]}</b>, off the scale",
            "text": [f" {y[index]:.3g} " for index in flagged] if len(flagged) <= 3 else "",
            "textposition": "middle left",
            "mode": "markers+text",
            "marker": {"symbol": symbol, "size": 11, "color": _RED},
            "showlegend": False,
            "legendgroup": escape(line.name),
            "cliponaxis": False,
        }
        for symbol, (is_flagged, height) in kinds.items()
        if len(flagged := np.flatnonzero(is_flagged))
    ]


def mark_best(chart: LineChart, step: int, value: float, key: str) -> None:
    """Put a star on the best point. `key` is that of the line that it belongs to."""
    marker = {"symbol": "star", "size": 15, "color": PALETTE[1], "line": {"width": 1}}
    point = {"x": [step], "y": [value], "customdata": [[key, step]]}
    chart.traces.append(
        {"type": "scatter", **point, "name": "best", "mode": "markers", "marker": marker, "cliponaxis": False}
    )


def shade_outages(chart: LineChart, outages: Sequence[Outage]) -> None:
    """Shade the steps at which the run had to wait for its server."""
    style = {"type": "rect", "layer": "below", "fillcolor": tint(_RED, 0.18), "line": {"width": 0}}
    chart.layout["shapes"] = [
        {**style, "x0": step - 0.5, "x1": step + 0.5, "y0": 0, "y1": 1, "yref": "paper"}
        for step in sorted({outage.step for outage in outages})[-_MAX_SHADED:]
    ]


def draw(
    chart: go.Figure | LineChart, key: str, on_click: Callable[[str, int], None] | None = None, name: str = ""
) -> None:
    """Draw a chart. A click on a point calls `on_click` with its line's key and its step.

    The click comes as a callback, not as a return value, because new data resets a chart's selection.
    `name` is that of the picture that its camera button downloads.
    """
    figure = chart.figure if isinstance(chart, LineChart) else chart
    # The "share" button would upload the chart to Plotly's servers.
    config: dict[str, Any] = {
        "displaylogo": False,
        "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    }
    file_name = re.sub(r"[^\w.=]+", "-", name or key).strip("-")[:120]
    config["toImageButtonOptions"] = {"filename": file_name, "width": 1100, "height": 520, "scale": 2}
    if on_click is None:
        st.plotly_chart(figure, key=key, config=config)
        return

    def on_select() -> None:
        for point in st.session_state[key].selection.points[:1]:
            data = point["customdata"]  # A list, or a mapping keyed by position.
            on_click(*(data[:2] if isinstance(data, list) else (data["0"], data["1"])))

    st.plotly_chart(figure, key=key, config=config, on_select=on_select, selection_mode="points")
