"""An OpenAI-compatible server as a policy, written http://host:8000/v1#MODEL."""

import json
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, Request, find_overflow
from rollboard.backend.core.reasoning import THINK_END, THINK_START, strip_thinking
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.urls import http_url, is_header_safe
from rollboard.backend.rollouts.policies import CallFailed
from rollboard.backend.rollouts.policies.completions import Completion

if TYPE_CHECKING:
    from openai import OpenAI

logger = logging.getLogger(__name__)

MAX_CONCURRENT_REQUESTS = 8
_MAX_STOPS = 4  # OpenAI refuses more.
_EXAMPLE = "http://127.0.0.1:8000/v1#MODEL"
_CHAT = "/chat/completions"
_TRIAL_REPLY = '{"zq":7}'  # No model would write it unprompted.
_TRIALS = {
    "structured_outputs": Constraint.one_of([_TRIAL_REPLY]),
    "response_format": Constraint.fitting(object_schema({"zq": {"enum": [7]}})),
}
_CONTEXT_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum model length", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated", re.IGNORECASE)


@dataclass(frozen=True)
class NotEnforced(PolicyFailure):
    """The server failed the trial of a constraint, so the request was not sent."""


class _Model(BaseModel):
    id: str


class _Models(BaseModel):
    data: list[_Model]


def is_server(reference: str) -> bool:
    """Return whether a policy reference is a server's URL, rather than a name or a model."""
    return reference.strip().lower().startswith(("http://", "https://"))


def check_server_reference(reference: str) -> None:
    """Raise `BadInput` unless `reference` is a usable address with no credentials in it."""
    _parse_reference(reference)


def _parse_reference(reference: str) -> tuple[str, str | None]:
    """Split a reference into the API's base URL and the model's name, if it gives one.

    Errors never repeat the reference: it may hold a secret.
    """
    address, _, model = reference.strip().partition("#")
    if "@" in address or "?" in reference:
        raise BadInput(
            "A server's address must hold no user name, password or query, because specs are stored. "
            f"Write it as {_EXAMPLE}, and give the key through an environment variable."
        )
    try:
        url = http_url(address) if is_server(address) and model.isprintable() else ""
        is_usable = bool(httpx.URL(url).host)
    except (ValueError, httpx.InvalidURL):
        is_usable = False
    if not is_usable:
        raise BadInput(f"A server is written as {_EXAMPLE}.")
    is_complete = url.endswith(_CHAT) or re.search(r"/v\d", urlsplit(url).path)
    return url.removesuffix(_CHAT) if is_complete else f"{url}/v1", unquote(model).strip() or None


class ServerPolicy:
    """A policy that asks an OpenAI-compatible server for chat completions, greedy by default.

    Evaluations and forks use it. A call that fails, or that the server cuts short, gives a `PolicyFailure`
    and never a reply. `timeout` is the seconds allowed for one response; by default it grows with the reply
    limit. No connection is held between batches, so there is nothing to close.

    The limits on a prompt and on an episode's tokens are held by the counts that the server reports.
    Above `temperature` 0, each call carries a seed that follows from `seed` and the request's own.
    """

    gains_from_batches = False

    def __init__(
        self,
        reference: str,
        api_key: str | None,
        settings: SamplingSettings,
        timeout: float | None = None,
        *,
        temperature: float = 0,
        seed: int = 0,
    ) -> None:
        from rollboard.backend.rollouts.policies.server_calls import ApiClient  # It loads `openai`.

        base_url, self.model = _parse_reference(reference)
        key = (api_key or "").strip() or None
        if key is not None and not is_header_safe(key):
            raise BadInput("The server's API key must be one line of ASCII text.")
        self._settings = settings
        self._opens_reasoning = self._has_warned_of_counts = False
        self._temperature, self._seed = temperature, seed
        self._refused_fields: frozenset[str] = frozenset()
        self._enforced: set[str] = set()
        self._lock = threading.Lock()
        self._client = ApiClient(base_url, key, timeout or 120 + settings.max_reply_tokens / 10)

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        """Return one reply or failure for each request, in order, with several calls in flight at once."""
        with self._client.connect() as api, ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, "policy") as workers:
            try:
                self.model = self.model or self._fetch_only_model(api)
            except CallFailed as error:
                cause = f"No #MODEL was given, so /models was asked. {error}"
                return [PolicyFailure(cause)] * len(requests)
            if failure := self._check_constraints(api, requests):
                return [failure] * len(requests)
            return self._mark_reasoning(list(workers.map(partial(self._reply_to, api), requests)))

    def _mark_reasoning(self, replies: list[Reply | PolicyFailure]) -> list[Reply | PolicyFailure]:
        """Put the opening tag before reasoning that was cut off, if the server's template holds that tag.

        The only sign of such a template is a reply that closes reasoning which it never opened.
        """
        texts = [each.text for each in replies if isinstance(each, Reply) and THINK_START not in each.text]
        self._opens_reasoning |= any(strip_thinking(text) != text for text in texts)
        for each in replies:
            if self._opens_reasoning and isinstance(each, Reply) and each.finish_reason == "length":
                has_tag = THINK_START in each.text or THINK_END in each.text
                each.text = each.text if has_tag else THINK_START + each.text
        return replies

    def _check_constraints(self, api: "OpenAI", requests: Sequence[Request]) -> PolicyFailure | None:
        """Try each kind of constraint once, since a server may ignore a field that it does not know."""
        for field in {
            name for each in requests for name in _constraint_fields(each.constraint)
        } - self._enforced:
            # With the requests' own limit, since a larger one may not fit the server's context.
            trial = Request(
                [{"role": "user", "content": "Hello."}],
                {},
                constraint=_TRIALS[field],
                max_tokens=requests[0].max_tokens,
            )
            reply = self._ask(api, trial)
            # A cut-off reply must be the start of the one legal reply.
            text = "" if isinstance(reply, PolicyFailure) else "".join(reply.text.split())
            if not (len(text) > 2 and _TRIAL_REPLY.startswith(text)):
                cause = reply.cause if isinstance(reply, PolicyFailure) else "It ignored a trial constraint."
                return NotEnforced(f"rollouts.constrained needs a server that enforces {field}. {cause}")
            self._enforced.add(field)
        return None

    def _fetch_only_model(self, api: "OpenAI") -> str:
        try:
            names = [each.id for each in _Models.model_validate_json(self._client.call(api, "/models")).data]
        except ValidationError:
            raise CallFailed("The answer is not a list of models.") from None
        if len(names) != 1:
            listed = self._client.quote(", ".join(names) or "none")
            raise CallFailed(
                f"The server has {len(names)} models ({listed}). Name one after # in the address."
            )
        return names[0]

    def _reply_to(self, api: "OpenAI", request: Request) -> Reply | PolicyFailure:
        """Ask for a reply within the limits that a local model has. Only the server can count the prompt."""
        budget, limit = request.token_budget, self._settings.max_prompt_tokens
        if budget is not None and budget <= 0:
            return OutOfTokens("Nothing remains of rollouts.max_trajectory_tokens.")
        if isinstance(reply := self._ask(api, request), PolicyFailure):
            return reply
        if reply.usage is None:
            self._warn_of_counts()
            return reply
        read, written = reply.usage
        if overflow := find_overflow(read, limit, budget):
            return overflow
        if budget is not None and read + written > budget:
            return self._ask(api, replace(request, max_tokens=budget - read))
        return reply

    def _warn_of_counts(self) -> None:
        with self._lock:
            if not self._has_warned_of_counts:
                logger.warning(
                    "%s reports no token counts, so only its replies' length is limited.", self.model
                )
            self._has_warned_of_counts = True

    def _ask(self, api: "OpenAI", request: Request) -> Reply | PolicyFailure:
        try:
            completion = Completion.model_validate_json(answer := self._complete(api, request))
        except CallFailed as failure:
            is_too_long = failure.status in (400, 413, 422) and _CONTEXT_OVERFLOW.search(str(failure))
            return (OutOfTokens if is_too_long else PolicyFailure)(str(failure))
        except ValidationError:
            quoted = self._client.quote(answer.decode(errors="replace"))
            return PolicyFailure(f"The server's answer is not a chat completion: {quoted}")
        return completion.as_reply(request.stop, self._client.hide_key)

    def _complete(self, api: "OpenAI", request: Request) -> bytes:
        """Request one completion, dropping the fields that the server refuses.

        Reasoning models refuse some fields. One is left out for good once that has been seen to help.
        """
        refused = self._refused_fields
        while True:
            body = self._build_body(request, refused)
            try:
                answer = self._client.call(api, _CHAT, body)
            except CallFailed as failure:
                if (field := _find_refused_field(failure, body)) is None:
                    raise
                refused |= {field}
            else:
                self._remember_refused(refused)
                return answer

    def _build_body(self, request: Request, refused: frozenset[str]) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "messages": request.messages, "temperature": 0}
        if self._temperature:
            # Some servers take only a signed 32-bit seed.
            body |= {"temperature": self._temperature, "seed": derive_seed(self._seed, request.seed) >> 1}
        body |= _constraint_fields(request.constraint)
        if arguments := self._settings.chat_template_kwargs:
            body["chat_template_kwargs"] = arguments
        if request.stop:
            body["stop"] = list(request.stop[:_MAX_STOPS])
        # Some servers know only the older name, and some models only the newer.
        limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        most = self._settings.max_reply_tokens
        body[limit] = min(most, request.max_tokens or most)
        return {field: value for field, value in body.items() if field not in refused}

    def _remember_refused(self, fields: frozenset[str]) -> None:
        with self._lock:
            new = fields - self._refused_fields
            if "temperature" in new and self._temperature:
                logger.warning("%s refuses a temperature, so it samples at its own.", self.model)
            elif "temperature" in new:
                logger.warning("%s refuses temperature 0, so its replies are not greedy.", self.model)
            if "seed" in new:
                logger.warning("%s refuses a seed, so a repeat will get other samples.", self.model)
            self._refused_fields |= fields


def _constraint_fields(constraint: Constraint | None) -> dict[str, Any]:
    """A schema goes in the OpenAI API's own field. It has none for a list of replies, so vLLM's is used."""
    if constraint is None:
        return {}
    if constraint.json_schema is None:
        return {"structured_outputs": {"choice": list(constraint.choices)}}
    schema = {"name": "action", "schema": json.loads(constraint.json_schema)}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def _find_refused_field(failure: CallFailed, body: dict[str, Any]) -> str | None:
    if failure.status not in (400, 422) or _CONTEXT_OVERFLOW.search(message := str(failure)):
        return None
    if "seed" in body and re.search(r"\bseed\b", message):  # Servers that lack it word that in many ways.
        return "seed"
    if failure.status != 400:
        return None
    if "max_tokens" in body and "max_completion_tokens" in message:
        return "max_tokens"
    # Without a temperature, the API samples at 1. That must not pass for another that the user chose.
    optional = ("temperature", "stop") if body.get("temperature") in (0, 1) else ("stop",)
    named = (each for each in optional if each in body and re.search(rf"\b{each}\b", message))
    return next(named, None) if _UNSUPPORTED.search(message) else None
