"""A preflight's verdict, findings and baselines, as the endpoint page and a run's page show them."""

import pandas as pd
import streamlit as st

from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.endpoints import Preflight, Severity
from rollboard.pages.components.widgets import Tone, notice, stat_row

_TONES: dict[Severity, Tone] = {"error": "bad", "eval_only": "bad", "warning": "warning", "note": "neutral"}


def show(report: Preflight) -> None:
    st.subheader(formatting.preflight_verdict(report), anchor=False)
    if report.ok:
        stat_row({**formatting.preflight_facts(report), "Checked in": f"{report.seconds:.1f} s"})
    findings, baselines = st.columns([4, 3], gap="large")
    with findings:
        for finding in sorted(report.findings, key=lambda each: list(_TONES).index(each.severity)):
            heading = f"{formatting.code_title(finding.code)} · {formatting.SEVERITIES[finding.severity]}"
            notice(_TONES[finding.severity], heading, finding.message)
        if not report.findings:
            notice("good", "No findings")
    if report.baselines:
        baselines.markdown(
            "**What actions earn with no model**", help="The task's total reward, shaping included."
        )
        frame = pd.DataFrame(
            {
                "Actions": each.name,
                "Mean": formatting.number(each.mean_reward),
                "Best": formatting.number(each.best_reward),
                "Scored": each.scored,
                "Invalid": each.invalid,
                "Unscored": each.unscored,
                "Such as": each.example,
            }
            for each in report.baselines
        )
        baselines.dataframe(frame, hide_index=True)
