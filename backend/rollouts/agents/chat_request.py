"""Parsing an OpenAI chat completion request into plain text messages."""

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
class ChatError(Exception):
    """An error to send to the agent instead of a reply, with its OpenAI code and HTTP status."""

    message: str
    code: str = "invalid_request"
    status: int = 400


@dataclass(frozen=True)
class ChatRequest:
    """An agent's call, with its tools and response format already written into the messages."""

    messages: list[Message]
    max_tokens: int | None
    stop: tuple[str, ...]
    model: str
    tools: dict[str, JsonObject]  # The schema of each offered tool's parameters, by its name.
    streams: bool
    streams_usage: bool

    @property
    def key(self) -> str:
        """A string that is equal for calls that ask the same of the policy."""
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
    """The request's fields that matter. Others, the sampling settings among them, are ignored."""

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


def parse_chat_request(content: bytes, describes_format: bool = True) -> ChatRequest:
    """Parse a request's body. Raises `ChatError` if it is malformed or asks for what is not served."""
    body = _parse_body(content)
    stop = tuple(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop or ()))
    if body.n not in (None, 1):
        raise ChatError("n must be 1, because each call is one sample. Make a call for each reply.")
    if body.logprobs:
        raise ChatError("logprobs are not served. Leave the field out.")
    if body.functions:
        raise ChatError("functions is not served. Give them as tools.")
    if len(stop) > MAX_STOPS:
        raise ChatError(f"stop may hold at most {MAX_STOPS} texts.")
    if body.tool_choice == "none":
        body.tools = None
    if not describes_format:
        body.response_format = None
    return ChatRequest(
        messages=_with_instructions(_flatten_messages(body.messages), _build_instructions(body)),
        max_tokens=min(filter(None, (body.max_tokens, body.max_completion_tokens)), default=None),
        stop=stop,
        model=body.model or "policy",
        tools=dict(map(_name_and_schema, body.tools or [])),
        streams=bool(body.stream),
        streams_usage=bool((body.stream_options or {}).get("include_usage")),
    )


def _parse_body(content: bytes) -> _Body:
    try:
        # An agent may quote an error that holds its address, and prompts are stored.
        return _Body.model_validate(require_sendable(_OBJECT.validate_json(hide_secrets(content.decode()))))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:200] or "The body"
        raise ChatError(f"{place}: {problem['msg']}.") from None
    except ValueError as error:
        raise ChatError(f"The body cannot be read: {error}.") from None


def _content_text(content: JsonValue) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                raise ChatError(
                    "The policy reads only text, and no images, audio or files. "
                    'Give content as a string, or as a list of {"type": "text", "text": ...} parts.'
                )
    return "\n".join(texts)


def _flatten_messages(given: list[_Message]) -> list[Message]:
    turns: list[tuple[str, list[str]]] = []
    follows_tool = False
    for message in given:
        role = {"developer": "system", "tool": "user"}.get(message.role, message.role)
        text, is_tool = _content_text(message.content), message.role == "tool"
        # Some templates insist that roles alternate, so results share one user message.
        if not (follows_tool and role == "user"):
            turns.append((role, []))
        turns[-1][1].append(tool_text.format_tool_result(text) if is_tool else text)
        for call in message.tool_calls or ():
            turns[-1][1].append(tool_text.format_tool_call(call.function.name, call.function.arguments))
        follows_tool = is_tool
    return [Message(role=role, content="\n".join(filter(None, texts))) for role, texts in turns]


def _build_instructions(body: _Body) -> list[str]:
    """Ask for tool calls and response formats in words.

    Constraining the sampling instead would train on another distribution.
    """
    lines = []
    if body.tools:
        lines.append(tool_text.format_tools(body.tools))
        match body.tool_choice:
            case "required":
                lines.append("You must call a function now.")
            case {"function": {"name": str(name)}}:
                lines.append(f"You must call {name} now.")
    match body.response_format:
        case {"type": "json_object"}:
            lines.append("Answer with one JSON object and nothing else.")
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            lines.append(f"Answer with nothing but JSON that fits this schema:\n{tool_text.to_json(schema)}")
    return lines


def _with_instructions(messages: list[Message], lines: list[str]) -> list[Message]:
    """Add `lines` to the first message, because some templates refuse a system message."""
    first, *rest = messages
    parts = [first["content"], *lines] if first["role"] == "system" else [*lines, first["content"]]
    return [Message(role=first["role"], content="\n\n".join(parts)), *rest]


def _name_and_schema(tool: JsonObject) -> tuple[str, JsonObject]:
    function = found if isinstance(found := tool.get("function"), dict) else tool
    schema = function.get("parameters")
    return str(function.get("name")), schema if isinstance(schema, dict) else {}
