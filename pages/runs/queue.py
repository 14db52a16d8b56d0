"""The queue page: running and waiting runs, the sweeps, and the load on the runner's machine."""

from collections.abc import Callable
from contextlib import suppress
from html import escape

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.schemas import formatting, queue_formatting
from rollboard.backend.schemas.queue import QueuedRun, SweepSummary
from rollboard.pages.components.navigation import go_to, render_link
from rollboard.pages.components.widgets import STATUS_COLOURS, notice, title
from rollboard.pages.data.connection import client, fetch_cached, redraw_on_change

_HOST_SECONDS = 3
_WAITING_PER_PAGE = 15
_SWEEPS_SHOWN = 30
_NEARLY_FULL = 0.9


def show() -> None:
    queue, sweeps = client().queue(), fetch_cached(Client.sweeps)
    with st.container(horizontal=True, vertical_alignment="center"):
        title("Queue", [queue_formatting.describe_capacity(queue)])
        if st.button("New sweep", icon=":material/grid_on:"):
            go_to("launch", sweep="1")
        if st.button("New run", type="primary", icon=":material/add:"):
            go_to("launch")
    _show_host()
    with st.container():
        if queue.problem:
            notice("warning", "The queue is held up", queue.problem)
        if refusal := st.session_state.pop("queue-refusal", None):
            notice("bad", "That was not done", refusal)
        redraw_on_change((queue, sweeps), lambda: (client().queue(), fetch_cached(Client.sweeps)), seconds=2)
    st.subheader("Running", anchor=False)
    with st.container(gap="small"):
        for run in queue.running:
            _show_running(run)
        if not queue.running:
            st.caption("Nothing is running.")
    st.subheader("Waiting", anchor=False)
    with st.container(gap="small"):
        _show_waiting_list(queue.waiting)
    if sweeps:
        st.subheader("Sweeps", anchor=False)
        _show_sweeps(sweeps)


@st.fragment(run_every=_HOST_SECONDS)
def _show_host() -> None:
    with suppress(RollboardError):  # The page's own poll says what is wrong.
        host = client().host()
        cards = "".join(
            f'<div><div class="rb-muted">{escape(gauge.name)}</div><b>{escape(gauge.text)}</b>'
            f"{_render_bar(share := gauge.share or 0, gauge.name != 'CPU' and share > _NEARLY_FULL)}</div>"
            for gauge in queue_formatting.gauges(host)
        )
        st.html(f'<div class="rb-gauges" aria-label="{escape(host.name)}">{cards}</div>')


def _render_bar(share: float, warns: bool = False) -> str:
    tone = "rb-warning" if warns else ""
    return f'<div class="rb-bar {tone}"><i style="width: {min(1, share):.1%}"></i></div>'


def _row(key: str) -> st.delta_generator.DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment="center", border=True, key=key, gap="small")


def _show_name(label: str, page: str, item: str, details: list[str], below: str = "") -> None:
    st.html(
        f'<div class="rb-row">{render_link(label, page, id=item)} '
        f'<span class="rb-muted">{escape(" · ".join(filter(None, details)))}</span>{below}</div>'
    )


def _show_running(run: QueuedRun) -> None:
    progress, details = run.progress, [run.slot or ""]
    if progress:
        details += [progress.phase, progress.detail, formatting.time_left(progress)]
    with _row(f"running-{run.id}"):
        _show_name(run.name, "run", run.id, details, _render_bar(formatting.share_done(progress)))
        st.badge(run.status, color=STATUS_COLOURS[run.status])
        _button("Stop", "stop", run, lambda: client().stop(run.id), run.status == "stopping")


def _show_waiting_list(waiting: list[QueuedRun]) -> None:
    first = 0
    if len(waiting) > _WAITING_PER_PAGE:
        first = st.selectbox(
            "Places",
            range(0, len(waiting), _WAITING_PER_PAGE),
            format_func=lambda start: f"{start + 1} to {start + _WAITING_PER_PAGE}",
            key="places",
            width=200,
        )
    for place, run in enumerate(waiting[first : first + _WAITING_PER_PAGE], start=first + 1):
        _show_waiting(run, place, len(waiting))
    if not waiting:
        st.caption("Nothing is waiting. Runs that find no free slot line up here.")


def _show_waiting(run: QueuedRun, place: int, count: int) -> None:
    with _row(f"waiting-{run.id}"):
        details = [
            run.task,
            queue_formatting.describe_needs(run),
            "resumes" if run.has_started_before else "",
        ]
        _show_name(f"{place}. {run.name}", "run", run.id, details)
        _button("First", "vertical_align_top", run, lambda: client().move(run.id, 1), place == 1)
        _button("Up", "arrow_upward", run, lambda: client().move(run.id, place - 1), place == 1)
        _button("Down", "arrow_downward", run, lambda: client().move(run.id, place + 1), place == count)
        for mode, icon in (("edit", "edit"), ("clone", "content_copy")):
            if _button(mode.capitalize(), icon, run, None, mode == "edit" and run.has_started_before):
                go_to("launch", **{mode: run.id})
        _button("Cancel", "close", run, lambda: client().stop(run.id))


def _button(
    label: str, icon: str, run: QueuedRun, action: Callable[[], object] | None, disabled: bool = False
) -> bool:
    def on_click() -> None:
        try:
            action and action()
        except RollboardError as error:  # Such as for a run that has started since the page was drawn.
            st.session_state["queue-refusal"] = str(error)

    return st.button(
        label,
        f"{label}-{run.id}",
        icon=f":material/{icon}:",
        type="tertiary",
        on_click=on_click,
        disabled=disabled,
    )


def _show_sweeps(sweeps: list[SweepSummary]) -> None:
    def show_rows(some: list[SweepSummary]) -> None:
        with st.container(gap="small"):
            for sweep in some:
                with _row(f"sweep-{sweep.id}"):
                    _show_name(sweep.name, "sweep", sweep.id, [queue_formatting.status_counts(sweep)])

    show_rows(sweeps[:_SWEEPS_SHOWN])
    if older := sweeps[_SWEEPS_SHOWN:]:
        with st.expander(f"{len(older)} older"):
            show_rows(older)
