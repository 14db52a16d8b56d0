"""A comparison as one HTML file that loads nothing and runs nothing."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from rollboard.backend.analysis import tables
from rollboard.backend.analysis.verdicts import headline_pairs, telling_pairs, tone
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import CaseChange, Comparison, Pair, Run, Score

_REGRESSIONS_SHOWN = 10


class _Bar(NamedTuple):
    """Places are percentages of the track."""

    label: str
    text: str
    ends: list[float]
    whisker: list[float]


def as_html(
    comparison: Comparison, runs: Sequence[Run], changes: Callable[[Pair], Sequence[CaseChange]]
) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    headlines = headline_pairs(comparison)
    has_success = any(policy.success_rate is not None for policy in comparison.policies)
    return template.render(
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        runs=runs,
        cautions=comparison.cautions,
        headlines=[(tone(pair), pair) for pair in headlines],
        bars={"Success": _bars(comparison, True), "Mean reward": _bars(comparison, False)},
        heat_measure="Success" if has_success else "Mean reward",
        scenarios=tables.scenario_names(comparison),
        heat=_heat(comparison, has_success),
        scores=tables.score_table(comparison),
        by_scenario=tables.score_table(comparison, by_scenario=True),
        pairs=tables.pair_table(comparison),
        regressions=[
            (pair, _regressions(comparison, pair, changes(pair))) for pair in telling_pairs(comparison)
        ],
    )


def _value(score: Score, is_share: bool) -> float | None:
    return score.success_rate if is_share else score.mean_reward


def _text(value: float | None, is_share: bool) -> str:
    return formatting.percent(value) if is_share else formatting.number(value)


def _scale(values: Sequence[float], is_share: bool) -> Callable[[float], float]:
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


def _heat(comparison: Comparison, is_share: bool) -> dict[str, dict[str, Any]]:
    """By policy and scenario: the text, and how strongly to tint it."""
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


def _regressions(comparison: Comparison, pair: Pair, changes: Sequence[CaseChange]) -> tables.Table:
    return tables.change_table(
        comparison, pair, [each for each in changes if each.is_regression][:_REGRESSIONS_SHOWN]
    )
