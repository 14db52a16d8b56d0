"""HTTP calls to a policy's server: bounded, tried again, and quick to fail while the server is down."""

import json
import random
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from rollboard.backend.envs.openenv.client import Endpoint

MAX_RESPONSE_BYTES = 8 * 2**20
_MAX_QUOTED_CHARACTERS = 500
_CONNECT_SECONDS = 10.0
_DISTINCTIVE_KEY_LENGTH = 10


@dataclass(frozen=True)
class Patience:
    answer_seconds: float
    tries: int = 5
    first_pause_seconds: float = 0.5  # It doubles.
    longest_pause_seconds: float = 120.0  # A server that asks for more is not tried again.
    rest_seconds: float = 60.0  # How long a server that has gone silent is left alone.


class CallFailed(Exception):
    """Its message never holds the key."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _Passing(CallFailed):
    """Another try may work."""

    retry_after = 0.0


class Caller:
    def __init__(self, base_url: str, key: str | None, patience: Patience) -> None:
        self._endpoint, self._patience = Endpoint(base_url, key), patience
        self._certificates = httpx.create_ssl_context()
        self._answered_at = self._gave_up_at = self._rest_until = -1.0

    def connect(self) -> httpx.Client:
        seconds = self._patience.answer_seconds
        return httpx.Client(
            # Unpacking could turn a small answer into a huge one.
            headers={**self._endpoint.headers, "Accept-Encoding": "identity"},
            timeout=httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            trust_env=not self._endpoint.is_local,
            verify=self._certificates,
            follow_redirects=False,
        )

    def quote(self, said: str) -> str:
        """A server's words, fit to be stored."""
        if key := self._endpoint.token:
            escaped = json.dumps(key)[1:-1]
            for form in (key, escaped, escaped.replace("/", "\\/")):
                # A stand-in such as "x" is also a part of ordinary words.
                is_short = len(key) < _DISTINCTIVE_KEY_LENGTH
                pattern = rf"(?<!\w){re.escape(form)}(?!\w)" if is_short else re.escape(form)
                said = re.sub(pattern, "[token]", said)
        return " ".join(said.split())[:_MAX_QUOTED_CHARACTERS]

    def without_key(self, reply: str) -> str:
        """A short key may be an ordinary word, and replacing that would change a grade."""
        key = self._endpoint.token or ""
        return reply.replace(key, "[token]") if len(key) >= _DISTINCTIVE_KEY_LENGTH else reply

    def call(self, http: httpx.Client, route: str, body: dict[str, Any] | None = None) -> bytes:
        """Once a call has used up its tries and no other got through, calls get one try until one does."""
        patience, began, tries = self._patience, time.monotonic(), 0
        if began < self._rest_until:
            raise CallFailed("The server was not asked, because it has just left a request unanswered.")
        while True:
            tries += 1
            try:
                answer = self._call_once(http, route, body)
            except httpx.TimeoutException as error:
                if self._answered_at < began:
                    self._rest_until = time.monotonic() + patience.rest_seconds
                raise CallFailed(f"The server did not answer in time ({type(error).__name__}).") from None
            except _Passing as failure:
                is_down = self._gave_up_at > self._answered_at
                if is_down or tries >= patience.tries or failure.retry_after > patience.longest_pause_seconds:
                    if self._answered_at < began:
                        self._gave_up_at = time.monotonic()
                    raise
                pause = (
                    patience.first_pause_seconds * 2 ** (tries - 1) * random.SystemRandom().uniform(1, 1.25)
                )
                time.sleep(max(pause, failure.retry_after))
            else:
                self._answered_at, self._rest_until = time.monotonic(), -1.0
                return answer

    def _call_once(self, http: httpx.Client, route: str, body: dict[str, Any] | None) -> bytes:
        deadline, answer = time.monotonic() + self._patience.answer_seconds, bytearray()
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        url, headers = self._endpoint.url + route, {"Content-Type": "application/json"}
        try:
            with http.stream(method, url, content=content, headers=headers) as response:
                for chunk in response.iter_raw():
                    answer += chunk
                    if len(answer) > MAX_RESPONSE_BYTES:
                        raise CallFailed(f"The server's answer is over {MAX_RESPONSE_BYTES // 2**20} MiB.")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("It trickles.")
        except httpx.TimeoutException:
            raise
        except httpx.HTTPError as error:
            raise _Passing(f"The connection to the server failed: {self.quote(str(error))}") from None
        if not response.is_success:
            raise self._failure(response, answer.decode(errors="replace"))
        return bytes(answer)

    def _failure(self, response: httpx.Response, said: str) -> CallFailed:
        status = response.status_code
        opening = f"The server answered HTTP {status}"
        if status in (401, 403):  # Not quoted, since servers repeat part of the key here.
            problem = "it refused the API key" if self._endpoint.token else "it wants an API key"
            return CallFailed(f"{opening}: {problem}.", status)
        if 300 <= status < 400:
            return CallFailed(f"{opening}. Redirects are not followed: give the final address.", status)
        message = f"{opening}: {self.quote(said)}"
        may_pass = status in (408, 409, 429) or status >= 500
        if not may_pass or response.headers.get("X-Should-Retry") == "false":
            return CallFailed(message, status)
        failure = _Passing(message, status)
        failure.retry_after = _seconds_asked(response.headers)
        return failure


def _seconds_asked(headers: httpx.Headers) -> float:
    with suppress(ValueError):
        return max(0.0, float(headers.get("Retry-After-Ms", "")) / 1000)
    retry_after = headers.get("Retry-After", "")  # Seconds, or a date.
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
