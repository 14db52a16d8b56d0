"""What a notebook's cell shows of a run: its progress and curves while it goes, and then its comparison."""

import math
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from rollboard.backend.analysis import tables
from rollboard.backend.analysis.verdicts import headline_pairs, worse_scenarios
from rollboard.backend.client.public import Client
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import Comparison
from rollboard.backend.schemas.runs import Run

_CHARTS = {
    "Reward": {"reward": "training", "eval_reward": "validation"},
    "Success": {"success_rate": "training", "eval_success_rate": "validation"},
    "KL": {"kl": "training"},
    "Warm start's loss": {"warm_start/loss": "training"},
}
_COLOURS = {"training": "#4263eb", "validation": "#f08c00"}
_WIDTH, _HEIGHT, _MARGIN = 300, 150, 42
_MOST_POINTS = 300
_LINE_EVERY_SECONDS = 15

Points = Sequence[tuple[int, float]]


class ShownComparison(Comparison):
    """A `Comparison` that a notebook shows as a table, under its verdicts."""

    def _repr_html_(self) -> str:
        said = [
            *(f"{pair.summary}." for pair in headline_pairs(self)),
            *worse_scenarios(self),
            *self.cautions,
        ]
        return "".join(f"<p>{escape(each)}</p>" for each in said) + _table(tables.score_table(self))


class FinishedRun(Run):
    """A `Run` that has ended. Its `comparison` is None if it was stopped before any held-out case."""

    comparison: ShownComparison | None

    def _repr_html_(self) -> str:
        alerts = "".join(f"<p>{escape(each.message)}</p>" for each in self.alerts)
        return _heading(self) + alerts + (self.comparison._repr_html_() if self.comparison else "")

    def __repr__(self) -> str:
        verdicts = [each.summary for each in headline_pairs(self.comparison)] if self.comparison else []
        return f"<{'. '.join([f'Run {self.name} ({self.id}) {self.status}', *verdicts])}>"


class LiveDisplay:
    """Redraws one output of the cell. Outside a notebook it prints a line now and then."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._last, self._printed_at = "", 0.0

    def show(self, run: Run, client: Client) -> None:
        progress = run.progress if run.status == "running" else None
        parts = (
            [progress.phase, progress.detail, formatting.time_left(progress)] if progress else [run.status]
        )
        line = " · ".join(filter(None, parts))
        if not _is_in_notebook():
            if parts[0] != self._last or time.monotonic() - self._printed_at > _LINE_EVERY_SECONDS:
                print(f"{run.id}: {line}", file=sys.stderr)
                self._last, self._printed_at = str(parts[0]), time.monotonic()
            return
        from IPython.display import HTML, display

        metrics = client.metrics(run.id, [name for lines in _CHARTS.values() for name in lines])
        bar = (
            f'<progress value="{progress.done}" max="{progress.total or 1}"></progress> ' if progress else ""
        )
        html = f"{_heading(run)}<p>{bar}{escape(line)}</p><div>{_charts(metrics)}</div>"
        if self._handle is None:
            self._handle = display(HTML(html), display_id=True)
        elif html != self._last:
            self._handle.update(HTML(html))
        self._last = html


def _is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _heading(run: Run) -> str:
    return f"<p><b>{escape(run.name)}</b> ({escape(run.id)}), {escape(run.status)}</p>"


def _table(rows: Sequence[Mapping[str, object]]) -> str:
    lines: list[tuple[str, Iterable[object]]] = [("th", row.keys()) for row in rows[:1]]
    lines += [("td", row.values()) for row in rows]
    cells = ("".join(f"<{tag}>{escape(str(each))}</{tag}>" for each in line) for tag, line in lines)
    return f"<table>{''.join(f'<tr>{each}</tr>' for each in cells)}</table>"


def _charts(metrics: Mapping[str, Points]) -> str:
    """Draw each chart that has a point. NaN and infinity are left out, since they would spoil its scale."""
    finite = {name: [each for each in points if math.isfinite(each[1])] for name, points in metrics.items()}
    return "".join(
        _chart(title, found)
        for title, lines in _CHARTS.items()
        if (found := {label: finite[name] for name, label in lines.items() if finite.get(name)})
    )


def _chart(title: str, lines: Mapping[str, Points]) -> str:
    """Draw the lines as SVG, which needs no script and stays in a saved notebook."""
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    first, last, low, high = min(steps), max(steps), min(values), max(values)
    top, bottom = 24, _HEIGHT - 20

    def place(step: int, value: float) -> tuple[float, float]:
        across, up = (step - first) / (last - first or 1), (value - low) / (high - low) if high > low else 0.5
        return round(_MARGIN + across * (_WIDTH - _MARGIN - 12), 1), round(bottom - up * (bottom - top), 1)

    def text(x: float, y: float, words: object, anchor: str = "end", colour: str = "currentColor") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(str(words))}</text>'

    parts = [text(_MARGIN, 12, title, "start"), text(_WIDTH - 12, _HEIGHT - 5, f"step {last}")]
    parts += [text(_MARGIN - 4, place(first, each)[1] + 4, f"{each:.3g}") for each in {low, high}]
    for number, (label, points) in enumerate(lines.items()):
        placed = [place(*each) for each in (*points[:: 1 + len(points) // _MOST_POINTS], points[-1])]
        path, colour, (x, y) = " ".join(f"{x},{y}" for x, y in placed), _COLOURS[label], placed[-1]
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        parts.append(f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>')
        parts += [text(_WIDTH - 12 - 60 * number, 12, label, colour=colour)] if len(lines) > 1 else []
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}" font-size="11" role="img">{"".join(parts)}</svg>'
