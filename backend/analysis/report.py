"""Rendering a comparison as one self-contained HTML file, with no scripts and no external resources."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from rollboard.backend.analysis import tables
from rollboard.backend.analysis.verdicts import (
    headline_pairs,
    other_pairs,
    power_notes,
    regression_pairs,
    verdict_tone,
    worse_scenarios,
)
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import CaseChange, Comparison, Pair, Score
from rollboard.backend.schemas.runs import Run


class _Bar(NamedTuple):
    """One bar of a chart. `ends` and `whisker` are percentages of the track's width."""

    label: str
    text: str
    ends: list[float]
    whisker: list[float]


def render_html(
    comparison: Comparison,
    runs: Sequence[Run],
    changes: Callable[[Pair], Sequence[CaseChange]],
    chosen: Pair | None = None,
) -> str:
    """Render the report. `changes` returns a pair's cases, and is called only for the listed pairs.

    With a `chosen` pair, only its regressions are listed.
    """
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    has_success = any(policy.success_rate is not None for policy in comparison.policies)
    return template.render(
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        runs=runs,
        cautions=[*worse_scenarios(comparison), *comparison.cautions],
        headlines=[(verdict_tone(pair), pair) for pair in headline_pairs(comparison)],
        bars={"Success": _bars(comparison, True), "Mean reward": _bars(comparison, False)},
        heat_measure="Success" if has_success else "Mean reward",
        scenarios=tables.scenario_names(comparison),
        heat=_heatmap(comparison, has_success),
        scores=tables.score_table(comparison),
        by_scenario=tables.score_table(comparison, by_scenario=True),
        pass_at_k=tables.pass_at_k_table(comparison),
        pairs=tables.pair_table(comparison),
        power_notes=power_notes(comparison, other_pairs(comparison)),
        regressions=[
            (pair, tables.change_table(comparison, pair, tables.worst_regressions(changes(pair))))
            for pair in ([chosen] if chosen else regression_pairs(comparison))
        ],
    )


def _value(score: Score, is_share: bool) -> float | None:
    return score.success_rate if is_share else score.mean_reward


def _text(value: float | None, is_share: bool) -> str:
    return formatting.percent(value) if is_share else formatting.number(value)


def _scale(values: Sequence[float], is_share: bool) -> Callable[[float], float]:
    """Return a function from a value to its position on the track, from 0 to 100."""
    low, high = (0.0, 1.0) if is_share else (min(values, default=0.0), max(values, default=0.0))
    return lambda value: round(100 * (value - low) / (high - low or 1), 2)


def _bars(comparison: Comparison, is_share: bool) -> list[_Bar]:
    measured = [
        (policy.label, value, (policy.success_interval if is_share else policy.reward_interval) or ())
        for policy in comparison.policies
        if (value := _value(policy, is_share)) is not None
    ]
    place = _scale([each for _, value, interval in measured for each in (0, value, *interval)], is_share)
    return [
        _Bar(label, _text(value, is_share), sorted([place(0), place(value)]), [*map(place, interval)])
        for label, value, interval in measured
    ]


def _heatmap(comparison: Comparison, is_share: bool) -> dict[str, dict[str, Any]]:
    """Return each cell's text and the opacity of its tint, by policy and scenario."""
    values = {
        policy.label: {
            each.name: value for each in policy.scenarios if (value := _value(each, is_share)) is not None
        }
        for policy in comparison.policies
    }
    place = _scale([value for row in values.values() for value in row.values()], is_share)
    return {
        label: {name: (_text(value, is_share), round(0.006 * place(value), 3)) for name, value in row.items()}
        for label, row in values.items()
    }
