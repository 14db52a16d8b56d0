"""One episode, turn by turn, from the store. No environment is needed."""

import streamlit as st

from rollboard.backend import wording
from rollboard.backend.errors import NotFound
from rollboard.backend.records import StoredEpisode, is_episode_number
from rollboard.pages import conversation
from rollboard.pages.connection import client
from rollboard.pages.navigation import go_to, link
from rollboard.pages.widgets import Tone, facts_table, marked_result, notice, title

_TONES: dict[str, Tone] = {
    "success": "good",
    "failure": "bad",
    "invalid action": "warning",
    "unscored": "neutral",
    "scored": "neutral",
}
_STOPS = {
    "done": "The environment ended the episode.",
    "turn_limit": "The episode reached the task's turn limit.",
    "token_limit": "The episode reached a token limit.",
    "one_move": "One move from a stored state. The turns before it are the script's.",
    "invalid_action": "An invalid action ended the episode.",
}


def show() -> None:
    episode_id = st.query_params.get("id", "")
    if not is_episode_number(episode_id):
        raise NotFound("This link names no episode.")
    stored = client().episode(int(episode_id))
    episode = stored.episode
    _header(stored)
    notice(
        _TONES[wording.result(stored)],
        marked_result(stored),
        episode.error or _STOPS.get(episode.stop_reason or "", ""),
    )
    turns, scores = st.columns([5, 2], gap="large")
    with turns:
        shown = len(episode.turns)
        if shown > 1:
            shown = st.slider("Show up to turn", 1, shown, shown)
        conversation.show(episode, stored.policy, last_turn=shown)
    with scores:
        _scores(stored)


def _header(stored: StoredEpisode) -> None:
    places = {"held_out": "held-out case", "inspector": "saved from the endpoint page"}
    where = places.get(stored.split, f"{stored.split} case at step {stored.step}")
    with st.container(horizontal=True, vertical_alignment="center"):
        title(
            f"Played by {stored.policy}"
            if stored.split == "inspector"
            else f"{stored.policy} on {stored.scenario}",
            [f"Episode {stored.id}", where, f"seed {stored.seed}", client().run(stored.run_id).name],
        )
        link("run", "Run", "monitoring", id=stored.run_id)
        if stored.split == "held_out":
            link("compare", "Comparison", "compare_arrows", run=stored.run_id)


def _scores(stored: StoredEpisode) -> None:
    if stored.reward is not None:
        st.metric("Reward", wording.number(stored.reward))
        parts = {f"{name} reward": wording.number(value) for name, value in stored.rewards.items()}
        facts_table(
            parts
            if stored.advantage is None
            else {**parts, "advantage": wording.number(stored.advantage, "+")}
        )
    if stored.columns not in ({}, {"turns": 1}):
        facts_table({name: f"{value:g}" for name, value in stored.columns.items()})
    if reference := stored.episode.scenario.reference:
        with st.expander("What the graders were given"):
            st.code(conversation.fields(reference), language=None, wrap_lines=True)
    if stored.split == "held_out":
        same_case = {
            each.id: each
            for each in client().episodes(stored.run_id)
            if each.scenario_key == stored.scenario_key
        }
        chosen = st.selectbox(
            "The same case, played by",
            list(same_case),
            index=list(same_case).index(stored.id),
            format_func=lambda each: f"{same_case[each].policy}: {marked_result(same_case[each])}",
            key=f"same-case-{stored.id}",
        )
        if chosen != stored.id:
            go_to("episode", id=str(chosen))
