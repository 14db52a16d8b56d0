"""Line charts, and what all figures share. Names are escaped: legends and hover labels render HTML."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from html import escape
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.analysis.curves import Values, as_arrays, kept_points, readable_range, smoothed
from rollboard.backend.schemas.curves import Curves
from rollboard.backend.schemas.endpoints import Outage
from rollboard.backend.schemas.runs import Interval

# Told apart with the common kinds of colour blindness.
PALETTE = ("#4263eb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#7048e8")
_RED = "#e03131"
_MAX_SHADED = 100
# A browser without a GPU takes a second to paint some thousands of jagged points.
_POINTS_A_LINE, _POINTS_A_CHART = 400, 2400
_FEWEST_POINTS = 60
_MAX_DOTS = 12
THINNED = "Long curves are thinned: each stretch keeps its highest, its lowest and any non-finite value."
NARROW_IT = "A narrow range shows every point."

Trace = dict[str, Any]


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    steps: Values
    x: Values
    y: Values
    band: tuple[Values, Values] | None = None
    key: str = ""  # Handed back when one of its points is clicked.


class _Prebuilt(go.Figure):  # type: ignore[misc]
    """Plotly checks and copies every point of a figure, which would be most of the cost of a live page."""

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(layout={"template": {}})
        self._content = content

    def to_dict(self) -> dict[str, Any]:
        return self._content


@dataclass
class LineChart:
    """Plain data, so that sessions can share it. It is not to be changed once it has been drawn."""

    traces: list[Trace]
    layout: dict[str, Any]
    is_thinned: bool

    @cached_property
    def figure(self) -> go.Figure:
        return _Prebuilt({"data": self.traces, "layout": {**self.layout, "template": _theme()}})


@cache
def _theme() -> dict[str, Any]:
    """The browser fills Streamlit's colours into it."""
    return {"layout": go.Figure().to_dict()["layout"]["template"]["layout"]}


def _layout(height: int, legend: bool, **more: Any) -> dict[str, Any]:
    return {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
        "showlegend": legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        **more,
    }


def figure_of(traces: list[Any], height: int, legend: bool, **layout: Any) -> go.Figure:
    return go.Figure(traces, _layout(height, legend, **layout))


def tint(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(str(part) for part in bytes.fromhex(colour[1:]))}, {opacity})"


def step_lines(series: Curves, with_gaps: bool = True) -> list[Line]:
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
) -> LineChart:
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
    most = max(_FEWEST_POINTS, min(_POINTS_A_LINE, _POINTS_A_CHART // (len(lines) or 1)))
    layers = [
        _traces(line, _kept(line, inside, most), smoothing, limits)
        for line, inside in zip(lines, insides, strict=True)
    ]
    xs = np.concatenate([[], *(line.x[inside] for line, inside in zip(lines, insides, strict=True))])
    is_short = unit in ("step", "batch") and (not len(xs) or np.ptp(xs) < 8)
    yaxis: dict[str, Any] = (
        {"tickformat": ".0%", "range": [-0.04, 1.04]}
        if is_share
        else {"hoverformat": ".4g", "exponentformat": "e"}
    )
    if limits is not None:
        margin = 0.12 * (limits[1] - limits[0] or 1)
        yaxis["range"] = [limits[0] - margin, limits[1] + margin]
    elif not is_share and not any(np.nan_to_num(each, posinf=0, neginf=0).any() for each in shown):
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
        is_thinned=any(len(inside) > most for inside in insides),
    )


def _listed(values: Values) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _kept(line: Line, inside: Any, most: int) -> Any:
    """A band's own extremes are kept too."""
    is_broken = ~np.isfinite(line.y[inside]) & (line.steps[inside] % 1 == 0)
    curves = (line.y, *(line.band or ())) if len(inside) > most else (line.y,)
    kept = [kept_points(each[inside], most // len(curves), is_broken) for each in curves]
    return inside[np.unique(np.concatenate(kept))]


def _traces(line: Line, kept: Any, smoothing: float, limits: Interval | None) -> list[Trace]:
    """The line itself comes first."""
    shared = {"type": "scatter", "legendgroup": escape(line.name), "name": escape(line.name)}
    backdrop = {**shared, "mode": "lines", "showlegend": False, "hoverinfo": "skip"}

    def drawn(values: Values) -> Values:
        values = np.where(np.isfinite(values), values, np.nan)
        return values if limits is None else values.clip(*_edges(limits))

    x, y = line.x[kept], drawn((smoothed(line.y, smoothing) if smoothing else line.y)[kept])
    # Only a line with markers can be clicked. A browser is slow to draw many, even unseen ones.
    has_dots = len(kept) <= _MAX_DOTS
    marker = {"size": 6, "line": {"width": 0}, **({} if has_dots else {"opacity": 0, "maxdisplayed": 1})}
    facts = zip(line.steps[kept].tolist(), line.y[kept].tolist(), strict=True)
    traces: list[Trace] = [
        {
            **shared,
            "x": _listed(x),
            "y": _listed(y),
            "customdata": [[line.key, int(step), f"{value:.4g}"] for step, value in facts],
            "hovertemplate": "step %{customdata[1]}: <b>%{customdata[2]}</b>",
            "mode": "lines+markers",
            "line": {"color": line.colour, "width": 2},
            "marker": marker,
        }
    ]
    if line.band is not None:
        low, high = (drawn(smoothed(each, smoothing) if smoothing else each)[kept] for each in line.band)
        traces.append(_band(x, low, high, line.colour, backdrop))
    elif smoothing:
        raw = {"x": _listed(x), "y": _listed(drawn(line.y[kept])), "line": {"color": tint(line.colour, 0.25)}}
        traces.append(backdrop | raw)
    # A point between two gaps has no line to show it.
    is_there = np.pad(np.isfinite(y), 1)
    if not has_dots and (is_alone := is_there[1:-1] & ~is_there[:-2] & ~is_there[2:]).any():
        dots = {"mode": "markers", "marker": {"size": 6, "color": line.colour}}
        traces.append({**backdrop, **dots, "x": _listed(x[is_alone]), "y": _listed(y[is_alone])})
    return traces + _flags(line, kept, limits)


def _edges(limits: Interval) -> Interval:
    margin = 0.08 * (limits[1] - limits[0] or 1)
    return limits[0] - margin, limits[1] + margin


def _band(x: Values, low: Values, high: Values, colour: str, backdrop: Trace) -> Trace:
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
    return {
        **backdrop,
        "x": xs,
        "y": ys,
        "fill": "toself",
        "fillcolor": tint(colour, 0.18),
        "line": {"width": 0},
    }


def _flags(line: Line, kept: Any, limits: Interval | None) -> list[Trace]:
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
        {
            "type": "scatter",
            "x": _listed(line.x[kept][places]),
            "y": [float(height)] * len(places),
            "name": escape(line.name),
            "customdata": [[line.key, int(steps[place]), f"{y[place]:.4g}"] for place in places],
            "hovertemplate": "step %{customdata[1]}: <b>%{customdata[2]}</b>, off the scale",
            "text": [f" {y[place]:.3g} " for place in places] if len(places) <= 3 else "",
            "textposition": "middle left",
            "mode": "markers+text",
            "marker": {"symbol": symbol, "size": 11, "color": _RED},
            "showlegend": False,
            "legendgroup": escape(line.name),
            "cliponaxis": False,
        }
        for symbol, (is_flagged, height) in kinds.items()
        if len(places := np.flatnonzero(is_flagged))
    ]


def mark_best(chart: LineChart, step: int, value: float, key: str) -> None:
    marker = {"symbol": "star", "size": 15, "color": PALETTE[1], "line": {"width": 1}}
    point = {"x": [step], "y": [value], "customdata": [[key, step]]}
    chart.traces.append(
        {"type": "scatter", **point, "name": "best", "mode": "markers", "marker": marker, "cliponaxis": False}
    )


def shade(chart: LineChart, outages: Sequence[Outage]) -> None:
    """Over the steps that had to wait for the server."""
    look = {"type": "rect", "layer": "below", "fillcolor": tint(_RED, 0.18), "line": {"width": 0}}
    chart.layout["shapes"] = [
        {**look, "x0": step - 0.5, "x1": step + 0.5, "y0": 0, "y1": 1, "yref": "paper"}
        for step in sorted({outage.step for outage in outages})[-_MAX_SHADED:]
    ]


def draw(chart: go.Figure | LineChart, key: str, on_click: Callable[[str, int], None] | None = None) -> None:
    """`on_click` gets a line's key and the step. It is a callback, since new data resets a selection."""
    figure = chart.figure if isinstance(chart, LineChart) else chart
    # The "share" button would upload the chart to Plotly's servers.
    config = {"displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
    if on_click is None:
        st.plotly_chart(figure, key=key, config=config)
        return

    def clicked() -> None:
        for point in st.session_state[key].selection.points[:1]:
            data = point["customdata"]  # A list, or a mapping of its places.
            on_click(*(data[:2] if isinstance(data, list) else (data["0"], data["1"])))

    st.plotly_chart(figure, key=key, config=config, on_select=clicked, selection_mode="points")
