"""Tool calls in the forms that models fall back on from their own training, whatever the prompt asks for.

Most markers of these forms are special tokens, which a reply's text has lost. So a form counts only if it
makes up the whole answer, and names tools that were offered.
"""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rollboard.backend.core.episodes import JsonObject, require_sendable

Call = tuple[str, Any]
Tools = Mapping[str, JsonObject]  # Each tool's schema of parameters, by its name.
_MAX_CHARACTERS = 100_000
_MARKERS = re.compile(r"\A(?:<\|python_tag\|>|<\|tool_call_start\|>)|<\|tool_call_end\|>\Z")
_MISTRAL_HEAD = re.compile(r"\s*(?:\[TOOL_CALLS\])?([\w.-]+)(?:\[ARGS\])?(?=\{)")
_GEMMA_CALL = re.compile(r"call:([\w.-]+)\{(.*?)\}(?=call:|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def read_native_calls(answer: str, tools: Tools) -> list[tuple[str, JsonObject]]:
    """Return the calls that the answer consists of, or none."""
    text = _MARKERS.sub("", answer.strip()) if len(answer) <= _MAX_CHARACTERS else ""
    for read in (_as_json, _as_mistral, _as_python, _as_gemma):
        with suppress(
            ValueError, SyntaxError, TypeError, KeyError, AttributeError, RecursionError, MemoryError
        ):
            calls = read(text, tools)
            if calls and all(name in tools and isinstance(arguments, dict) for name, arguments in calls):
                return [(name, require_sendable(json.loads(json.dumps(given)))) for name, given in calls]
    return []


def read_function_tag(text: str, start: int, tools: Tools) -> tuple[str, JsonObject, int] | None:
    """Read Qwen3.5's `<function=NAME>` at `start`. Returns its name, its arguments and its end."""
    if (found := _FUNCTION.match(text, start, start + _MAX_CHARACTERS)) is None:
        return None
    given = {key: _typed(value, tools.get(found[1], {}), key) for key, value in _PARAMETER.findall(found[2])}
    return found[1], require_sendable(given), found.end()


def _typed(text: str, schema: Any, name: str) -> Any:
    """These forms do not quote strings, so only the schema tells "2" from 2."""
    with suppress(KeyError, TypeError):
        if schema["properties"][name]["type"] == "string":
            return text
    with suppress(ValueError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return text


def _as_json(text: str, _: Tools) -> list[Call]:
    """Llama's object, or older Mistral's list of them."""
    found = json.loads(text.removeprefix("[TOOL_CALLS]"))
    return [
        (each["name"], each["arguments" if "arguments" in each else "parameters"])
        for each in (found if isinstance(found, list) else [found])
    ]


def _as_mistral(text: str, _: Tools) -> list[Call]:
    calls, position = [], 0
    while head := _MISTRAL_HEAD.match(text, position):
        arguments, position = json.JSONDecoder().raw_decode(text, head.end())
        calls.append((head[1], arguments))
    return calls if position == len(text) else []


def _as_python(text: str, _: Tools) -> list[Call]:
    """LFM2's and Llama 4's `[f(a=1)]`. It is parsed, and never run."""
    calls: list[Any] = ast.parse(text, mode="eval").body.elts if text.startswith("[") else []  # type: ignore[attr-defined]
    if any(call.args or not all(each.arg for each in call.keywords) for call in calls):
        return []
    return [
        (call.func.id, {each.arg: ast.literal_eval(each.value) for each in call.keywords}) for call in calls
    ]


def _as_gemma(text: str, tools: Tools) -> list[Call]:
    """Gemma 4's `call:f{a:x,n:2}`. Its quotes are special tokens, so the schema's names part the values."""
    calls: list[Call] = []
    for name, body in _GEMMA_CALL.findall(text) if text.startswith("call:") else []:
        names: Any = tools[name].get("properties") or {}
        before, *parts = re.split(rf"(?:\A|,)({'|'.join(map(re.escape, names))}):", body)
        if before:
            return []
        pairs = zip(parts[::2], parts[1::2], strict=True)
        calls.append((name, {key: _typed(value, tools[name], key) for key, value in pairs}))
    return calls
