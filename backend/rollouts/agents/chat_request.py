"""Reading a chat completion request into plain messages."""

import json
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError

from rollboard.backend.core.episodes import JsonObject, Message, require_sendable
from rollboard.backend.rollouts.agents import tool_text
from rollboard.backend.rollouts.agents.addresses import hide_secrets

MAX_STOPS = 16
_OBJECT = TypeAdapter(JsonObject)


@dataclass(eq=False)
class Refused(Exception):
    """A call that gets an error instead of a reply."""

    message: str
    code: str = "invalid_request"
    status: int = 400


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    max_tokens: int | None
    stop: tuple[str, ...]
    model: str
    offers_tools: bool
    streams: bool
    streams_usage: bool

    @property
    def key(self) -> str:
        """Equal for calls that ask the same of the policy."""
        return json.dumps([self.messages, self.max_tokens, self.stop])


class _Function(BaseModel):
    name: str
    arguments: JsonValue = "{}"


class _ToolCall(BaseModel):
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: JsonValue = None
    tool_calls: list[_ToolCall] | None = None


class _Body(BaseModel):
    """Other fields, the sampling settings among them, are ignored."""

    messages: list[_Message] = Field(min_length=1)
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: JsonObject | None = None
    tools: list[JsonObject] | None = None
    tool_choice: JsonValue = None
    response_format: JsonObject | None = None
    n: int | None = None
    logprobs: bool | None = None
    functions: JsonValue = None


def read_chat(content: bytes) -> Chat:
    body = _parsed(content)
    stop = tuple(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop or ()))
    if body.n not in (None, 1):
        raise Refused("n must be 1, because each call is one sample. Make a call for each reply.")
    if body.logprobs:
        raise Refused("logprobs are not served. Leave the field out.")
    if body.functions:
        raise Refused("functions is not served. Give them as tools.")
    if len(stop) > MAX_STOPS:
        raise Refused(f"stop may hold at most {MAX_STOPS} texts.")
    if body.tool_choice == "none":
        body.tools = None
    return Chat(
        messages=_with_instructions(_plain_messages(body.messages), _instructions(body)),
        max_tokens=min(filter(None, (body.max_tokens, body.max_completion_tokens)), default=None),
        stop=stop,
        model=body.model or "policy",
        offers_tools=bool(body.tools),
        streams=bool(body.stream),
        streams_usage=bool((body.stream_options or {}).get("include_usage")),
    )


def _parsed(content: bytes) -> _Body:
    try:
        # An agent may quote an error that holds its address, and prompts are stored.
        return _Body.model_validate(require_sendable(_OBJECT.validate_json(hide_secrets(content.decode()))))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:200] or "The body"
        raise Refused(f"{place}: {problem['msg']}.") from None
    except ValueError as error:
        raise Refused(f"The body cannot be read: {error}.") from None


def _text(content: JsonValue) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                raise Refused(
                    "The policy reads only text, and no images, audio or files. "
                    'Give content as a string, or as a list of {"type": "text", "text": ...} parts.'
                )
    return "\n".join(texts)


def _plain_messages(given: list[_Message]) -> list[Message]:
    turns: list[tuple[str, list[str]]] = []
    follows_tool = False
    for message in given:
        role = {"developer": "system", "tool": "user"}.get(message.role, message.role)
        text, is_tool = _text(message.content), message.role == "tool"
        # Some templates insist that roles alternate, so results share one user message.
        if not (follows_tool and role == "user"):
            turns.append((role, []))
        turns[-1][1].append(tool_text.result_text(text) if is_tool else text)
        for call in message.tool_calls or ():
            turns[-1][1].append(tool_text.call_text(call.function.name, call.function.arguments))
        follows_tool = is_tool
    return [Message(role=role, content="\n".join(filter(None, texts))) for role, texts in turns]


def _instructions(body: _Body) -> list[str]:
    """Asked for in words: constraining the sampling would train on another distribution."""
    lines = []
    if body.tools:
        lines.append(tool_text.offer_text(body.tools))
        match body.tool_choice:
            case "required":
                lines.append("You must call a function now.")
            case {"function": {"name": str(name)}}:
                lines.append(f"You must call {name} now.")
    match body.response_format:
        case {"type": "json_object"}:
            lines.append("Answer with one JSON object and nothing else.")
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            lines.append(f"Answer with nothing but JSON that fits this schema:\n{tool_text.as_json(schema)}")
    return lines


def _with_instructions(messages: list[Message], lines: list[str]) -> list[Message]:
    """They join the first message, because some templates refuse a system message."""
    first, *rest = messages
    parts = [first["content"], *lines] if first["role"] == "system" else [*lines, first["content"]]
    return [Message(role=first["role"], content="\n\n".join(parts)), *rest]
