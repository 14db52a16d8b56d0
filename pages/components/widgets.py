"""Pieces that several pages use. Streamlit's Markdown would fetch images, so outside text is escaped HTML."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any, Literal

import pandas as pd
import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.runs import (
    MAX_COMPARED_RUNS,
    Alert,
    Comparison,
    EpisodeSummary,
    PolicyScore,
    Run,
    RunSummary,
    Status,
    StoredEpisode,
    TaskInfo,
    is_episode_number,
)
from rollboard.pages.components.navigation import anchor, go_to, link
from rollboard.pages.components.score_charts import policy_colours
from rollboard.pages.data.connection import client, shared

Tone = Literal["good", "bad", "warning", "neutral"]

_COMMAND = re.compile(r"`(rollboard [^`\n]{1,80})`")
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


def title(text: str, details: Sequence[str] = ()) -> None:
    st.html(
        f'<h1 class="rb-title">{escape(text)}</h1><div class="rb-muted">{escape(" · ".join(details))}</div>'
    )


def notice(tone: Tone, heading: str, body: str = "") -> None:
    body = _COMMAND.sub(r"<code>\1</code>", escape(body))
    st.html(f'<div class="rb-notice rb-{tone}" role="status"><b>{escape(heading)}</b><div>{body}</div></div>')


def alert_notices(run_id: str, alerts: Sequence[Alert], tone: Tone = "warning") -> None:
    for alert in alerts:
        since = f" · from step {alert.step}" if alert.step and alert.advice else ""
        advice = f"<div><i>Try:</i> {escape(alert.advice)}</div>" if alert.advice else ""
        replies = alert.replies and anchor(
            "See the replies", "groups", run=run_id, **alert.replies.as_query()
        )
        heading = escape(formatting.heading(alert.code))
        st.html(
            f'<div class="rb-notice rb-{tone}" role="status"><header><b>{heading}{since}</b>'
            f"{replies or ''}</header><div>{escape(alert.message)}</div>{advice}</div>"
        )


def introduce(steps: Mapping[str, str]) -> None:
    """Our own words only: these are Markdown."""
    for column, (heading, text) in zip(st.columns(len(steps), border=True), steps.items(), strict=True):
        column.markdown(f"**{heading}**")
        column.caption(text)


def ways_to_begin() -> None:
    with st.container(horizontal=True):
        link("launch", "Start a run", "add")
        link("import", "Import one", "upload")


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


def saved_adapters(task: str | None = None) -> dict[str, str]:
    """Each one's reference, and its name for a list."""
    return {
        f"{run.id}:{checkpoint.name}": f"{run.name} ({run.id}): {checkpoint.name}"
        for run in shared(Client.runs)
        for checkpoint in sorted(run.checkpoints, key=lambda each: each.name != "trained")
        if run.is_finished and task in (None, run.task)
    }


def result_tone(episode: EpisodeSummary) -> Tone:
    tones: dict[str, Tone] = {"success": "good", "failure": "bad", "invalid action": "warning"}
    return tones.get(formatting.result(episode), "neutral")


def linked_episode(name: str) -> StoredEpisode:
    if not is_episode_number(number := st.query_params.get(name, "")):
        raise NotFound("This link names no episode.")
    return shared(Client.episode, int(number))


def policy_cards(comparison: Comparison) -> None:
    colours = policy_colours(comparison.policies)
    for _, of_one_run in groupby(comparison.policies, key=lambda policy: policy.run_id):
        cards = "".join(_policy_card(policy, colours[policy.name]) for policy in of_one_run)
        st.html(f'<div class="rb-cards">{cards}</div>')


def _policy_card(policy: PolicyScore, colour: str) -> str:
    counts = f"{policy.scored} scored ({policy.invalid} invalid), {policy.unscored} unscored"
    figure, label = formatting.number(policy.mean_reward), "mean reward"
    detail = "Success is not defined" if policy.scored else "No episode was scored"
    if policy.success_rate is not None:
        figure, label, detail = formatting.percent(policy.success_rate), "success", f"{figure} {label}"
        label += f' <span class="rb-muted">({formatting.span(policy.success_interval, True)})</span>'
    return (
        f'<div class="rb-card" style="--tone: {colour}"><b>{escape(policy.label)}</b>'
        f'<div><span class="rb-figure">{figure}</span> {label}</div><div>{detail}</div>'
        f'<div class="rb-muted">{counts}</div></div>'
    )


def key_for(name: str, rows: object) -> str:
    """A table's selection is a position, so its key must change whenever its rows do."""
    return f"{name}-{hashlib.sha256(repr(rows).encode()).hexdigest()[:12]}"


def clicked_cell(name: str, table: Any, rows: object, **options: Any) -> tuple[int, str] | None:
    """`rows` identifies the table's rows."""
    with st.container(key=name):
        event = st.dataframe(
            table,
            key=key_for(name, rows),
            on_select="rerun",
            selection_mode="single-cell",
            hide_index=True,
            placeholder=formatting.MISSING,
            **options,
        )
    return next(iter(event.selection.cells), None)


def replay_table(name: str, table: Any, episode_ids: Sequence[dict[str | None, int]], **options: Any) -> None:
    """A click replays the row's episode: that of the clicked column, else the one under None."""
    if cell := clicked_cell(name, table, episode_ids, **options):
        go_to("episode", id=str(episode_ids[cell[0]].get(cell[1], episode_ids[cell[0]][None])))


def open_tab(key: str, tabs: Mapping[str, Callable[[], None]]) -> None:
    """Only the open one is drawn. It stays open when another tab joins the row."""
    # Other names, or another default, make it a new widget. So the default changes only with the names.
    names, default = st.session_state.get(f"{key}-row", ([], None))
    if names != list(tabs) or key not in st.session_state:
        default = chosen if (chosen := st.session_state.get(key)) in tabs else None
    st.session_state[f"{key}-row"] = list(tabs), default
    made = st.tabs(list(tabs), default=default, key=key, on_change="rerun")
    for tab, draw in zip(made, tabs.values(), strict=True):
        if tab.open:
            with tab:
                draw()


def whole_runs(references: Iterable[str]) -> list[Run]:
    return [shared(Client.run, each) for each in references]


def choose_runs(offered: Sequence[RunSummary]) -> list[Run]:
    """The link holds the choice, as `run`. A page that is opened without one takes the newest on offer."""
    if "run" not in st.query_params and offered and key_for("chosen-runs", []) not in st.session_state:
        st.query_params["run"] = offered[0].id
    linked = {run.id: run for run in whole_runs(st.query_params.get_all("run")[:MAX_COMPARED_RUNS])}
    names, key = (
        {run.id: run.name for run in (*offered, *linked.values())},
        key_for("chosen-runs", list(linked)),
    )

    def remember() -> None:
        st.query_params["run"] = chosen = st.session_state[key]
        st.session_state[key_for("chosen-runs", chosen)] = chosen

    st.session_state[key] = list(linked)
    st.multiselect(
        "Runs",
        list(names),
        format_func=lambda run_id: f"{names[run_id]} ({run_id})",
        max_selections=MAX_COMPARED_RUNS,
        key=key,
        on_change=remember,
    )
    return list(linked.values())


def scripted_policies(task: TaskInfo) -> list[str]:
    return [name for name, has in (("expert", task.has_expert), ("random", task.has_random)) if has]


def policy_choices(run: Run) -> dict[str, str]:
    """Who could play a run's task, with names for a list. Checkpoints are those of runs on that task."""
    task = next((each for each in client().known_tasks() if each.name == run.task), None)
    scripts = scripted_policies(task) if task else ["random"]
    functions = [name for file in client().tasks_folder().files for name in file.policies]
    named = [*scripts, "base", *functions]
    return {**dict(zip(named, named, strict=True)), **saved_adapters(run.task)}


def facts_table(facts: dict[str, Any]) -> None:
    frame = pd.DataFrame({"Fact": list(facts), "Value": [str(value) for value in facts.values()]})
    st.dataframe(frame, hide_index=True, height="content")
