"""A small OpenEnv websocket client.

Unlike the official one it never reconnects, so a dropped connection cannot go unseen. Retrying is the job of
`rollouts.sessions`.
"""

import json
import logging
import math
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Literal
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.secrets import check_hub_token_destination
from rollboard.backend.core.urls import is_loopback, websocket_url
from rollboard.backend.envs.environment import (
    ConnectionTrouble,
    HandshakeRefused,
    HungUp,
    OutOfTime,
    StepResult,
    TimedOut,
)
from rollboard.backend.envs.openenv.frames import parse_frame, parse_step_result
from rollboard.backend.schemas.endpoints import Latency

MAX_FRAME_BYTES = 16 * 2**20
_DISTINCTIVE_TOKEN_LENGTH = 10
_CLOSE_SECONDS = 0.25
_SILENT_CLOSES = (CloseCode.NORMAL_CLOSURE, CloseCode.NO_STATUS_RCVD)
_OBJECTING_CLOSES = (
    CloseCode.UNSUPPORTED_DATA,
    CloseCode.INVALID_DATA,
    CloseCode.POLICY_VIOLATION,
    CloseCode.MESSAGE_TOO_BIG,
)
_FIRST_PRIVATE_CLOSE_CODE = 4000

# Every failure is raised to the caller; the library would also log it, with a traceback.
_socket_logger = logging.getLogger(f"{__name__}.sockets")
_socket_logger.setLevel(logging.CRITICAL)

Direction = Literal["sent", "received"]


class Traffic:
    """Thread-safe latency and error counts for the requests to one endpoint."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: list[float] = []
        self._errors = 0
        self.last_answer_at = 0.0

    def record_answer(self, seconds: float) -> None:
        with self._lock:
            self._seconds.append(seconds)
            self.last_answer_at = time.monotonic()

    def record_error(self) -> None:
        with self._lock:
            self._errors += 1

    def latency(self) -> Latency | None:
        """Summarise the requests since `take_metrics` was last called. None if none was answered."""
        with self._lock:
            seconds, errors = list(self._seconds), self._errors
        if not seconds:
            return None
        return Latency(
            median_seconds=median(seconds), max_seconds=max(seconds), requests=len(seconds), errors=errors
        )

    def take_metrics(self) -> dict[str, float]:
        """Return the metrics of the requests since the last call, and reset them.

        With no answers the latency is left out, rather than reported as 0.
        """
        with self._lock:
            seconds, errors, self._seconds, self._errors = self._seconds, self._errors, [], 0
        metrics = {"environment/requests": float(len(seconds)), "environment/errors": float(errors)}
        if seconds:
            metrics |= {
                "environment/latency_median": median(seconds),
                "environment/latency_max": max(seconds),
            }
        return metrics


@dataclass(frozen=True)
class Endpoint:
    """A server's address, its token, and how long to wait for it.

    `timeout_seconds` bounds one request and `deadline` all of them. `on_frame` is called with each websocket
    frame, with the token hidden.
    """

    url: str
    token: str | None = field(default=None, repr=False)
    timeout_seconds: float = 60.0
    deadline: float = math.inf  # On the monotonic clock.
    traffic: Traffic = field(default_factory=Traffic)
    on_frame: Callable[[Direction, str], None] = lambda *_: None

    def __post_init__(self) -> None:
        """Refuse to send a Hub token elsewhere. Every environment's or policy server's token passes here."""
        check_hub_token_destination("token", self.token, self.url)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def is_local(self) -> bool:
        """Whether the host is loopback, which a proxy could not reach."""
        return is_loopback(urlsplit(websocket_url(self.url)).hostname)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def is_out_of_time(self) -> bool:
        return self.seconds_left <= 0

    def seconds_to_wait(self) -> float:
        """Return the timeout for the next request. Raises `OutOfTime` past the deadline."""
        if (left := self.seconds_left) <= 0:
            raise OutOfTime("The time for these checks ran out.")
        return min(left, self.timeout_seconds)

    def hide_token(self, text: str) -> str:
        """Replace the token in `text`: servers may echo a request's headers, and what they say is stored."""
        if not self.token:
            return text
        for token in {self.token, json.dumps(self.token)[1:-1]}:
            text = text.replace(f"Bearer {token}", "Bearer [token]").replace(f'"{token}"', '"[token]"')
            # A short token may be part of an ordinary word, and replacing that would change a grade.
            text = text.replace(token, "[token]") if len(token) >= _DISTINCTIVE_TOKEN_LENGTH else text
        return text


def _in_plain_words(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({str(error.verify_message).rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return "no secure connection could be made. If the server has no TLS, give its address with http://"
    return str(error)


class OpenEnvSession:
    """One websocket connection to an OpenEnv server, opened on construction.

    Every failure is raised as an `EnvironmentFailure`. After a timeout or a drop the session stays closed.
    The socket's own thread answers pings while the model works.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._stack = endpoint, ExitStack()
        url = websocket_url(endpoint.url)
        try:
            connection = connect(
                url,
                additional_headers=endpoint.headers,
                proxy=None if endpoint.is_local else True,
                open_timeout=endpoint.seconds_to_wait(),
                close_timeout=_CLOSE_SECONDS,
                max_size=MAX_FRAME_BYTES,
                # A server whose step blocks its event loop answers no ping; the time-out covers a dead one.
                ping_timeout=None,
                logger=_socket_logger,
            )
            self._socket = self._stack.enter_context(connection)
        except (WebSocketException, OSError, ValueError) as error:
            message = endpoint.hide_token(f"Could not connect to {url}: {_in_plain_words(error)}.")
            if isinstance(error, InvalidStatus):
                raise HandshakeRefused(message, error.response.status_code) from None
            raise (TimedOut if isinstance(error, TimeoutError) else ConnectionTrouble)(message) from None
        self._is_open = True

    def reset(self, scenario: Scenario) -> StepResult:
        return self._observe("reset", {**scenario.reset_arguments, "seed": scenario.seed})

    def step(self, action: JsonObject) -> StepResult:
        return self._observe("step", action)

    def state(self) -> JsonObject:
        return parse_frame(self._request({"type": "state"}), "state")

    def close(self) -> None:
        if self._is_open:
            with suppress(WebSocketException, OSError):
                self._send({"type": "close"})
                # The server frees the slot and then closes, so after this the next session finds room.
                self._socket.recv(_CLOSE_SECONDS)
        self._drop()

    def _drop(self) -> None:
        self._is_open = False
        self._stack.close()

    def _observe(self, kind: str, data: JsonObject) -> StepResult:
        sent = time.perf_counter()
        answer = self._request({"type": kind, "data": data})
        seconds = time.perf_counter() - sent
        action = data if kind == "step" else None
        result = parse_step_result(parse_frame(answer, "observation", action), seconds)
        self._endpoint.traffic.record_answer(seconds)
        return result

    def _send(self, frame: JsonObject) -> None:
        text = json.dumps(frame)
        self._endpoint.on_frame("sent", self._endpoint.hide_token(text))
        self._socket.send(text)

    def _request(self, frame: JsonObject) -> str:
        if not self._is_open:
            raise ConnectionTrouble("The session is closed.")
        timeout = self._endpoint.seconds_to_wait()
        try:
            # A full server sends its error unasked and closes; that frame can still be read.
            with suppress(ConnectionClosed):
                self._send(frame)
            answer = self._endpoint.hide_token(self._socket.recv(timeout, decode=True))
        except TimeoutError:
            # The late answer would be read as the reply to the next request.
            self._drop()
            raise TimedOut(f"The server did not answer within {timeout:.3g} s.") from None
        except (WebSocketException, OSError) as error:
            self._drop()
            message = self._endpoint.hide_token(f"The connection was lost: {error}.")
            raise _classify_disconnect(error, message) from None
        self._endpoint.on_frame("received", answer)
        return answer


def _classify_disconnect(error: Exception, message: str) -> ConnectionTrouble:
    """Return `HungUp` if the server closed on purpose, and otherwise `ConnectionTrouble`.

    A crash, a restart or a broken network closes with another code, or with none.
    """
    if isinstance(error, ConnectionClosed) and error.rcvd is not None and error.rcvd_then_sent is not False:
        code = error.rcvd.code
        if code in (*_SILENT_CLOSES, *_OBJECTING_CLOSES) or code >= _FIRST_PRIVATE_CLOSE_CODE:
            return HungUp(message, names_action=code in _OBJECTING_CLOSES)
    return ConnectionTrouble(message)
