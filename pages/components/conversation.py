"""An episode drawn as a conversation between the policy and the environment."""

import json
from collections.abc import Iterator
from contextlib import suppress
from html import escape

import streamlit as st

from rollboard.backend.core.diffs import observation_changes
from rollboard.backend.core.episodes import Episode, JsonObject, Turn
from rollboard.backend.schemas import formatting
from rollboard.pages.components.maze_picture import render_maze

_MANY_FIELDS = 10  # An observation with more fields than this shows only what changed.
_FINISH_REASONS = {
    "end_token": "ended by the model",
    "complete_action": "a complete action",
    "length": "cut off at the token limit",
}


def show(episode: Episode, policy: str, first_turn: int = 1, last_turn: int | None = None) -> None:
    """Draw the turns from `first_turn` to `last_turn`, counted from 1. The reset comes before turn 1.

    `policy` labels the replies of turns that name no player of their own.
    """
    if episode.first_observation is not None and first_turn == 1:
        st.html(render_reset(episode))
    turns = zip(episode.turns[:last_turn], render_turns(episode, policy), strict=False)
    for number, (turn, html) in enumerate(turns, start=1):
        if number >= first_turn:
            st.html(html)
            _show_details(number, turn)
    if last_turn is None or last_turn >= len(episode.turns):
        for name, text in episode.notes.items():
            show_message(f"Grader · {name}", text)


def render_reset(episode: Episode) -> str:
    """Return the episode's first observation as HTML."""
    first = episode.first_observation or {}
    filled = {name: value for name, value in first.items() if value or len(first) <= _MANY_FIELDS}
    return _render_bubble(
        "Environment · reset", render_maze(first) or _render_observation(filled, len(first) > _MANY_FIELDS)
    )


def render_turns(episode: Episode, policy: str) -> Iterator[str]:
    """Yield each turn as HTML: the policy's reply and the environment's response."""
    before, total = episode.first_observation or {}, 0.0
    for number, turn in enumerate(episode.turns, start=1):
        total += turn.reward or 0
        parts = [_render_reply(number, turn, turn.player or policy)]
        if turn.invalid_reason:
            parts.append(_render_bubble("Invalid action", _render_text(turn.invalid_reason), "rb-refusal"))
        if turn.observation or turn.reward is not None:
            facts = ["Environment", "no reward" if turn.reward is None else f"reward {turn.reward:g}"]
            if number > 1 and turn.reward is not None:
                facts.append(f"{total:g} so far")
            facts.append(formatting.milliseconds(turn.latency_seconds or 0))
            parts.append(_render_bubble(" · ".join(facts), _render_changes(before, turn.observation or {})))
        before = turn.observation or before
        yield f'<div class="rb-exchange">{"".join(parts)}</div>'


def show_message(speaker: str, text: str, is_policy: bool = False) -> None:
    """Draw one chat message as plain text."""
    st.html(render_message(speaker, text, is_policy))


def render_message(speaker: str, text: str, is_policy: bool = False) -> str:
    return _render_bubble(speaker, _render_text(text), "rb-policy" if is_policy else "")


def format_fields(values: JsonObject) -> str:
    """Return `values` as plain text, with one `key: value` on each line."""
    lines = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    )
    return "\n".join(lines) or "{}"


def split_nested(values: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Split `values` into plain fields and nested ones (objects, or lists that hold objects).

    In a large observation the nested fields mostly repeat the plain ones, so they are shown last.
    """
    records: JsonObject = {
        name: value
        for name, value in values.items()
        if isinstance(value, dict)
        or (isinstance(value, list) and any(isinstance(each, dict) for each in value))
    }
    return {name: value for name, value in values.items() if name not in records}, records


def _render_observation(values: JsonObject, is_wide: bool) -> str:
    plain, records = split_nested(values)
    if not (is_wide and plain and records):
        return _render_fields(values)
    names = ", ".join(name.removesuffix(", added") for name in records)
    summary = f'<summary class="rb-muted">{escape(names)}</summary>'
    return f"{_render_fields(plain)}<details>{summary}{_render_fields(records)}</details>"


def _render_fields(values: JsonObject) -> str:
    lines = (
        f'<span class="rb-key">{escape(name)}:</span>{escape(format_fields({"": value})[1:])}'
        for name, value in values.items()
    )
    return f"<pre>{chr(10).join(lines) or '{}'}</pre>"


def _render_text(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}">{escape(text)}</pre>'


def _render_bubble(speaker: str, html: str, kind: str = "") -> str:
    return f'<div class="rb-bubble {kind}"><div class="rb-muted">{escape(speaker)}</div>{html}</div>'


def _render_reply(number: int, turn: Turn, player: str) -> str:
    shows_finish = turn.prompt and turn.reply.finish_reason != "complete_action"
    facts = [f"Turn {number}", player, *([_FINISH_REASONS[turn.reply.finish_reason]] if shows_finish else [])]
    if turn.discounted_reward is not None:
        facts.append(f"discounted reward {turn.discounted_reward:.3g}, advantage {turn.advantage:+.2f}")
    call = _format_tool_call(turn.action or {})
    chip = f'<div class="rb-call"><span>Tool call</span> {escape(call)}</div>' if call else ""
    return _render_bubble(" · ".join(filter(None, facts)), _render_text(turn.reply.text) + chip, "rb-policy")


def _format_tool_call(action: JsonObject) -> str | None:
    """Return the action as `name(argument=value)`, or None if it is not a tool call.

    Reads OpenEnv's and MCP's form, or a `tool` beside its arguments, either of them perhaps as JSON inside
    `message`.
    """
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


def _render_changes(before: JsonObject, now: JsonObject) -> str:
    """Return the observation `now` as HTML, leading with what changed since `before`."""
    if picture := render_maze(now):
        return picture + _render_text(format_fields({"status": now["status"]}))
    changed = observation_changes(before, now) if now else {}
    same = {name: value for name, value in now.items() if name in before and before[name] == value}
    rest = _render_text(format_fields(same), "rb-unchanged") if same and len(now) <= _MANY_FIELDS else ""
    return (
        _render_observation(changed, len(now) > _MANY_FIELDS)
        if changed
        else _render_text("Nothing changed.", "rb-unchanged")
    ) + rest


def _show_details(number: int, turn: Turn) -> None:
    if not turn.prompt:  # A step by hand, or a script's.
        return
    label = f"Turn {number}: the exact prompt, the action sent and the whole answer"
    # Filled only while it is open: all of a long episode's prompts are too much to send to a browser.
    details = st.expander(label, type="compact", key=f"turn-details-{number}", on_change="rerun")
    if not details.open:
        return
    with details:
        prompt = "\n".join(f"[{each['role']}] {each['content']}" for each in turn.prompt)
        st.code(prompt, language=None, wrap_lines=True)
        if turn.action is not None:
            st.code(json.dumps(turn.action, ensure_ascii=False), language="json", wrap_lines=True)
        if turn.observation:
            st.code(format_fields(turn.observation), language=None, wrap_lines=True)
