"""Tools as plain text in the Hermes style, which needs nothing of a chat template."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from rollboard.backend.core.episodes import JsonObject, require_sendable
from rollboard.backend.rollouts.agents.native_calls import Tools, read_function_tag, read_native_calls

_MAX_CALLS = 128  # Each failed try may scan the rest of the reply.
_OPENING = re.compile(r"<tool_call>\s*")
_CLOSING = re.compile(r"\s*(</tool_call>|\Z)")  # Sampling may stop at the complete JSON.


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: JsonObject


def to_json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_tools(tools: Sequence[JsonObject]) -> str:
    """Return the prompt text that lists the tools and says how to call them."""
    listed = "\n".join(map(to_json, tools))
    return (
        f"# Tools\n\nThese functions are yours to call:\n<tools>\n{listed}\n</tools>\n\n"
        "Write each call as a JSON object between <tool_call></tool_call> tags:\n"
        '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
    )


def format_tool_call(name: str, arguments: JsonValue) -> str:
    if isinstance(arguments, str):  # The API carries them as JSON inside a string.
        with suppress(ValueError, RecursionError):
            arguments = require_sendable({"": json.loads(arguments or "{}")})[""]
    return f"<tool_call>\n{to_json({'name': name, 'arguments': arguments})}\n</tool_call>"


def format_tool_result(result: str) -> str:
    return f"<tool_response>\n{result}\n</tool_response>"


def parse_tool_calls(reply: str, tools: Tools | None = None) -> tuple[str, list[ToolCall]]:
    """Split a reply's answer into its remaining text and its tool calls. A malformed call stays text."""
    position, rest, calls = 0, "", []
    for _ in range(_MAX_CALLS):
        if (opening := _OPENING.search(reply, position)) is None:
            break
        call, end = _parse_call_at(reply, opening.end(), tools or {})
        rest += reply[position : opening.start() if call else end]
        calls += [call] if call else []
        position = end
    if calls:
        return (rest + reply[position:]).strip(), calls
    calls = [ToolCall(*each) for each in read_native_calls(reply, tools or {})]
    return ("", calls) if calls else (reply, [])


def _parse_call_at(reply: str, start: int, tools: Tools) -> tuple[ToolCall | None, int]:
    with suppress(ValueError, RecursionError):
        if (tagged := read_function_tag(reply, start, tools)) and (
            closing := _CLOSING.match(reply, tagged[2])
        ):
            return ToolCall(*tagged[:2]), closing.end()
        found, end = json.JSONDecoder().raw_decode(reply, start)
        if isinstance(found, dict) and (closing := _CLOSING.match(reply, end)):
            name = require_sendable(found).get("name")
            arguments = found.get("arguments", found.get("parameters", {}))
            if name and isinstance(name, str) and isinstance(arguments, dict):
                return ToolCall(name, arguments), closing.end()
    return None, start
