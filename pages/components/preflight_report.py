"""A preflight, on the endpoint page and on a run's."""

import pandas as pd
import streamlit as st

from rollboard.backend import wording
from rollboard.backend.endpoint_records import Preflight, Severity
from rollboard.pages.widgets import Tone, figures, notice

_TONES: dict[Severity, Tone] = {"error": "bad", "eval_only": "bad", "warning": "warning", "note": "neutral"}


def show(report: Preflight) -> None:
    st.subheader(wording.preflight_verdict(report), anchor=False)
    if report.ok:
        figures({**wording.preflight_facts(report), "Checked in": f"{report.seconds:.1f} s"})
    findings, baselines = st.columns([4, 3], gap="large")
    with findings:
        for finding in sorted(report.findings, key=lambda each: list(_TONES).index(each.severity)):
            notice(
                _TONES[finding.severity],
                f"{wording.heading(finding.code)} · {wording.SEVERITIES[finding.severity]}",
                finding.message,
            )
        if not report.findings:
            notice("good", "No findings")
    if report.baselines:
        baselines.markdown(
            "**What actions earn with no model**", help="The task's total reward, shaping included."
        )
        frame = pd.DataFrame(
            {
                "Actions": each.name,
                "Mean": wording.number(each.mean_reward),
                "Best": wording.number(each.best_reward),
                "Scored": each.scored,
                "Invalid": each.invalid,
                "Unscored": each.unscored,
                "Such as": each.example,
            }
            for each in report.baselines
        )
        baselines.dataframe(frame, hide_index=True)
