"""One episode, turn by turn, from the store. No environment is needed."""

import json
from html import escape

import streamlit as st

from rollboard.backend import wording
from rollboard.backend.episodes import JsonObject, Turn
from rollboard.backend.errors import NotFound
from rollboard.backend.records import StoredEpisode, is_episode_number
from rollboard.pages.connection import client
from rollboard.pages.navigation import go_to, link
from rollboard.pages.widgets import Tone, facts_table, marked_result, notice, title

_TONES: dict[str, Tone] = {
    "success": "good",
    "failure": "bad",
    "invalid action": "warning",
    "unscored": "neutral",
}
_FINISHES = {
    "end_token": "ended by the model",
    "complete_action": "a complete action",
    "length": "cut off at the token limit",
}
_STOPS = {
    "done": "The environment ended the episode.",
    "turn_limit": "The episode reached the task's turn limit.",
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
    conversation, scores = st.columns([5, 2], gap="large")
    with conversation:
        if episode.first_observation is not None:
            _bubble("Environment · reset", _lines(episode.first_observation))
        shown = len(episode.turns)
        if shown > 1:
            shown = st.slider("Show up to turn", 1, shown, shown)
        for number, turn in enumerate(episode.turns[:shown], start=1):
            _turn(number, turn, stored.policy)
    with scores:
        _scores(stored)


def _header(stored: StoredEpisode) -> None:
    where = "held-out case" if stored.split == "held_out" else f"{stored.split} case at step {stored.step}"
    with st.container(horizontal=True, vertical_alignment="center"):
        title(
            f"{stored.policy} on {stored.scenario}",
            [f"Episode {stored.id}", where, f"seed {stored.seed}", client().run(stored.run_id).name],
        )
        link("run", "Run", "monitoring", id=stored.run_id)
        if stored.split == "held_out":
            link("compare", "Comparison", "compare_arrows", run=stored.run_id)


def _lines(observation: JsonObject) -> str:
    return "\n".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in observation.items()
    )


def _bubble(speaker: str, text: str, is_policy: bool = False) -> None:
    side = "rb-policy" if is_policy else ""
    st.html(
        f'<div class="rb-bubble {side}"><div class="rb-muted">{escape(speaker)}</div>'
        f"<pre>{escape(text)}</pre></div>"
    )


def _turn(number: int, turn: Turn, policy: str) -> None:
    _bubble(
        f"Turn {number} · {policy} · {_FINISHES[turn.reply.finish_reason]}", turn.reply.text, is_policy=True
    )
    if turn.invalid_reason:
        _bubble("Invalid action", turn.invalid_reason)
    if turn.observation is not None:
        reward = "no reward" if turn.reward is None else f"reward {turn.reward:g}"
        _bubble(
            f"Environment · {reward} · {1000 * (turn.latency_seconds or 0):.0f} ms", _lines(turn.observation)
        )
    with st.expander(f"Turn {number}: the exact prompt and the action sent", width=690):
        st.code(
            "\n".join(f"[{each['role']}] {each['content']}" for each in turn.prompt),
            language=None,
            wrap_lines=True,
        )
        if turn.action is not None:
            st.code(json.dumps(turn.action, ensure_ascii=False), language="json", wrap_lines=True)


def _scores(stored: StoredEpisode) -> None:
    if stored.reward is not None:
        st.metric("Reward", wording.number(stored.reward))
        parts = {f"{name} reward": wording.number(value) for name, value in stored.rewards.items()}
        facts_table(
            parts
            if stored.advantage is None
            else {**parts, "advantage": wording.number(stored.advantage, "+")}
        )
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
