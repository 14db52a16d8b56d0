"""A small OpenEnv client. Unlike the official one it never reconnects, so a drop cannot go unseen."""

import json
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, FiniteFloat, ValidationError
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from rollboard.backend.environments.base import ActionRefused, EnvironmentFailure, StepResult
from rollboard.backend.environments.slots import SessionSlots
from rollboard.backend.episodes import JsonObject, Scenario, require_storable
from rollboard.backend.urls import is_loopback, websocket_url

MAX_FRAME_BYTES = 16 * 2**20
_DISTINCTIVE_TOKEN_LENGTH = 12
# A server frees a slot a moment after its socket closes, so a full one is asked again.
_CAPACITY_WAITS = (0.05, 0.25, 1.0)


class _Observed(BaseModel):
    observation: Annotated[JsonObject, AfterValidator(require_storable)]
    reward: FiniteFloat | None = None
    done: bool = False


class _Refused(BaseModel):
    code: str = "UNKNOWN"
    message: str = ""


class _Frame(BaseModel):
    type: Literal["observation", "error"]
    data: JsonObject


class _ServerError(EnvironmentFailure):
    def __init__(self, refusal: _Refused) -> None:
        super().__init__(f"The server answered {refusal.code}: {refusal.message}")
        self.code = refusal.code


@dataclass(frozen=True)
class Endpoint:
    """An OpenEnv server."""

    url: str
    slots: SessionSlots
    token: str | None = field(default=None, repr=False)
    timeout_seconds: float = 60.0

    @property
    def capacity(self) -> int:
        return self.slots.capacity

    def open(self) -> "OpenEnvSession":
        return OpenEnvSession(self)


class OpenEnvSession:
    """One websocket and one episode. The socket's own thread answers pings while the model works."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._held = ExitStack()
        self._socket: ClientConnection | None = None

    def reset(self, scenario: Scenario) -> StepResult:
        for wait in _CAPACITY_WAITS:
            try:
                return self._start(scenario)
            except _ServerError as error:
                if error.code != "CAPACITY_REACHED":
                    raise
                time.sleep(wait)
        return self._start(scenario)

    def step(self, action: JsonObject) -> StepResult:
        try:
            return self._exchange("step", action)
        except _ServerError as error:
            # The second is how a server's custom validator says no.
            if error.code in ("VALIDATION_ERROR", "SESSION_ERROR"):
                raise ActionRefused(str(error)) from None
            raise

    def close(self) -> None:
        if self._socket is not None:
            with suppress(WebSocketException, OSError):
                self._socket.send('{"type": "close"}')
        self._drop()

    def _drop(self) -> None:
        self._socket = None
        self._held.close()

    def _start(self, scenario: Scenario) -> StepResult:
        self.close()
        url, token = websocket_url(self._endpoint.url), self._endpoint.token
        self._held.enter_context(self._endpoint.slots.take())
        try:
            connection = connect(
                url,
                additional_headers={"Authorization": f"Bearer {token}"} if token else None,
                proxy=None if is_loopback(urlsplit(url).hostname) else True,
                open_timeout=self._endpoint.timeout_seconds,
                close_timeout=1,
                max_size=MAX_FRAME_BYTES,
            )
            self._socket = self._held.enter_context(connection)
        except (WebSocketException, OSError) as error:
            self._drop()
            raise EnvironmentFailure(self._hide_token(f"Could not connect to {url}: {error}")) from None
        return self._exchange("reset", {**scenario.reset_arguments, "seed": scenario.seed})

    def _exchange(self, kind: str, data: JsonObject) -> StepResult:
        raw = self._request(json.dumps({"type": kind, "data": data}))
        try:
            frame = _Frame.model_validate_json(self._hide_token(raw))
            if frame.type == "error":
                raise _ServerError(_Refused.model_validate(frame.data))
            observed = _Observed.model_validate(frame.data)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
            raise EnvironmentFailure(f"The server's answer is not an OpenEnv frame: {cause}") from None
        return StepResult(observed.observation, observed.reward, observed.done)

    def _request(self, frame: str) -> str:
        if self._socket is None:
            raise EnvironmentFailure("The session is closed.")
        timeout = self._endpoint.timeout_seconds
        try:
            # A full server sends its error unasked and closes; that frame can still be read.
            with suppress(ConnectionClosed):
                self._socket.send(frame)
            return self._socket.recv(timeout, decode=True)
        except TimeoutError:
            # The late answer would be read as the reply to the next request.
            self._drop()
            raise EnvironmentFailure(f"The server did not answer within {timeout:g} s.") from None
        except (WebSocketException, OSError) as error:
            self._drop()
            raise EnvironmentFailure(self._hide_token(f"The connection was lost: {error}")) from None

    def _hide_token(self, text: str) -> str:
        """Servers may echo a request's headers, and what they say is stored."""
        token = self._endpoint.token
        if not token:
            return text
        text = text.replace(f"Bearer {token}", "Bearer [token]")
        # A short token may also be an ordinary word, and replacing that would change what is graded.
        return text.replace(token, "[token]") if len(token) >= _DISTINCTIVE_TOKEN_LENGTH else text
