"""The HTTP layer under `Client`: finding a runner, sending requests and turning failures into errors."""

import logging
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError

from rollboard.backend.config.spec import MAX_CHECK_SECONDS
from rollboard.backend.core import versions
from rollboard.backend.core.errors import (
    BadInput,
    NotFound,
    RollboardError,
    RunnerUnreachable,
    TokenRefused,
    VersionMismatch,
)
from rollboard.backend.core.home import Home, runner_url
from rollboard.backend.core.urls import is_header_safe, is_loopback

logger = logging.getLogger(__name__)

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_GATEWAY_ERRORS = (502, 503, 504)
_NO_SUCH_ROUTE = ("Not Found", "Method Not Allowed")  # The framework's words. Ours name what is missing.
_HEALTH = "/health"
# These cost a runner nothing, so silence means a dead link, and a page should say so soon.
_SHORT_TIMEOUTS = dict.fromkeys([_HEALTH, "/inspector/store-version"], 10)
_CHUNK_BYTES = 2**20
_UPLOAD_SECONDS = 3600


def resource_path(kind: Literal["run", "sweep"], reference: str) -> str:
    """Return the route of a run or a sweep. Raises `NotFound` for a name that would change the path."""
    if "/" in reference or not reference.strip("."):
        raise NotFound(f"{reference!r} cannot name a {kind}. Give its id; `rollboard {kind}s` lists them.")
    return f"/{kind}s/{quote(reference, errors='replace')}"


def run_path(run: str) -> str:
    return resource_path("run", run)


class Transport:
    """An authenticated connection to a runner. Every failed request raises a `RollboardError`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Set up a connection to the runner at `url`. No request is sent yet.

        `url` defaults to ROLLBOARD_URL, else to the runner that is up for the data folder; with neither,
        `RunnerUnreachable` is raised. `token` defaults to ROLLBOARD_TOKEN, else to the token in the data
        folder.
        """
        url = url or runner_url(Home.from_environment())
        if url is None:
            raise RunnerUnreachable(
                "No runner is up. Start one with `rollboard serve`, or set ROLLBOARD_URL."
            )
        token = (token or Home.from_environment().token()).strip()
        if not is_header_safe(token):
            raise BadInput("The runner's token must be one line of printable ASCII characters.")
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
        self.runner_version: str | None = None  # As of its last response.
        is_local = is_loopback(address.host)
        # On one machine, compressing a response takes longer than sending it.
        encoding = {"Accept-Encoding": "identity"} if is_local else {}
        self._http = httpx.Client(
            base_url=f"{self.url}/api",
            headers={"Authorization": f"Bearer {token}", **encoding},
            trust_env=not is_local,
            # Loading the certificates is slow. Plain HTTP gets a strict context that trusts none.
            verify=True if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            event_hooks={"response": [self._check_response]},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @property
    def version_warning(self) -> str | None:
        """A warning if the runner's release may not understand everything that this one asks, else None."""
        if self.runner_version is None or versions.is_same_series(self.runner_version):
            return None
        return versions.format_mismatch(self.url, self.runner_version)

    def _call(self, result: type[T], method: str, path: str, body: object = None, **query: Any) -> T:
        """Send a request, and parse its JSON response as the type `result`."""
        return self._parse(result, self._request(method, path, body, **query))

    def _parse(self, result: type[T], response: httpx.Response) -> T:
        try:
            parsed: T = _adapter(result).validate_json(response.content)
        except ValidationError:
            raise self._mismatch_error() from None
        return parsed

    def _request(self, method: str, path: str, body: object = None, **query: Any) -> httpx.Response:
        params = {name: value for name, value in query.items() if value is not None}
        # A request with settings in it may wait for a preflight.
        seconds = _SHORT_TIMEOUTS.get(path, 60) if body is None else 60 + MAX_CHECK_SECONDS
        with self._translate_errors():
            response = self._http.request(
                method, path, params=params, json=body, timeout=httpx.Timeout(seconds, connect=5)
            )
        if not response.is_success:
            raise self._error_for(response)
        return response

    def _upload(self, result: type[T], path: str, file: IO[bytes], /, **query: Any) -> T:
        """POST a file from its start, with a long timeout: the runner may take long to read it."""
        headers = {
            "Content-Length": str(file.seek(0, os.SEEK_END)),
            "Content-Type": "application/octet-stream",
        }
        file.seek(0)
        with self._translate_errors():
            response = self._http.post(
                path,
                params={name: value for name, value in query.items() if value is not None},
                content=iter(lambda: file.read(_CHUNK_BYTES), b""),
                headers=headers,
                timeout=httpx.Timeout(_UPLOAD_SECONDS, connect=5),
            )
        if not response.is_success:
            raise self._error_for(response)
        return self._parse(result, response)

    def _stream(self, path: str, **query: Any) -> Iterator[bytes]:
        """Yield a large response in chunks, as it arrives."""
        with self._translate_errors(), self._http.stream("GET", path, params=query, timeout=60) as response:
            if not response.is_success:
                response.read()
                raise self._error_for(response)
            yield from response.iter_bytes(_CHUNK_BYTES)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.DecodingError) as error:
            raise RunnerUnreachable(f"The runner at {self.url} does not answer: {error}") from None
        except (ValueError, httpx.InvalidURL) as error:
            raise BadInput(f"The request cannot be sent: {error}.") from None

    def _check_response(self, response: httpx.Response) -> None:
        """Check each response, a download too, for the version, a proxy's error or a bad token."""
        status, version = response.status_code, response.headers.get(versions.VERSION_HEADER)
        if version is not None:
            self._record_version(version)
        elif status in _GATEWAY_ERRORS:
            raise RunnerUnreachable(
                f"The runner at {self.url} does not answer: a proxy in front of it says HTTP {status}."
            )
        if status == httpx.codes.UNAUTHORIZED:
            is_missing = os.environ.get("ROLLBOARD_URL") and not os.environ.get("ROLLBOARD_TOKEN", "").strip()
            cause = "wants its token, and ROLLBOARD_TOKEN is not set" if is_missing else "refused the token"
            raise TokenRefused(
                f"The runner at {self.url} {cause}. Set ROLLBOARD_TOKEN to the runner's own: the content "
                "of the file named token in its data folder, unless it was started with that variable."
            )
        if version is None and response.is_success and not response.url.path.endswith(f"/api{_HEALTH}"):
            self._fetch_version(once=True)

    def _fetch_version(self, once: bool = False) -> None:
        """Ask the health route for the runner's version, since the first releases send no header."""
        if not (once and self.runner_version):
            with suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
                self._record_version(
                    self._http.get(_HEALTH, timeout=_SHORT_TIMEOUTS[_HEALTH]).json()["version"]
                )

    def _record_version(self, version: str) -> None:
        if version != self.runner_version and versions.parse_release(version):
            self.runner_version = version
            if warning := self.version_warning:
                logger.warning(warning)

    def _error_for(self, response: httpx.Response) -> RollboardError:
        status = response.status_code
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            if response.has_redirect_location:
                return BadInput(
                    f"{self.url} redirects to {response.headers['location'][:200]}, and the token is not "
                    "sent on. Set ROLLBOARD_URL to the runner's final address."
                )
            if status in (404, 405):
                return self._mismatch_error()
            return RollboardError(f"The runner at {self.url} answered HTTP {status}.")
        if detail in _NO_SUCH_ROUTE:
            return self._mismatch_error()
        if status == httpx.codes.NOT_FOUND:
            return NotFound(detail)
        if status == httpx.codes.UNPROCESSABLE_ENTITY and self.version_warning:
            return BadInput(f"{detail}\nThe cause may be a difference in versions. {self.version_warning}")
        return BadInput(detail) if response.is_client_error else RollboardError(detail)

    def _mismatch_error(self) -> RollboardError:
        """Return the error for a response that cannot be parsed, or a route that is missing."""
        self._fetch_version()
        if self.runner_version is None:
            return RollboardError(
                f"What answers at {self.url} is not a Rollboard runner. Check ROLLBOARD_URL."
            )
        mismatch = versions.format_mismatch(self.url, self.runner_version)
        return VersionMismatch(f"The runner did not answer as this version of Rollboard expects. {mismatch}")
