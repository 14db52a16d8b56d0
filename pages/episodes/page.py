"""The page of one stored episode, turn by turn. Reading it needs no environment."""

from collections import Counter

import plotly.graph_objects as go
import streamlit as st

from rollboard.backend.client.public import Client
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.runs import Run, StoredEpisode
from rollboard.pages.components import charts, conversation
from rollboard.pages.components.navigation import go_to, link
from rollboard.pages.components.widgets import facts_table, load_linked_episode, notice, result_tone, title
from rollboard.pages.data.connection import fetch_cached, redraw_after
from rollboard.pages.episodes import forking

_SECONDS_PER_TURN = 1.5
_STOP_REASONS = {
    None: "It is still open, and is graded as it stands.",
    "done": "The environment ended the episode.",
    "turn_limit": "The episode reached the task's turn limit.",
    "token_limit": "The episode reached a token limit.",
    "one_move": "One move from a stored state. The turns before it are the script's.",
    "invalid_action": "An invalid action ended the episode.",
}


def show() -> None:
    stored = load_linked_episode("id")
    episode, run = stored.episode, fetch_cached(Client.run, stored.run_id)
    _show_header(stored, run)
    notice(
        result_tone(stored),
        formatting.result_with_icon(stored),
        episode.error or (_STOP_REASONS.get(episode.stop_reason, "") if run.own_spec else ""),
    )
    turns, side = st.columns([5, 2], gap="large")
    with turns:
        if run.own_spec is None:  # It has no environment, so the prompt is all that the policy saw.
            for message in (each for turn in episode.turns[:1] for each in turn.prompt):
                conversation.show_message(message["role"].capitalize(), message["content"])
            if not episode.turns:
                st.caption("The table holds this episode's result, and not its turns.")
        last_turn = _select_turn(stored)
        # While stepping, use a box of fixed height that scrolls to the newest turn.
        is_stepping = last_turn < len(episode.turns) or st.session_state.get(f"stepped-{stored.id}")
        with st.container(height=620 if is_stepping else "content", border=False, autoscroll=True):
            conversation.show(episode, stored.policy, last_turn=last_turn)
    with side:
        _show_scores(stored, last_turn)
        _offer_side_by_side(stored)
        if run.own_spec is not None:
            with st.container(border=True):
                forking.show(stored, run, last_turn if is_stepping else 1)
            forking.rerun_button(stored)


def _show_header(stored: StoredEpisode, run: Run) -> None:
    places = {"held_out": "held-out case", "inspector": "a saved session", "fork": "a fork"}
    where = places.get(stored.split, f"{stored.split} case at step {stored.step}")
    heading = (
        f"Played by {stored.policy}"
        if stored.split == "inspector"
        else f"{stored.policy} on {stored.scenario}"
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        title(heading, [f"Episode {stored.id}", where, f"seed {stored.seed}", run.name])
        link("run", "Run", "monitoring", id=run.id)
        if run.own_spec is not None and any(turn.prompt for turn in stored.episode.turns):
            link("tokens", "Tokens", "format_color_fill", episode=str(stored.id))
        if stored.split == "held_out":
            link("compare", "Comparison", "compare_arrows", run=run.id)
        if stored.split in ("train", "validation"):
            wanted = GroupFilter(split=stored.split, step=stored.step, scenario=[stored.scenario])
            link("groups", "Its group", "view_column", run=run.id, **wanted.as_query())
        if stored.forked_from is not None:
            parent = stored.forked_from.parent
            link("beside", "Beside its parent", "call_split", a=str(parent), b=str(stored.id))
        if stored.split in ("fork", "inspector"):
            forking.delete_button(stored)


def _select_turn(stored: StoredEpisode) -> int:
    """Draw the playback controls, and return the last turn to show. 0 is the reset."""
    last, state = len(stored.episode.turns), st.session_state
    if last < 2:
        return last
    turn, playing, tick = (f"{name}-{stored.id}" for name in ("turn", "playing", "tick"))
    state[turn] = min(last, state.get(turn, last) + bool(state.pop(tick, False)))
    state[playing] = bool(state.get(playing)) and state[turn] < last

    def seek(to: int | None, plays: bool = False) -> None:
        state[turn] = state[turn] if to is None else to
        state[playing], state[f"stepped-{stored.id}"] = plays, True

    now = state[turn]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Back", icon=":material/chevron_left:", on_click=seek, args=(now - 1,), disabled=now == 0)
        label, icon = ("Pause", "pause") if state[playing] else ("Play", "play_arrow")
        start = (0 if now == last else now, not state[playing])
        st.button(
            label, icon=f":material/{icon}:", type="primary", on_click=seek, args=start, key="play", width=100
        )
        st.button(
            "Next", icon=":material/chevron_right:", on_click=seek, args=[now + 1], disabled=now == last
        )
        st.slider("Turn", 0, last, key=turn, on_change=seek, args=(None,), label_visibility="collapsed")
    if state[playing]:
        redraw_after(_SECONDS_PER_TURN, lambda: state.update({tick: True}))
    return int(now)


def _show_scores(stored: StoredEpisode, last_turn: int) -> None:
    if stored.reward is not None:
        st.metric("Reward", formatting.number(stored.reward))
        parts = {f"{name} reward": formatting.number(value) for name, value in stored.rewards.items()}
        parts |= {} if stored.advantage is None else {"advantage": formatting.number(stored.advantage, "+")}
        if stored.columns != {"turns": 1}:
            parts |= {name: f"{each:g}" for name, each in stored.columns.items()}
        facts_table(parts)
    rewards = [turn.reward for turn in stored.episode.turns]
    if len(rewards) > 1 and any(rewards):
        st.caption("The environment's reward, by turn")
        colours = [
            charts.tint(charts.PALETTE[2 if (reward or 0) >= 0 else 5], 1 if place < last_turn else 0.25)
            for place, reward in enumerate(rewards)
        ]
        bars = go.Bar(x=list(range(1, len(rewards) + 1)), y=rewards, marker={"color": colours})
        xaxis = {"dtick": 1 if len(rewards) <= 12 else None}
        charts.draw(charts.build_figure([bars], 130, False, xaxis=xaxis), "turn-rewards")
    if reference := stored.episode.scenario.reference:
        with st.expander("What the graders were given"):
            st.code(conversation.format_fields(reference), language=None, wrap_lines=True)


def _offer_side_by_side(stored: StoredEpisode) -> None:
    """Offer this episode's forks, and other policies' episodes of its held-out case, to view beside it."""
    others = {fork.episode: f"fork at turn {fork.turn}: {fork.policy}" for fork in stored.forks}
    for each in fetch_cached(Client.episodes, stored.run_id) if stored.split == "held_out" else ():
        if each.scenario_key == stored.scenario_key and each.id != stored.id:
            others[each.id] = f"{each.policy}: {formatting.result_with_icon(each)}"
    uses = Counter(others.values())  # A policy's samples of one case would read alike.
    others = {key: text if uses[text] == 1 else f"{text} (episode {key})" for key, text in others.items()}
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
