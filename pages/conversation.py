"""An episode's turns as a conversation."""

import json
from html import escape

import streamlit as st

from rollboard.backend import wording
from rollboard.backend.episodes import Episode, JsonObject, Turn

_FINISHES = {
    "end_token": "ended by the model",
    "complete_action": "a complete action",
    "length": "cut off at the token limit",
}


def show(episode: Episode, policy: str, first_turn: int = 1, last_turn: int | None = None) -> None:
    if episode.first_observation is not None and first_turn == 1:
        bubble("Environment · reset", _lines(episode.first_observation))
    for number, turn in enumerate(episode.turns[first_turn - 1 : last_turn], start=first_turn):
        _turn(number, turn, turn.player or policy)


def bubble(speaker: str, text: str, is_policy: bool = False) -> None:
    side = "rb-policy" if is_policy else ""
    st.html(
        f'<div class="rb-bubble {side}"><div class="rb-muted">{escape(speaker)}</div>'
        f"<pre>{escape(text)}</pre></div>"
    )


def _lines(observation: JsonObject) -> str:
    lines = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in observation.items()
    )
    return "\n".join(lines) or "{}"


def _turn(number: int, turn: Turn, policy: str) -> None:
    ending = f" · {_FINISHES[turn.reply.finish_reason]}" if turn.prompt else ""
    bubble(f"Turn {number} · {policy}{ending}", turn.reply.text, is_policy=True)
    if turn.invalid_reason:
        bubble("Invalid action", turn.invalid_reason)
    if turn.observation is not None:
        reward = "no reward" if turn.reward is None else f"reward {turn.reward:g}"
        bubble(
            f"Environment · {reward} · {wording.milliseconds(turn.latency_seconds or 0)}",
            _lines(turn.observation),
        )
    if not turn.prompt:  # A step by hand.
        return
    with st.expander(f"Turn {number}: the exact prompt and the action sent", width=690):
        st.code(
            "\n".join(f"[{each['role']}] {each['content']}" for each in turn.prompt),
            language=None,
            wrap_lines=True,
        )
        if turn.action is not None:
            st.code(json.dumps(turn.action, ensure_ascii=False), language="json", wrap_lines=True)
