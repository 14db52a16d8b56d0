"""An episode's turns as a conversation."""

import json
from collections.abc import Iterator
from contextlib import suppress
from html import escape

import streamlit as st

from rollboard.backend.core.diffs import news
from rollboard.backend.core.episodes import Episode, JsonObject, Turn
from rollboard.backend.schemas import formatting
from rollboard.pages.components.maze_picture import maze_picture

_WIDE = 10  # Fields. Of a wider observation only what changed is shown.
_FINISHES = {
    "end_token": "ended by the model",
    "complete_action": "a complete action",
    "length": "cut off at the token limit",
}


def show(episode: Episode, policy: str, first_turn: int = 1, last_turn: int | None = None) -> None:
    if episode.first_observation is not None and first_turn == 1:
        st.html(opening(episode))
    for number, (turn, html) in enumerate(
        zip(episode.turns[:last_turn], exchanges(episode, policy), strict=False), start=1
    ):
        if number >= first_turn:
            st.html(html)
            _details(number, turn)


def opening(episode: Episode) -> str:
    first = episode.first_observation or {}
    filled = {name: value for name, value in first.items() if value or len(first) <= _WIDE}
    return _bubble("Environment · reset", maze_picture(first) or _observation(filled, len(first) > _WIDE))


def exchanges(episode: Episode, policy: str) -> Iterator[str]:
    """Each turn's reply and what came of it, as HTML."""
    before, total = episode.first_observation or {}, 0.0
    for number, turn in enumerate(episode.turns, start=1):
        total += turn.reward or 0
        parts = [_reply(number, turn, turn.player or policy)]
        if turn.invalid_reason:
            parts.append(_bubble("Invalid action", _text(turn.invalid_reason), "rb-refusal"))
        if turn.observation or turn.reward is not None:
            facts = ["Environment", "no reward" if turn.reward is None else f"reward {turn.reward:g}"]
            if number > 1 and turn.reward is not None:
                facts.append(f"{total:g} so far")
            facts.append(formatting.milliseconds(turn.latency_seconds or 0))
            parts.append(_bubble(" · ".join(facts), _answer(before, turn.observation or {})))
        before = turn.observation or before
        yield f'<div class="rb-exchange">{"".join(parts)}</div>'


def bubble(speaker: str, text: str, is_policy: bool = False) -> None:
    st.html(_bubble(speaker, _text(text), "rb-policy" if is_policy else ""))


def fields(values: JsonObject) -> str:
    lines = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    )
    return "\n".join(lines) or "{}"


def plain_first(values: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Words and numbers, and then the records, which in a wide observation mostly repeat them."""
    records: JsonObject = {
        name: value
        for name, value in values.items()
        if isinstance(value, dict)
        or (isinstance(value, list) and any(isinstance(each, dict) for each in value))
    }
    return {name: value for name, value in values.items() if name not in records}, records


def _observation(values: JsonObject, is_wide: bool) -> str:
    plain, records = plain_first(values)
    if not (is_wide and plain and records):
        return _named_lines(values)
    names = ", ".join(name.removesuffix(", added") for name in records)
    summary = f'<summary class="rb-muted">{escape(names)}</summary>'
    return f"{_named_lines(plain)}<details>{summary}{_named_lines(records)}</details>"


def _named_lines(values: JsonObject) -> str:
    lines = (
        f'<span class="rb-key">{escape(name)}:</span>{escape(fields({"": value})[1:])}'
        for name, value in values.items()
    )
    return f"<pre>{chr(10).join(lines) or '{}'}</pre>"


def _text(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}">{escape(text)}</pre>'


def _bubble(speaker: str, html: str, kind: str = "") -> str:
    return f'<div class="rb-bubble {kind}"><div class="rb-muted">{escape(speaker)}</div>{html}</div>'


def _reply(number: int, turn: Turn, player: str) -> str:
    is_models = turn.prompt and turn.reply.finish_reason != "complete_action"
    facts = [f"Turn {number}", player, *([_FINISHES[turn.reply.finish_reason]] if is_models else [])]
    if turn.discounted_reward is not None:
        facts.append(f"discounted reward {turn.discounted_reward:.3g}, advantage {turn.advantage:+.2f}")
    call = _tool_call(turn.action or {})
    chip = f'<div class="rb-call"><span>Tool call</span> {escape(call)}</div>' if call else ""
    return _bubble(" · ".join(filter(None, facts)), _text(turn.reply.text) + chip, "rb-policy")


def _tool_call(action: JsonObject) -> str | None:
    """OpenEnv's and MCP's form, or a `tool` beside its arguments, perhaps as JSON inside `message`."""
    if isinstance(message := action.get("message"), str):
        with suppress(ValueError, RecursionError):
            action = inner if isinstance(inner := json.loads(message), dict) else action
    if not isinstance(name := action.get("tool_name") or action.get("tool"), str):
        return None
    rest = {
        key: value for key, value in action.items() if key not in ("tool", "tool_name", "action_type", "type")
    }
    arguments = rest.get("tool_arguments", rest.get("arguments", rest))
    named = arguments.items() if isinstance(arguments, dict) else ()
    return f"{name}({', '.join(f'{key}={json.dumps(value, ensure_ascii=False)}' for key, value in named)})"


def _answer(before: JsonObject, now: JsonObject) -> str:
    if picture := maze_picture(now):
        return picture + _text(fields({"status": now["status"]}))
    changed = news(before, now) if now else {}
    same = {name: value for name, value in now.items() if name in before and before[name] == value}
    rest = _text(fields(same), "rb-unchanged") if same and len(now) <= _WIDE else ""
    return (
        _observation(changed, len(now) > _WIDE) if changed else _text("Nothing changed.", "rb-unchanged")
    ) + rest


def _details(number: int, turn: Turn) -> None:
    if not turn.prompt:  # A step by hand, or a script's.
        return
    with st.expander(
        f"Turn {number}: the exact prompt, the action sent and the whole answer", type="compact"
    ):
        prompt = "\n".join(f"[{each['role']}] {each['content']}" for each in turn.prompt)
        st.code(prompt, language=None, wrap_lines=True)
        if turn.action is not None:
            st.code(json.dumps(turn.action, ensure_ascii=False), language="json", wrap_lines=True)
        if turn.observation:
            st.code(fields(turn.observation), language=None, wrap_lines=True)
