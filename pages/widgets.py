"""Pieces that several pages use. Streamlit's Markdown would fetch images, so outside text is escaped HTML."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any, Literal

import pandas as pd
import streamlit as st

from rollboard.backend import wording
from rollboard.backend.records import Comparison, EpisodeSummary, PolicyScore, Status
from rollboard.pages.charts import policy_colours
from rollboard.pages.connection import client
from rollboard.pages.navigation import go_to

Tone = Literal["good", "bad", "warning", "neutral"]

STATUS_COLOURS: dict[Status, Literal["gray", "blue", "orange", "green", "red"]] = {
    "queued": "gray",
    "starting": "blue",
    "running": "blue",
    "paused": "orange",
    "stopping": "orange",
    "succeeded": "green",
    "failed": "red",
    "stopped": "gray",
    "lost": "red",
}
_MARKS = {"success": "✓", "failure": "✗", "invalid action": "⚠", "unscored": "?", "scored": "•"}


def title(text: str, details: Sequence[str] = ()) -> None:
    st.html(
        f'<h1 class="rb-title">{escape(text)}</h1><div class="rb-muted">{escape(" · ".join(details))}</div>'
    )


def notice(tone: Tone, heading: str, body: str = "") -> None:
    st.html(
        f'<div class="rb-notice rb-{tone}" role="status"><b>{escape(heading)}</b>'
        f"<div>{escape(body)}</div></div>"
    )


def introduce(steps: Mapping[str, str]) -> None:
    """Our own words only: these are Markdown."""
    for column, (heading, text) in zip(st.columns(len(steps), border=True), steps.items(), strict=True):
        column.markdown(f"**{heading}**")
        column.caption(text)


def figures(values: Mapping[str, str]) -> None:
    cells = (
        f'<div><div class="rb-muted">{escape(name)}</div><b>{escape(value)}</b></div>'
        for name, value in values.items()
    )
    st.html(f'<div class="rb-facts">{"".join(cells)}</div>')


def as_label(text: str) -> str:
    """For a widget's label or help, which is always Markdown."""
    return re.sub(
        r"[^\w\s,']|(?<![^\W_])_", lambda mark: "\\" + mark[0] if mark[0].isascii() else mark[0], text
    )


def saved_adapters() -> dict[str, str]:
    """Each one's reference, and its name for a list."""
    return {
        f"{run.id}:{checkpoint.name}": f"{run.name} ({run.id}): {checkpoint.name}"
        for run in client().runs()
        for checkpoint in sorted(run.checkpoints, key=lambda each: each.name != "trained")
        if run.is_finished
    }


def marked_result(episode: EpisodeSummary) -> str:
    result = wording.result(episode)
    return f"{_MARKS[result]} {result}"


def policy_cards(comparison: Comparison) -> None:
    colours = policy_colours([policy.name for policy in comparison.policies])
    for _, of_one_run in groupby(comparison.policies, key=lambda policy: policy.run_id):
        cards = "".join(_policy_card(policy, colours[policy.name]) for policy in of_one_run)
        st.html(f'<div class="rb-cards">{cards}</div>')


def _policy_card(policy: PolicyScore, colour: str) -> str:
    counts = f"{policy.scored} scored ({policy.invalid} invalid), {policy.unscored} unscored"
    figure, label = wording.number(policy.mean_reward), "mean reward"
    detail = "Success is not defined" if policy.scored else "No episode was scored"
    if policy.success_rate is not None:
        figure, label, detail = wording.percent(policy.success_rate), "success", f"{figure} {label}"
    return (
        f'<div class="rb-card" style="--tone: {colour}"><b>{escape(policy.name)}</b>'
        f'<div><span class="rb-figure">{figure}</span> {label}</div><div>{detail}</div>'
        f'<div class="rb-muted">{counts}</div></div>'
    )


def key_for(name: str, rows: object) -> str:
    """A table's selection is a position, so its key must change whenever its rows do."""
    return f"{name}-{hashlib.sha256(repr(rows).encode()).hexdigest()[:12]}"


def replay_table(name: str, table: Any, episode_ids: Sequence[dict[str | None, int]], **options: Any) -> None:
    """A click replays the row's episode: that of the clicked column, else the one under None."""
    event = st.dataframe(
        table,
        key=key_for(name, episode_ids),
        on_select="rerun",
        selection_mode="single-cell",
        hide_index=True,
        placeholder=wording.MISSING,
        **options,
    )
    for row, column in event.selection.cells:
        go_to("episode", id=str(episode_ids[row].get(column, episode_ids[row][None])))


def facts_table(facts: dict[str, Any]) -> None:
    frame = pd.DataFrame({"Fact": list(facts), "Value": [str(value) for value in facts.values()]})
    st.dataframe(frame, hide_index=True, height="content")
