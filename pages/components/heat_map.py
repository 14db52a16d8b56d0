"""The heat map of a comparison. It is a table of HTML, so that the page need not load Plotly."""

from html import escape

import streamlit as st

from rollboard.backend.analysis.tables import scenario_names
from rollboard.backend.schemas.comparisons import Comparison, PolicyScore, Score
from rollboard.pages.components.charts import PALETTE, tint
from rollboard.pages.components.score_charts import Measure

_PALEST, _DEEPEST = 0.06, 0.62  # Opacities, under which the theme's own text stays readable.


def show(comparison: Comparison, measure: Measure) -> None:
    st.html(render(comparison, measure))


def render(comparison: Comparison, measure: Measure) -> str:
    """Return a table with a row for each scenario and a column for each policy, shaded by `measure`."""
    policies = comparison.policies
    columns = [{score.name: score for score in policy.scenarios} for policy in policies]
    known = [value for own in columns for each in own.values() if (value := measure.value(each)) is not None]
    low, high = min([0, *known]), 1 if measure.is_share else max(known, default=0)
    colour = PALETTE[5] if measure.is_bad else PALETTE[0]

    def cell(policy: PolicyScore, score: Score | None) -> str:
        if score is None or (value := measure.value(score)) is None:
            return "<td></td>"
        opacity = _PALEST + (_DEEPEST - _PALEST) * (value - low) / (high - low or 1)
        tip = escape(f"{policy.label} on {score.name}\n{measure.describe(score)}")
        shade = tint(colour, round(opacity, 2))
        return f'<td title="{tip}" style="background: {shade}">{value:{measure.format}}</td>'

    head = "".join(f'<th scope="col">{escape(policy.label)}</th>' for policy in policies)
    rows = (
        f'<tr><th scope="row">{escape(name)}</th>'
        + "".join(cell(policy, own.get(name)) for policy, own in zip(policies, columns, strict=True))
        + "</tr>"
        for name in scenario_names(comparison)
    )
    return f'<div class="rb-heat"><table><tr><td></td>{head}</tr>{"".join(rows)}</table></div>'
