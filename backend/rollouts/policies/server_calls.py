"""Calls to a policy's server through the `openai` package, bounded in size and time.

The package supplies the retries, `Retry-After` and the error types. It is slow to import, so this module
is loaded only when a `ServerPolicy` is made.
"""

import json
import re
import threading
import time
from contextlib import closing, suppress
from typing import Any

import httpx2
import openai

from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.rollouts.policies import CallFailed

MAX_RESPONSE_BYTES = 8 * 2**20
_SILENT_AFTER = 2  # Time-outs, one after another and with no answer in between.
_PROBE_SECONDS = 10.0
_MAX_RETRIES = 4
_MAX_QUOTED_CHARACTERS = 500
_CONNECT_SECONDS = 10.0
_DISTINCTIVE_KEY_LENGTH = 10


class _BoundedHttp(httpx2.Client):
    """The HTTP client under `openai`. The package does not retry its `TimeoutError` or `CallFailed`."""

    def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        # Rebuilt with this client's headers alone, which drops the package's telemetry and stand-in key.
        request = self.build_request(request.method, request.url, content=request.content)
        deadline, body = time.monotonic() + (self.timeout.read or 0), bytearray()
        try:
            with closing(super().send(request, stream=True, follow_redirects=False)) as response:
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise CallFailed(f"The server's answer is over {MAX_RESPONSE_BYTES // 2**20} MiB.")
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("It trickles.")
        except httpx2.TimeoutException as error:
            raise TimeoutError(type(error).__name__) from None
        response.headers.pop("Content-Encoding", None)  # Unpacking could turn a small body into a huge one.
        status, headers = response.status_code, response.headers
        return httpx2.Response(status, headers=headers, content=bytes(body), request=request)


class _OpenAI(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        return {}  # The package would build them from OPENAI_* variables.


def _is_transient(error: openai.APIError) -> bool:
    """Whether it is the server's trouble, and not a refusal of this one request."""
    if not isinstance(error, openai.APIStatusError):
        return True
    may_pass = error.status_code in (408, 409, 429) or error.status_code >= 500
    return may_pass and error.response.headers.get("X-Should-Retry") != "false"


def _send(api: openai.OpenAI, route: str, body: dict[str, Any] | None, retries: int) -> bytes:
    options = openai.RequestOptions(max_retries=retries)
    if body is None:
        return api.get(route, cast_to=bytes, options=options)
    # Encoded here, since the package cannot encode a lone surrogate.
    return api.post(route, cast_to=bytes, options=options, content=json.dumps(body).encode())


class ApiClient:
    """Calls one OpenAI-compatible server, and fails fast while that server is down.

    Once a call has used up its retries and no other got through meanwhile, calls get one try each until
    one succeeds. A timeout costs only its own call. After two in a row, each batch first asks for a single
    token, and is given up only if that goes unanswered too.
    """

    def __init__(self, base_url: str, key: str | None, timeout_seconds: float) -> None:
        self._endpoint = Endpoint(base_url, key, timeout_seconds)
        self._certificates = httpx2.create_ssl_context()
        self._answered_at = self._gave_up_at = self._timed_out_at = -1.0
        self._timeouts, self._has_probed, self._lock = 0, False, threading.Lock()

    def connect(self) -> openai.OpenAI:
        """Open the connections for a batch of calls. The caller closes them."""
        self._has_probed = False
        return self._open(self._endpoint.timeout_seconds)

    def _open(self, seconds: float) -> openai.OpenAI:
        endpoint = self._endpoint
        http = _BoundedHttp(
            headers={**endpoint.headers, "Content-Type": "application/json", "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            trust_env=not endpoint.is_local,
            verify=self._certificates,
        )
        return _OpenAI(base_url=endpoint.url, api_key="unused", http_client=http)

    def call(self, api: openai.OpenAI, route: str, body: dict[str, Any] | None = None) -> bytes:
        """POST `body`, or GET without one, and return the response's body. Raises `CallFailed`."""
        if self._is_silent(route, body):
            raise CallFailed("The server has gone silent: it left several requests in a row unanswered.")
        began, is_down = time.monotonic(), self._gave_up_at > self._answered_at
        try:
            answer = _send(api, route, body, 0 if is_down else _MAX_RETRIES)
        except TimeoutError as error:
            if max(self._answered_at, self._timed_out_at) < began:  # Calls that overlap count once.
                self._timeouts, self._timed_out_at = self._timeouts + 1, time.monotonic()
            raise CallFailed(f"The server did not answer in time ({error}).") from None
        except openai.APIError as error:
            if _is_transient(error) and self._answered_at < began:
                self._gave_up_at = time.monotonic()
            raise self._to_failure(error) from None
        self._answered_at, self._timeouts = time.monotonic(), 0
        return answer

    def _is_silent(self, route: str, body: dict[str, Any] | None) -> bool:
        """Whether to give this call up unsent. One call of a batch probes, and the others wait for it."""
        with self._lock:
            if self._timeouts >= _SILENT_AFTER and not self._has_probed:
                hello = [{"role": "user", "content": "Hello."}]
                probe = body and {"model": body["model"], "messages": hello, "max_tokens": 1}
                seconds = min(self._endpoint.timeout_seconds, _PROBE_SECONDS)
                try:
                    # A refusal is no silence.
                    with self._open(seconds) as api, suppress(openai.APIError, CallFailed):
                        _send(api, route, probe, retries=0)
                    self._timeouts = 0
                except TimeoutError:
                    self._has_probed = True
            return self._timeouts >= _SILENT_AFTER

    def quote(self, text: str) -> str:
        """Make a server's error text fit to store: one short line, without the key."""
        if key := self._endpoint.token:
            escaped = json.dumps(key)[1:-1]
            for form in (key, escaped, escaped.replace("/", "\\/")):
                # A stand-in such as "x" is also a part of ordinary words.
                is_short = len(key) < _DISTINCTIVE_KEY_LENGTH
                pattern = rf"(?<!\w){re.escape(form)}(?!\w)" if is_short else re.escape(form)
                text = re.sub(pattern, "[token]", text)
        return " ".join(text.split())[:_MAX_QUOTED_CHARACTERS]

    def hide_key(self, reply: str) -> str:
        """Replace the key in a model's reply.

        A short key stays: it may be an ordinary word, and replacing that would change a grade.
        """
        key = self._endpoint.token or ""
        return reply.replace(key, "[token]") if len(key) >= _DISTINCTIVE_KEY_LENGTH else reply

    def _to_failure(self, error: openai.APIError) -> CallFailed:
        if not isinstance(error, openai.APIStatusError):
            return CallFailed(f"The connection to the server failed: {self.quote(str(error.__cause__))}")
        status = error.status_code
        prefix = f"The server answered HTTP {status}"
        if status in (401, 403):  # Not quoted, since servers repeat part of the key here.
            problem = "it refused the API key" if self._endpoint.token else "it wants an API key"
            return CallFailed(f"{prefix}: {problem}.", status)
        if 300 <= status < 400:
            return CallFailed(f"{prefix}. Redirects are not followed: give the final address.", status)
        return CallFailed(f"{prefix}: {self.quote(error.response.content.decode(errors='replace'))}", status)
