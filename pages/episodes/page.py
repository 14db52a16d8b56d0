"""One episode, turn by turn, from the store. No environment is needed."""

import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.runs import Run, StoredEpisode
from rollboard.pages.components import charts, conversation
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.widgets import facts_table, linked_episode, notice, result_tone, title
from rollboard.pages.data.connection import after_seconds, shared
from rollboard.pages.episodes import forking

_SECONDS_A_TURN = 1.5
_STOPS = {
    None: "It is still open, and is graded as it stands.",
    "done": "The environment ended the episode.",
    "turn_limit": "The episode reached the task's turn limit.",
    "token_limit": "The episode reached a token limit.",
    "one_move": "One move from a stored state. The turns before it are the script's.",
    "invalid_action": "An invalid action ended the episode.",
}


def show() -> None:
    stored = linked_episode("id")
    episode, run = stored.episode, shared(Client.run, stored.run_id)
    _header(stored, run)
    notice(
        result_tone(stored),
        formatting.marked_result(stored),
        episode.error or (_STOPS.get(episode.stop_reason, "") if run.own_spec else ""),
    )
    turns, side = st.columns([5, 2], gap="large")
    with turns:
        if run.own_spec is None:  # It has no environment, so the prompt is all that the policy saw.
            for message in (each for turn in episode.turns[:1] for each in turn.prompt):
                conversation.bubble(message["role"].capitalize(), message["content"])
            if not episode.turns:
                st.caption("The table holds this episode's result, and not its turns.")
        shown = _player(stored)
        # While stepping, a window that follows the newest turn.
        is_stepping = shown < len(episode.turns) or st.session_state.get(f"stepped-{stored.id}")
        with st.container(height=620 if is_stepping else "content", border=False, autoscroll=True):
            conversation.show(episode, stored.policy, last_turn=shown)
    with side:
        _scores(stored, shown)
        _same_case(stored)
        if run.own_spec is not None:
            with st.container(border=True):
                forking.show(stored, run, shown if is_stepping else 1)
            forking.rerun_button(stored)


def _header(stored: StoredEpisode, run: Run) -> None:
    places = {"held_out": "held-out case", "inspector": "saved from the endpoint page", "fork": "a fork"}
    where = places.get(stored.split, f"{stored.split} case at step {stored.step}")
    heading = (
        f"Played by {stored.policy}"
        if stored.split == "inspector"
        else f"{stored.policy} on {stored.scenario}"
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        title(heading, [f"Episode {stored.id}", where, f"seed {stored.seed}", run.name])
        link("run", "Run", "monitoring", id=run.id)
        if stored.split == "held_out":
            link("compare", "Comparison", "compare_arrows", run=run.id)
        if stored.split in ("train", "validation"):
            wanted = GroupFilter(split=stored.split, step=stored.step, scenario=[stored.scenario])
            link("groups", "Its group", "view_column", run=run.id, **wanted.as_query())
        if stored.forked_from is not None:
            link(
                "beside",
                "Beside its parent",
                "call_split",
                a=str(stored.forked_from.parent),
                b=str(stored.id),
            )


def _player(stored: StoredEpisode) -> int:
    """Returns the last turn to show. 0 is the reset."""
    last, state = len(stored.episode.turns), st.session_state
    if last < 2:
        return last
    turn, playing, tick = (f"{name}-{stored.id}" for name in ("turn", "playing", "tick"))
    state[turn] = min(last, state.get(turn, last) + bool(state.pop(tick, False)))
    state[playing] = bool(state.get(playing)) and state[turn] < last

    def go(to: int | None, plays: bool = False) -> None:
        state[turn] = state[turn] if to is None else to
        state[playing], state[f"stepped-{stored.id}"] = plays, True

    now = state[turn]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Back", icon=":material/chevron_left:", on_click=go, args=(now - 1,), disabled=now == 0)
        label, icon = ("Pause", "pause") if state[playing] else ("Play", "play_arrow")
        start = (0 if now == last else now, not state[playing])
        st.button(
            label, icon=f":material/{icon}:", type="primary", on_click=go, args=start, key="play", width=100
        )
        st.button("Next", icon=":material/chevron_right:", on_click=go, args=(now + 1,), disabled=now == last)
        st.slider("Turn", 0, last, key=turn, on_change=go, args=(None,), label_visibility="collapsed")
    if state[playing]:
        after_seconds(_SECONDS_A_TURN, lambda: state.update({tick: True}))
    return int(now)


def _scores(stored: StoredEpisode, shown: int) -> None:
    if stored.reward is not None:
        st.metric("Reward", formatting.number(stored.reward))
        parts = {f"{name} reward": formatting.number(value) for name, value in stored.rewards.items()}
        parts |= {} if stored.advantage is None else {"advantage": formatting.number(stored.advantage, "+")}
        counts = (
            {}
            if stored.columns == {"turns": 1}
            else {name: f"{each:g}" for name, each in stored.columns.items()}
        )
        facts_table(parts | counts)
    rewards = [turn.reward for turn in stored.episode.turns]
    if len(rewards) > 1 and any(rewards):
        st.caption("The environment's reward, by turn")
        colours = [
            charts.tint(charts.PALETTE[2 if (reward or 0) >= 0 else 5], 1 if place < shown else 0.25)
            for place, reward in enumerate(rewards)
        ]
        bars = go.Bar(x=list(range(1, len(rewards) + 1)), y=rewards, marker={"color": colours})
        xaxis = {"dtick": 1 if len(rewards) <= 12 else None}
        charts.draw(charts.figure_of([bars], 130, False, xaxis=xaxis), "turn-rewards")
    if reference := stored.episode.scenario.reference:
        with st.expander("What the graders were given"):
            st.code(conversation.fields(reference), language=None, wrap_lines=True)


def _same_case(stored: StoredEpisode) -> None:
    others = {fork.episode: f"fork at turn {fork.turn}: {fork.policy}" for fork in stored.forks}
    for each in shared(Client.episodes, stored.run_id) if stored.split == "held_out" else ():
        if each.scenario_key == stored.scenario_key and each.id != stored.id:
            others[each.id] = f"{each.policy}: {formatting.marked_result(each)}"
    if others:
        chosen = st.selectbox(
            "Show it beside",
            list(others),
            None,
            others.__getitem__,
            key=f"beside-{stored.id}",
            placeholder="Another play of this case",
        )
        if chosen is not None:
            go_to("beside", a=str(stored.id), b=str(chosen))
