"""The Play tab: one live episode, a step at a time."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import streamlit as st

from rollboard.backend.config.files import parse_json_object
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.inspector import Session
from rollboard.pages.components import conversation
from rollboard.pages.components.navigation import go_to
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import checkpoint_choices, linked_tabs, notice, stat_row
from rollboard.pages.data.connection import client, redraw_on_change
from rollboard.pages.endpoint.action_form import ActionForm
from rollboard.pages.endpoint.state import Inspection

_MODES = ("Form", "JSON", "Policy")
_TURNS_SHOWN = 30


def show(inspection: Inspection) -> None:
    session = _load_session(inspection)
    controls, view = st.columns([2, 3], gap="large")
    with controls:
        with st.container(border=True):
            _show_reset_controls(inspection)
        with st.container(border=True):
            _show_step_controls(inspection, session)
    with view:
        if inspection.refusal:
            notice("bad", "This was not sent", inspection.refusal)
        if session is None:
            st.caption("Reset to begin an episode. Its observations, rewards, state and frames appear here.")
            return
        _show_session(session)
        redraw_on_change(session, lambda: _load_session(inspection), 0.5 if session.working_on else 2)


def _load_session(inspection: Inspection) -> Session | None:
    """Return the live session, or None if there is none or the runner no longer has it."""
    try:
        return client().session(inspection.session) if inspection.session else None
    except NotFound:
        inspection.session = None
        return None


@contextmanager
def _sending(inspection: Inspection) -> Iterator[None]:
    """Redraw the page after the block. A BadInput that it raises is shown until the next request."""
    try:
        yield
        inspection.refusal = None
    except BadInput as error:
        inspection.refusal = str(error)
    st.rerun()


def _show_reset_controls(inspection: Inspection) -> None:
    scenarios = inspection.values.get("definition", {}).get("scenarios") or [{"reset": {}}]
    suggested = json.dumps(scenarios[0]["reset"], ensure_ascii=False)
    arguments = st.text_input(
        "Reset arguments",
        suggested,
        key=inspection.key(f"reset-{suggested}"),
        help='A JSON object. Servers drop unknown names silently, and "2" is not 2.',
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        seed = st.number_input("Seed", value=0, step=1, key=inspection.key("seed"))
        is_clicked = st.button(
            "Reset", icon=":material/restart_alt:", type="secondary" if inspection.session else "primary"
        )
    if is_clicked:
        with _sending(inspection):
            reset = parse_json_object(arguments, "Reset arguments")
            _begin_episode(inspection, reset, seed)


def _begin_episode(inspection: Inspection, reset: JsonObject, seed: int) -> None:
    """Begin an episode, and only then close the old one. Either way, the header says how the server is."""
    try:
        session = client().start_session(inspection.values, reset, seed)
    except BadInput:
        _refresh_health(inspection)
        raise
    if inspection.session:
        client().close_session(inspection.session)
    inspection.session = session.id
    if inspection.overview.problem is not None:
        _refresh_health(inspection)


def _refresh_health(inspection: Inspection) -> None:
    overview, now = inspection.overview, client().overview(inspection.values)
    overview.problem, overview.description.health = now.problem, now.description.health


def _show_step_controls(inspection: Inspection, session: Session | None) -> None:
    mode = st.segmented_control("Step by", _MODES, default="Form", required=True, key=inspection.key("mode"))
    move: Callable[[], JsonObject | str]
    if mode == "Form":
        move = _show_action_form(inspection, session.offered if session else []).action
    elif mode == "JSON":
        text = st.text_area("Action", placeholder='{"action": "UP"}', key=inspection.key("json"))
        move = lambda: parse_json_object(text, "Action")  # noqa: E731
    else:
        move = _select_policy(inspection).strip
    is_ready = session and session.episode.first_observation is not None and not session.working_on
    has_ended = bool(session and session.episode.stop_reason == "done")
    hint = "The episode has ended. Reset to begin another." if has_ended else None
    is_clicked = st.button(
        "Step", type="primary", icon=":material/step:", disabled=not is_ready or has_ended, help=hint
    )
    if is_clicked and session and not has_ended:
        with _sending(inspection):
            client().step(session.id, inspection.values, move(), inspection.own_values())


def _show_action_form(inspection: Inspection, offered: list[JsonObject]) -> ActionForm:
    kinds = inspection.overview.action_kinds
    name = next(iter(kinds))
    if len(kinds) > 1 or inspection.overview.description.tools:
        label = "Tool" if inspection.overview.description.tools else "Kind of action"
        name = st.selectbox(label, list(kinds), key=inspection.key("kind"))
    if not kinds[name].properties:
        st.caption("The schema names no fields. Step by JSON instead.")
    return ActionForm(kinds[name], offered, inspection.key(f"form-{list(kinds).index(name)}"))


def _select_policy(inspection: Inspection) -> str:
    spec = inspection.overview.spec
    names = {"random": "random legal action", **({} if spec.definition else {"expert": "expert"})}
    names |= {spec.model: spec.model, **checkpoint_choices()}
    return st.selectbox(
        "Policy",
        list(names),
        format_func=lambda name: names.get(name, name),
        accept_new_options=True,
        key=inspection.key("policy"),
        help="Or type a Hub name or a folder on the runner. A model plays greedily, on the CPU, with the "
        "Task tab's prompt. A run on this task keeps its own, but for what you changed there.",
    )


def _show_session(session: Session) -> None:
    episode = session.episode
    if session.problem:
        notice("bad", "The last request failed, and earned nothing", session.problem)
    if session.note:
        st.text(session.note)
    if session.working_on:
        st.progress(0, text="Working. A model's first step includes loading it.")
    if episode.first_observation is not None:
        _show_status(session)
    turns, state, frames = linked_tabs("play", ["Episode", "State", "Raw frames"])
    with turns, st.container(height=430, border=False, autoscroll=True):
        conversation.show(episode, "", first_turn=max(1, len(episode.turns) - _TURNS_SHOWN + 1))
    with state:
        text = json.dumps(session.state, indent=2, ensure_ascii=False)
        st.code("The server gave no state." if session.state is None else text, language="json", height=430)
    with frames, st.container(height=430, border=False, autoscroll=True):
        lines = (f"{'→' if each.direction == 'sent' else '←'} {each.text}" for each in session.frames)
        st.code("\n".join(lines) or "Nothing was sent.", language=None, wrap_lines=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Save as an episode", icon=":material/save:", disabled=not episode.turns):
            go_to(
                "episode",
                id=str(submit_once(("save", session.id), lambda _: client().save_session(session.id))),
            )
        st.caption(
            "It holds one of the server's sessions, until a run needs it or it is idle for a minute."
            if session.holds_slot
            else "It holds none of the server's sessions. The next step replays the episode first."
        )


def _show_status(session: Session) -> None:
    turns = session.episode.turns
    rewards = [turn.reward for turn in turns if turn.reward is not None]
    seconds = turns[-1].latency_seconds if turns else session.reset_seconds
    stat_row(
        {
            "Turn": str(len(turns)),
            "Reward": f"{turns[-1].reward:g}" if turns and turns[-1].reward is not None else "none",
            "Sum of rewards": f"{sum(rewards):g}" if rewards else "none",
            "Done": formatting.yes_or_no(session.episode.stop_reason == "done"),
            "Latency": formatting.MISSING if seconds is None else formatting.milliseconds(seconds),
        }
    )
