"""Small widgets that several pages use, and the lookups that fill them.

Streamlit's Markdown would fetch any image that a text names. So untrusted text is drawn as escaped HTML, or
goes through `escape_markdown` where Streamlit insists on Markdown.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any, Literal

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import MAX_COMPARED_RUNS, Comparison, PolicyScore
from rollboard.backend.schemas.runs import (
    Alert,
    EpisodeSummary,
    Run,
    RunSummary,
    Status,
    StoredEpisode,
    is_episode_number,
)
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.pages.components import linked
from rollboard.pages.components.help_links import alert_target, render_help
from rollboard.pages.components.navigation import go_to, link, render_link
from rollboard.pages.components.score_charts import policy_colours
from rollboard.pages.components.widget_values import show_value
from rollboard.pages.data.connection import client, fetch_cached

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
    """Draw a page's title, with a muted line of details under it. Safe for untrusted text."""
    st.html(
        f'<h1 class="rb-title">{escape(text)}</h1><div class="rb-muted">{escape(" · ".join(details))}</div>'
    )


def notice(tone: Tone, heading: str, body: str = "") -> None:
    """Draw a coloured message box. Safe for untrusted text; a `rollboard ...` command is set as code."""
    body = _COMMAND.sub(r"<code>\1</code>", escape(body))
    st.html(f'<div class="rb-notice rb-{tone}" role="status"><b>{escape(heading)}</b><div>{body}</div></div>')


def alert_notices(run_id: str, alerts: Sequence[Alert], tone: Tone = "warning") -> None:
    """Draw a notice for each alert, with its advice and a link to the replies behind it."""
    for alert in alerts:
        since = f" · from step {alert.step}" if alert.step and alert.advice else ""
        more = render_help(alert_target(alert.code), "More")
        advice = f"<div><i>Try:</i> {escape(alert.advice)} {more}</div>" if alert.advice else ""
        message = escape(alert.message) + ("" if advice else f" {more}")
        replies = alert.replies and render_link(
            "See the replies", "groups", run=run_id, **alert.replies.as_query()
        )
        heading = escape(formatting.code_title(alert.code))
        st.html(
            f'<div class="rb-notice rb-{tone}" role="status"><header><b>{heading}{since}</b>'
            f"{replies or ''}</header><div>{message}</div>{advice}</div>"
        )


def intro_cards(steps: Mapping[str, str]) -> None:
    """Draw a row of cards from headings and texts. They are Markdown, so pass no untrusted text."""
    for column, (heading, text) in zip(st.columns(len(steps), border=True), steps.items(), strict=True):
        column.markdown(f"**{heading}**")
        column.caption(text)


def start_links() -> None:
    """Draw links to start or import a run, for a page that has nothing to show yet."""
    with st.container(horizontal=True):
        link("launch", "Start a run", "add")
        link("import", "Import one", "upload")


def stat_row(values: Mapping[str, str]) -> None:
    """Draw a row of labelled values."""
    cells = (
        f'<div><div class="rb-muted">{escape(name)}</div><b>{escape(value)}</b></div>'
        for name, value in values.items()
    )
    st.html(f'<div class="rb-facts">{"".join(cells)}</div>')


def grid_cells(columns: int, **options: Any) -> Iterator[DeltaGenerator]:
    """Yield a grid's cells without end, adding a row of `st.columns` whenever one is needed.

    Put it last in a `zip`, so that no empty row is drawn after the last item.
    """
    while True:
        yield from st.columns(columns, **options)


def escape_markdown(text: str) -> str:
    """Escape `text` for a widget's label, help or caption, which Streamlit always reads as Markdown."""
    return re.sub(
        r"[^\w\s,']|(?<![^\W_])_", lambda mark: "\\" + mark[0] if mark[0].isascii() else mark[0], text
    )


def checkpoint_choices(task: str | None = None) -> dict[str, str]:
    """Return finished runs' checkpoints, as labels by `RUN:CHECKPOINT` reference, optionally for one task."""
    return {
        f"{run.id}:{checkpoint.name}": f"{run.name} ({run.id}): {checkpoint.name}"
        for run in fetch_cached(Client.runs)
        for checkpoint in sorted(run.checkpoints, key=lambda each: each.name != "trained")
        if run.is_finished and task in (None, run.task)
    }


def result_tone(episode: EpisodeSummary) -> Tone:
    tones: dict[str, Tone] = {"success": "good", "failure": "bad", "invalid action": "warning"}
    return tones.get(formatting.result_label(episode), "neutral")


def load_linked_episode(name: str) -> StoredEpisode:
    """Return the episode whose id is in the query parameter `name`. Raises NotFound if there is none."""
    if not is_episode_number(number := st.query_params.get(name, "")):
        raise NotFound("This link names no episode.")
    return fetch_cached(Client.episode, int(number))


def policy_cards(comparison: Comparison) -> None:
    """Draw a card with each policy's scores, in one row for each run."""
    colours = policy_colours(comparison.policies)
    for _, of_one_run in groupby(comparison.policies, key=lambda policy: policy.run_id):
        cards = "".join(_render_policy_card(policy, colours[policy.name]) for policy in of_one_run)
        st.html(f'<div class="rb-cards">{cards}</div>')


def _render_policy_card(policy: PolicyScore, colour: str) -> str:
    counts = f"{policy.scored} scored ({policy.invalid} invalid), {policy.unscored} unscored"
    figure, label = formatting.number(policy.mean_reward), "mean reward"
    detail = "Success is not defined" if policy.scored else "No episode was scored"
    if policy.success_rate is not None:
        figure, label, detail = formatting.percent(policy.success_rate), "success", f"{figure} {label}"
        label += f' <span class="rb-muted">({formatting.value_range(policy.success_interval, True)})</span>'
    if policy.samples > 1 and policy.pass_at_k:
        detail += f"</div><div>pass@{policy.samples}: {formatting.pass_at_k(policy, str(policy.samples))}"
    return (
        f'<div class="rb-card" style="--tone: {colour}"><b>{escape(policy.label)}</b>'
        f'<div><span class="rb-figure">{figure}</span> {label}</div><div>{detail}</div>'
        f'<div class="rb-muted">{counts}</div></div>'
    )


def file_name(text: str) -> str:
    """Return a download's name, without the characters that a file system might refuse."""
    return re.sub(r"[^\w.=+]+", "-", text).strip("-.")


def hashed_key(name: str, rows: object) -> str:
    """Return a widget key that changes whenever `rows` does, which resets the widget.

    A table needs one because its selection is a position, which would point at another row.
    """
    return f"{name}-{hashlib.sha256(repr(rows).encode()).hexdigest()[:12]}"


def clickable_table(name: str, table: Any, rows: object, **options: Any) -> tuple[int, str] | None:
    """Draw a table, and return the clicked cell's row number and column name, if any.

    `rows` identifies the table's rows: when it changes, the selection is cleared.
    """
    with st.container(key=name):
        event = st.dataframe(
            table,
            key=hashed_key(name, rows),
            on_select="rerun",
            selection_mode="single-cell",
            hide_index=True,
            placeholder=formatting.MISSING,
            **options,
        )
    return next(iter(event.selection.cells), None)


def replay_table(name: str, table: Any, episode_ids: Sequence[dict[str | None, int]], **options: Any) -> None:
    """Draw a table in which a click opens an episode.

    `episode_ids` maps each row's column names to episodes. Other columns open the one under None.
    """
    if cell := clickable_table(name, table, episode_ids, **options):
        go_to("episode", id=str(episode_ids[cell[0]].get(cell[1], episode_ids[cell[0]][None])))


def lazy_tabs(name: str, tabs: Mapping[str, Callable[[], None]]) -> None:
    """Draw a row of tabs, calling only the open tab's function. The link holds it as `name`."""
    for tab, draw in zip(linked_tabs(name, list(tabs)), tabs.values(), strict=True):
        if tab.open:
            with tab:
                draw()


def linked_tabs(name: str, labels: Sequence[str]) -> Sequence[Any]:
    """Draw a row of tabs whose open one is kept in the link, as `name`."""
    # A new `default` builds the tabs anew, which loses what is being typed. New labels do so anyway.
    built, default = st.session_state.get(f"tabs-{name}", ((), None))
    if built != tuple(labels):
        default = linked.picked(name, labels, None)
        st.session_state[f"tabs-{name}"] = tuple(labels), default
    return st.tabs(labels, default=default, **linked.choice(name, labels))


def load_runs(references: Iterable[str]) -> list[Run]:
    """Return the full record, not just the summary, of each run."""
    return [fetch_cached(Client.run, each) for each in references]


def select_runs(offered: Sequence[RunSummary]) -> list[Run]:
    """Draw a picker of runs, and return the chosen ones.

    The choice is kept in the URL as `run`. A page that is opened without one starts with the first run
    offered, which is the newest.
    """
    if "run" not in st.query_params and offered:
        st.query_params["run"] = offered[0].id
    found: dict[str, Run] = {}
    missing = []
    for reference in filter(None, st.query_params.get_all("run")[:MAX_COMPARED_RUNS]):
        try:
            run = fetch_cached(Client.run, reference)
            found[run.id] = run
        except NotFound:
            missing.append(reference)
    names = {run.id: run.name for run in (*offered, *found.values())}
    if not missing and found and st.query_params.get_all("run") != list(found):  # It named them otherwise.
        st.query_params["run"] = list(found)
    options = linked.choices("run", None, default=["-"])
    show_value(options["key"], list(found))
    with st.container():
        st.multiselect(
            "Runs",
            list(names),
            format_func=lambda run_id: f"{names[run_id]} ({run_id})",
            default=list(found),  # A slow browser may skip the draw that sets the value.
            max_selections=MAX_COMPARED_RUNS,
            **options,
        )
        if missing:
            notice(
                "warning",
                f"Left out: {', '.join(missing)}",
                "There is no such run. It may have been deleted.",
            )
    return list(found.values())


def scripted_policies(task: TaskInfo) -> list[str]:
    """Return the names of the task's policies that need no model."""
    return [name for name, has in (("expert", task.has_expert), ("random", task.has_random)) if has]


def policy_choices(run: Run) -> dict[str, str]:
    """Return the policies that could play a run's task, as labels by reference.

    Only checkpoints of runs on that same task are offered.
    """
    task = next((each for each in client().known_tasks() if each.name == run.task), None)
    scripts = scripted_policies(task) if task else ["random"]
    functions = [name for file in client().tasks_folder().files for name in file.policies]
    named = [*scripts, "base", *functions]
    return {**dict(zip(named, named, strict=True)), **checkpoint_choices(run.task)}


def facts_table(facts: dict[str, Any]) -> None:
    """Draw a two-column table of names and values."""
    frame = pd.DataFrame({"Fact": list(facts), "Value": [str(value) for value in facts.values()]})
    st.dataframe(frame, hide_index=True, height="content")


def as_typed(value: str | float | None) -> str:
    """Return a value for a text box. A decimal keeps every digit, so that it reads back the same."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value or "")
