"""Calls to a policy's server through the `openai` package, bounded in size and time.

The package supplies the retries, `Retry-After` and the error types. It is slow to import, so this module
is loaded only when a `ServerPolicy` is made.
"""

import json
import re
import time
from contextlib import closing
from typing import Any

import httpx2
import openai

from rollboard.backend.envs.openenv.client import Endpoint
from rollboard.backend.rollouts.policies import CallFailed

MAX_RESPONSE_BYTES = 8 * 2**20
COOLDOWN_SECONDS = 60.0  # How long a server that has gone silent is left alone.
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


class ApiClient:
    """Calls one OpenAI-compatible server, and fails fast while that server is down.

    Once a call has used up its retries and no other got through meanwhile, calls get one try each until
    one succeeds. After such a timeout, no call is sent for `COOLDOWN_SECONDS`.
    """

    def __init__(self, base_url: str, key: str | None, timeout_seconds: float) -> None:
        self._endpoint = Endpoint(base_url, key, timeout_seconds)
        self._certificates = httpx2.create_ssl_context()
        self._answered_at = self._gave_up_at = self._cooldown_until = -1.0

    def connect(self) -> openai.OpenAI:
        """Open the connections for a batch of calls. The caller closes them."""
        endpoint, seconds = self._endpoint, self._endpoint.timeout_seconds
        http = _BoundedHttp(
            headers={**endpoint.headers, "Content-Type": "application/json", "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            trust_env=not endpoint.is_local,
            verify=self._certificates,
        )
        return _OpenAI(base_url=endpoint.url, api_key="unused", http_client=http)

    def call(self, api: openai.OpenAI, route: str, body: dict[str, Any] | None = None) -> bytes:
        """POST `body`, or GET without one, and return the response's body. Raises `CallFailed`."""
        if (began := time.monotonic()) < self._cooldown_until:
            raise CallFailed("The server was not asked, because it has just left a request unanswered.")
        is_down = self._gave_up_at > self._answered_at
        options = openai.RequestOptions(max_retries=0 if is_down else _MAX_RETRIES)
        try:
            if body is None:
                answer = api.get(route, cast_to=bytes, options=options)
            else:  # Encoded here, since the package cannot encode a lone surrogate.
                answer = api.post(route, cast_to=bytes, options=options, content=json.dumps(body).encode())
        except TimeoutError as error:
            if self._answered_at < began:
                self._cooldown_until = time.monotonic() + COOLDOWN_SECONDS
            raise CallFailed(f"The server did not answer in time ({error}).") from None
        except openai.APIError as error:
            if _is_transient(error) and self._answered_at < began:
                self._gave_up_at = time.monotonic()
            raise self._to_failure(error) from None
        self._answered_at, self._cooldown_until = time.monotonic(), -1.0
        return answer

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
