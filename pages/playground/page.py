"""The playground: a typed message or a stored case, sent to several of a run's policies side by side."""

from html import escape

import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import BadInput, NotFound, RollboardError
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.playground import MAX_MESSAGE_CHARACTERS, MAX_POLICIES, Chat, Column
from rollboard.backend.schemas.runs import Run
from rollboard.pages.components import conversation, linked
from rollboard.pages.components.navigation import link, render_link
from rollboard.pages.components.starting import submit_once
from rollboard.pages.components.widgets import hashed_key, notice, policy_choices, start_links, title
from rollboard.pages.data.connection import client, fetch_cached

_POLL_SECONDS = 0.25
_CASES_LISTED = 500


def show() -> None:
    title("Playground", ["Try a run's policies side by side, with its own prompt and constraint"])
    if (run := _select_run()) is None:
        notice("neutral", "No run has a policy to try yet")
        start_links()
        return
    policies, chat = _select_policies(run), _linked_chat(run)
    area, refusal = st.container(), st.container()
    is_busy = bool(chat and chat.is_busy)
    case = _offer_cases(run, chat, disabled=is_busy or not policies)
    message = st.chat_input(
        "Type what the environment would say, or a question",
        max_chars=MAX_MESSAGE_CHARACTERS,
        disabled=is_busy or not policies,
    )
    if message or case:
        try:
            goes_on = chat and chat.messages and [each.policy for each in chat.columns] == policies
            if chat and message and goes_on:
                client().send_message(chat.id, message)
            else:
                asked = run.id, policies, message or None, case
                st.query_params.update(
                    run=run.id, chat=submit_once(asked, lambda _: client().start_chat(*asked)).id
                )
            st.rerun()
        except BadInput as error:
            with refusal:
                notice("bad", "It was not sent", f"{error}\n{message or ''}")
    with area:
        if chat is not None:
            st.fragment(_show_chat, run_every=_POLL_SECONDS if is_busy else None)(chat)


def _select_run() -> Run | None:
    offered = [each for each in fetch_cached(Client.runs) if each.source == "rollboard" and each.checkpoints]
    if not (wanted := st.query_params.get("run") or next((each.id for each in offered), None)):
        return None
    run = fetch_cached(Client.run, wanted)
    names = {each.id: f"{each.name} ({each.id})" for each in (*offered, run)}
    key = hashed_key("playground-run", run.id)
    st.session_state[key] = run.id
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Run",
            list(names),
            format_func=names.__getitem__,
            key=key,
            on_change=lambda: st.query_params.from_dict({"run": st.session_state[key]}),
        )
        link("run", "Open the run", "monitoring", id=run.id)
    return run


def _select_policies(run: Run) -> list[str]:
    own = [each.name for each in run.checkpoints]
    evaluated = run.own_spec.evaluation.policies if run.own_spec else []
    usual = evaluated[:2] or ["base", *(["trained"] if "trained" in own else own[-1:])]
    if len(given := st.query_params.get_all("policy")) > MAX_POLICIES:
        st.query_params["policy"] = given = given[:MAX_POLICIES]
    chosen = list(dict.fromkeys(filter(None, given))) if given else usual
    others = {name: label for name, label in policy_choices(run).items() if not name.startswith(f"{run.id}:")}
    names = {name: name for name in ("base", *own, *evaluated, *chosen)} | others
    options = linked.choices("policy", list(names), usual)
    st.multiselect(
        "Policies", list(names), format_func=names.__getitem__, max_selections=MAX_POLICIES, **options
    )
    return chosen


def _linked_chat(run: Run) -> Chat | None:
    if not (chat_id := st.query_params.get("chat")):
        return None
    try:
        chat = client().chat(chat_id)
    except NotFound as error:
        notice("neutral", str(error))
        del st.query_params["chat"]
        return None
    return chat if chat.run == run.id else None


def _offer_cases(run: Run, chat: Chat | None, disabled: bool) -> int | None:
    """Draw the row of controls. Return the episode whose case is to be played, if that was just asked."""
    played = fetch_cached(Client.episodes, run.id) if run.held_out_episodes else []
    cases = {
        each.id: each for each in [*{each.scenario_key: each for each in played}.values()][:_CASES_LISTED]
    }
    with st.container(horizontal=True, vertical_alignment="bottom"):
        case = st.selectbox(
            "Or play a held-out case on the live environment",
            list(cases),
            format_func=lambda each: (
                f"{cases[each].scenario}, seed {cases[each].seed}: "
                + " ".join(cases[each].question.split())[:70]
            ),
            key=f"playground-case-{run.id}",
        )
        is_clicked = st.button("Play it", icon=":material/play_arrow:", disabled=disabled or case is None)
        if chat and chat.is_busy:
            st.button("Stop", icon=":material/stop:", on_click=client().stop_chat, args=[chat.id])
        elif chat:
            _save_button(chat)
            if st.button("Clear", icon=":material/restart_alt:"):
                del st.query_params["chat"]
                st.rerun()
    return case if is_clicked else None


def _save_button(chat: Chat) -> None:
    has_turns = any(each.episode and each.episode.turns for each in chat.columns)
    if st.button("Save as episodes", icon=":material/save:", disabled=bool(chat.saved) or not has_turns):
        client().save_chat(chat.id)
        st.rerun()


def _show_chat(drawn: Chat) -> None:
    """Draw a column for each policy. While a policy writes, only this is drawn again."""
    try:
        chat = client().chat(drawn.id) if drawn.is_busy else drawn
    except RollboardError:
        st.rerun()  # The page itself says what is wrong.
    if drawn.is_busy and not chat.is_busy:
        st.rerun()
    saved = iter(chat.saved)
    for cell, column in zip(st.columns(len(chat.columns), border=True), chat.columns, strict=True):
        number = next(saved, None) if column.episode and column.episode.turns else None
        kept = render_link(f"Saved as episode {number}", "episode", id=str(number)) if number else ""
        body = _render_typed(chat, column) if chat.messages else _render_played(column)
        header = f"<header><b>{escape(column.policy)}</b>{kept}</header>"
        with cell:
            st.html(f'<div class="rb-exchange rb-column">{header}{body}</div>')
            if column.problem:
                notice("bad", "No reply", column.problem)
            elif column.status is None and column.episode and not chat.messages:
                _show_outcome(column.episode)
            if column.episode and column.episode.turns and not chat.is_busy:
                text = "\n".join(
                    f"[{each['role']}] {each['content']}" for each in column.episode.turns[-1].prompt
                )
                st.expander("Its last prompt", type="compact").code(text, language=None, wrap_lines=True)


def _render_typed(chat: Chat, column: Column) -> str:
    """Return a policy's side of a typed chat as HTML. It has no turn for a message that it failed on."""
    parts = []
    for heard, turn in zip(column.heard, column.episode.turns if column.episode else [], strict=True):
        parts += [
            conversation.render_message("You", heard),
            conversation.render_message(column.policy, turn.reply.text, True),
        ]
        if turn.reply.finish_reason == "length":
            parts.append('<div class="rb-muted">Cut off at the token limit.</div>')
        if turn.invalid_reason:
            parts.append(f'<div class="rb-muted">Invalid action: {escape(turn.invalid_reason)}</div>')
    if column.status is not None or column.problem:
        parts.append(conversation.render_message("You", chat.messages[-1]))
    return "".join(parts) + _render_progress(column)


def _render_played(column: Column) -> str:
    if (episode := column.episode) is None or episode.first_observation is None:
        return _render_progress(column)
    turns = "".join(conversation.render_turns(episode, column.policy))
    return conversation.render_reset(episode) + turns + _render_progress(column)


def _render_progress(column: Column) -> str:
    if column.status is None:
        return ""
    return conversation.render_message(f"{column.policy} · {column.status}", f"{column.text}\u258c", True)


def _show_outcome(episode: Episode) -> None:
    if episode.error is not None:
        notice("warning", "Unscored", episode.error)
    elif episode.success is None:
        notice("neutral", f"Reward {formatting.number(episode.reward)}")
    else:
        verdict = "Solved" if episode.success else "Not solved"
        notice("good" if episode.success else "bad", f"{verdict}, reward {formatting.number(episode.reward)}")
