"""Formatting replies and errors as the OpenAI API does."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.reasoning import split_reasoning
from rollboard.backend.rollouts.agents.chat_request import ChatError, ChatRequest
from rollboard.backend.rollouts.agents.tool_text import parse_tool_calls, to_json


@dataclass(frozen=True)
class Response:
    body: str
    status: int = 200
    content_type: str = "application/json"


def list_models() -> Response:
    model = {"id": "policy", "object": "model", "created": 0, "owned_by": "rollboard"}
    return Response(json.dumps({"object": "list", "data": [model]}))


def format_error(refused: ChatError) -> Response:
    kind = "invalid_request_error" if refused.status < 500 else "server_error"
    error = {"message": refused.message, "type": kind, "param": None, "code": refused.code}
    return Response(json.dumps({"error": error}), refused.status)


def format_reply(chat: ChatRequest, reply: Reply, turn: int) -> Response:
    """Format a reply as a chat completion, or as server-sent events if the call streams.

    Ids follow from the turn's number, since an agent may put them in its next prompt.
    """
    message, reason = build_message(chat, reply, turn)
    head = {"id": f"chatcmpl-{turn}", "created": int(time.time()), "model": chat.model}
    usage = count_usage(reply)
    if not chat.streams:
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        return Response(
            json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        )
    chunks = _chunks(message, reason, usage if chat.streams_usage else None)
    events = [*(json.dumps({**head, "object": "chat.completion.chunk", **each}) for each in chunks), "[DONE]"]
    return Response("".join(f"data: {each}\n\n" for each in events), content_type="text/event-stream")


def count_usage(reply: Reply) -> dict[str, int]:
    read, written = reply.token_counts
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def build_message(chat: ChatRequest, reply: Reply, turn: int) -> tuple[dict[str, Any], str]:
    """Return the reply as the API's message, with its finish reason."""
    stop_at = min((at for stop in chat.stop if (at := reply.text.find(stop)) >= 0), default=None)
    reasoning, text = split_reasoning(reply.text[:stop_at])
    text, calls = parse_tool_calls(text, chat.tools) if chat.tools else (text, [])
    is_cut_off = reply.finish_reason == "length" and stop_at is None
    message: dict[str, Any] = {"role": "assistant", "content": text, "refusal": None}
    if reasoning:  # Apart, as vLLM gives it, so that an agent acts on no draft.
        message["reasoning_content"] = reasoning
    if calls:
        message["content"] = text or None
        message["tool_calls"] = [
            {
                "id": f"call_{turn}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": to_json(call.arguments)},
            }
            for index, call in enumerate(calls)
        ]
    if is_cut_off:
        return message, "length"
    return message, "tool_calls" if calls else "stop"


def _chunks(message: dict[str, Any], reason: str, usage: dict[str, int] | None) -> Iterator[dict[str, Any]]:
    calls = [{"index": index, **call} for index, call in enumerate(message.get("tool_calls", ()))]
    delta = {**message, "tool_calls": calls} if calls else message
    yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    if usage is not None:
        yield {"choices": [], "usage": usage}
