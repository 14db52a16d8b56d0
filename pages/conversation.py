"""An episode's turns as a conversation."""

import json
from html import escape

import streamlit as st

from rollboard.backend import wording
from rollboard.backend.episodes import Episode, JsonObject, Turn

_WIDE = 10  # Fields.
_FINISHES = {
    "end_token": "ended by the model",
    "complete_action": "a complete action",
    "length": "cut off at the token limit",
}


def show(episode: Episode, policy: str, first_turn: int = 1, last_turn: int | None = None) -> None:
    before = episode.first_observation or {}
    if episode.first_observation is not None and first_turn == 1:
        bubble("Environment · reset", _news({}, before))
    for number, turn in enumerate(episode.turns[:last_turn], start=1):
        if number >= first_turn:
            _turn(number, turn, turn.player or policy, before)
        before = turn.observation or before


def bubble(speaker: str, text: str, is_policy: bool = False) -> None:
    side = "rb-policy" if is_policy else ""
    st.html(
        f'<div class="rb-bubble {side}"><div class="rb-muted">{escape(speaker)}</div>'
        f"<pre>{escape(text)}</pre></div>"
    )


def fields(values: JsonObject) -> str:
    lines = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    )
    return "\n".join(lines) or "{}"


def _news(before: JsonObject, now: JsonObject) -> str:
    """Of a wide observation, only what changed; of a list that grew, only its new items."""
    if len(now) <= _WIDE:
        return fields(now)
    changed: JsonObject = {}
    for name, value in now.items():
        old = before.get(name)
        if isinstance(old, list) and isinstance(value, list) and old and value != old == value[: len(old)]:
            changed[f"{name}, added"] = value[len(old) :]
        elif value != old and (value or old):
            changed[name] = value
    return fields(changed) if changed else "Nothing changed."


def _turn(number: int, turn: Turn, policy: str, before: JsonObject) -> None:
    facts = [f"Turn {number}", policy, *([_FINISHES[turn.reply.finish_reason]] if turn.prompt else [])]
    if turn.discounted_reward is not None:
        facts.append(f"discounted reward {turn.discounted_reward:.3g}, advantage {turn.advantage:+.2f}")
    bubble(" · ".join(facts), turn.reply.text, is_policy=True)
    if turn.invalid_reason:
        bubble("Invalid action", turn.invalid_reason)
    if turn.observation or turn.reward is not None:
        reward = "no reward" if turn.reward is None else f"reward {turn.reward:g}"
        latency = wording.milliseconds(turn.latency_seconds or 0)
        bubble(f"Environment · {reward} · {latency}", _news(before, turn.observation or {}))
    if not turn.prompt:  # A step by hand, or a script's.
        return
    with st.expander(f"Turn {number}: the exact prompt and the action sent", width=690):
        st.code(
            "\n".join(f"[{each['role']}] {each['content']}" for each in turn.prompt),
            language=None,
            wrap_lines=True,
        )
        if turn.action is not None:
            st.code(json.dumps(turn.action, ensure_ascii=False), language="json", wrap_lines=True)
        if turn.observation and len(turn.observation) > _WIDE:
            st.code(fields(turn.observation), language=None, wrap_lines=True)
