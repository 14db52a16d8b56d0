"""Requests to a runner, and its refusals as errors."""

import ssl
from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from rollboard.backend.errors import BadInput, NotFound, RollboardError, RunnerUnreachable
from rollboard.backend.home import Home, runner_url
from rollboard.backend.spec import MAX_CHECK_SECONDS
from rollboard.backend.urls import is_loopback

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Transport:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """What is left out comes from ROLLBOARD_URL and ROLLBOARD_TOKEN, else from the data folder."""
        url = url or runner_url(Home.from_environment())
        if url is None:
            raise RunnerUnreachable(
                "No runner is up. Start one with `rollboard serve`, or set ROLLBOARD_URL."
            )
        token = token or Home.from_environment().token()
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise BadInput(f"The runner's URL is not usable: {error}.") from None
        if (
            address.scheme not in ("http", "https")
            or not address.host
            or not 0 < (address.port or 80) < 2**16
        ):
            raise BadInput("The runner's URL is not usable: expected one such as http://127.0.0.1:8600.")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        is_local = is_loopback(address.host)
        # On one machine, compressing an answer takes longer than sending it.
        encoding = {"Accept-Encoding": "identity"} if is_local else {}
        self._http = httpx.Client(
            base_url=f"{self.url}/api",
            headers={"Authorization": f"Bearer {token}", **encoding},
            trust_env=not is_local,
            # Loading the certificates is slow. Plain HTTP gets a strict context that trusts none.
            verify=True if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def _call(self, result: type[T], method: str, path: str, body: object = None, **query: Any) -> T:
        response = self._request(method, path, body, **query)
        try:
            parsed: T = _adapter(result).validate_json(response.content)
        except ValidationError:
            raise RollboardError(f"{self.url} did not answer as this version of Rollboard does.") from None
        return parsed

    def _request(self, method: str, path: str, body: object = None, **query: Any) -> httpx.Response:
        params = {name: value for name, value in query.items() if value is not None}
        # A request with settings in it may wait for a preflight.
        timeout = httpx.Timeout(60 if body is None else 60 + MAX_CHECK_SECONDS, connect=5)
        try:
            response = self._http.request(method, path, params=params, json=body, timeout=timeout)
        except httpx.TransportError as error:
            raise RunnerUnreachable(f"The runner at {self.url} does not answer: {error}") from None
        except (ValueError, httpx.InvalidURL) as error:
            raise BadInput(f"The request cannot be sent: {error}.") from None
        if response.is_success:
            return response
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            raise RollboardError(f"The runner at {self.url} answered HTTP {response.status_code}.") from None
        if response.status_code == httpx.codes.NOT_FOUND:
            raise NotFound(detail)
        raise BadInput(detail) if response.is_client_error else RollboardError(detail)
