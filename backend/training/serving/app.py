"""The routes of a served checkpoint: `/v1/models` and `/v1/chat/completions`."""

import asyncio
import json
import queue
import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import JsonObject, Reply
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, Request
from rollboard.backend.core.reasoning import THINK_END, THINK_START
from rollboard.backend.rollouts.agents import chat_response
from rollboard.backend.rollouts.agents.chat_request import ChatError, ChatRequest, parse_chat_request
from rollboard.backend.rollouts.agents.chat_server import MAX_BODY_BYTES
from rollboard.backend.training.serving.batching import Batcher, Call

Event = str | Reply | PolicyFailure
_CHECK_SECONDS = 1.0


class _Choice(BaseModel):
    choice: list[str]


class _Options(BaseModel):
    """The fields that an agent's call in training may not set."""

    temperature: float | None = Field(None, ge=0, le=10)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, gt=-(2**63), lt=2**63)
    response_format: JsonObject | None = None
    structured_outputs: _Choice | None = None  # vLLM's field.


def build_app(
    batcher: Batcher, name: str, token: str, restyle: Callable[[Constraint], Constraint]
) -> Starlette:
    numbers = count(1)

    async def models(request: HttpRequest) -> Response:
        _require_token(request, token)
        model = {"id": name, "object": "model", "created": 0, "owned_by": "rollboard"}
        return JSONResponse({"object": "list", "data": [model]})

    async def complete(request: HttpRequest) -> Response:
        _require_token(request, token)
        chat, options, constraint = _parse(await _read_body(request))
        chat, events, loop = replace(chat, model=name), asyncio.Queue[Event](), asyncio.get_running_loop()
        asked = Request(
            chat.messages,
            {},
            max_tokens=chat.max_tokens or batcher.settings.max_reply_tokens,
            stop=chat.stop,
            constraint=constraint and restyle(constraint),
        )

        def deliver(event: Event) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        call = Call(asked, deliver, options.temperature or 0.0, options.top_p or 1.0, options.seed)
        try:
            batcher.submit(call)
        except queue.Full:
            raise ChatError("Too many calls are waiting. Try again shortly.", "rate_limit", 429) from None
        # A refusal comes before any text, so it can still have its own status.
        event = await _next_event(request, call, events)
        while isinstance(event, str) and not chat.streams:
            event = await _next_event(request, call, events)
        if isinstance(event, PolicyFailure):
            raise _to_error(event)
        if chat.streams:
            return StreamingResponse(
                _stream(chat, call, event, events, next(numbers)), media_type="text/event-stream"
            )
        assert isinstance(event, Reply)
        return _respond(chat_response.format_reply(chat, event, next(numbers)))

    def refuse(_: HttpRequest, error: Exception) -> Response:
        served = "Only POST /v1/chat/completions and GET /v1/models are served."
        return _respond(
            chat_response.format_error(
                error if isinstance(error, ChatError) else ChatError(served, "not_found", 404)
            )
        )

    routes = [Route("/v1/models", models), Route("/v1/chat/completions", complete, methods=["POST"])]
    return Starlette(routes=routes, exception_handlers={ChatError: refuse, 404: refuse, 405: refuse})


def _require_token(request: HttpRequest, token: str) -> None:
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(offered.encode(), token.encode()):
        raise ChatError("Give the runner's token as the API key.", "invalid_api_key", 401)


async def _read_body(request: HttpRequest) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise ChatError(f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB.", status=413)
    return bytes(body)


def _parse(body: bytes) -> tuple[ChatRequest, _Options, Constraint | None]:
    """A format is enforced, and so is not also written into the prompt."""
    chat = parse_chat_request(body, describes_format=False)
    try:
        options = _Options.model_validate_json(body)
        constraint = (
            Constraint.one_of(options.structured_outputs.choice) if options.structured_outputs else None
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise ChatError(f"{problem['loc'][0]}: {problem['msg']}.") from None
    except ValueError as error:
        raise ChatError(f"structured_outputs: {error}.") from None
    match options.response_format:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            constraint = Constraint.fitting(schema)
        case {"type": "json_object"}:
            constraint = Constraint.fitting({"type": "object"})
        case None | {"type": "text"}:
            pass
        case _:
            raise ChatError("response_format: expected text, json_object, or json_schema with a schema.")
    if constraint and (cause := constraint.find_problem()):
        raise ChatError(f"response_format: the schema cannot be enforced: {cause}")
    return chat, options, constraint


async def _next_event(request: HttpRequest, call: Call, events: asyncio.Queue[Event]) -> Event:
    while not await request.is_disconnected():
        try:
            return await asyncio.wait_for(events.get(), _CHECK_SECONDS)
        except TimeoutError:
            continue
    call.is_abandoned = True
    raise ChatError("The caller has left.")


def _to_error(failure: PolicyFailure) -> ChatError:
    if isinstance(failure, OutOfTokens):
        return ChatError(
            f"The maximum context length is exceeded. {failure.cause}", "context_length_exceeded"
        )
    is_ours = failure.cause.startswith("Sampling failed")
    return ChatError(failure.cause, "server_error", 500) if is_ours else ChatError(failure.cause)


def _respond(response: chat_response.Response) -> Response:
    return Response(response.body, response.status, media_type=response.content_type)


async def _stream(
    chat: ChatRequest, call: Call, event: Event, events: asyncio.Queue[Event], number: int
) -> AsyncIterator[str]:
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": int(time.time())}
    sent: dict[str, str] = {}

    def chunk(**fields: Any) -> str:
        return f"data: {json.dumps({**head, 'model': chat.model, **fields})}\n\n"

    def delta(message: dict[str, Any], reason: str | None = None) -> str:
        return chunk(choices=[{"index": 0, "delta": message, "finish_reason": reason}])

    def growth(message: dict[str, Any]) -> dict[str, Any]:
        texts = {key: text for key in ("reasoning_content", "content") if (text := message.get(key))}
        new = {key: rest for key, text in texts.items() if (rest := text[len(sent.get(key, "")) :])}
        sent.update({key: texts[key] for key in new})
        return new

    try:
        yield delta({"role": "assistant", "content": ""})
        while isinstance(event, str):
            # With tools, only the whole reply shows what is a call.
            sure = Reply(text="" if chat.tools else _without_open_marks(event, chat.stop))
            if new := growth(chat_response.build_message(chat, sure, number)[0]):
                yield delta(new)
            event = await events.get()
        if isinstance(event, PolicyFailure):
            yield f"data: {chat_response.format_error(_to_error(event)).body}\n\n"
            return
        message, reason = chat_response.build_message(chat, event, number)
        calls = [{"index": index, **each} for index, each in enumerate(message.get("tool_calls", ()))]
        if rest := growth(message) | ({"tool_calls": calls} if calls else {}):
            yield delta(rest)
        yield delta({}, reason)
        if chat.streams_usage:
            yield chunk(choices=[], usage=chat_response.count_usage(event))
        yield "data: [DONE]\n\n"
    finally:
        call.is_abandoned = True


def _without_open_marks(text: str, stops: tuple[str, ...]) -> str:
    """Hold back an ending that may yet turn into a stop text or a reasoning tag."""
    marks = (*stops, THINK_START, THINK_END)
    held = [
        size
        for mark in marks
        for size in range(1, min(len(mark), len(text) + 1))
        if text.endswith(mark[:size])
    ]
    return text[: len(text) - max(held, default=0)]
