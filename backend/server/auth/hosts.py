"""The Host and Origin checks, which stop other sites from reaching a server through a visitor's browser."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from rollboard.backend.core.urls import Authority, is_ip_address, is_loopback, parse_authority
from rollboard.backend.server.auth.refusals import refusal
from rollboard.backend.server.auth.settings import load_allowed_hosts

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class AllowedHosts:
    """The host names that a server answers to.

    Any site can point a name of its own at the server (DNS rebinding), so each name must be known.
    """

    listed: Sequence[Authority] = ()  # From ROLLBOARD_ALLOWED_HOSTS.
    own: Sequence[str] = ()  # The address that it listens on, and the machine's name.
    any_address: bool = False  # Allow any IP address.
    any_for_programs: bool = False  # Allow any name in a request that has no Origin header.

    @classmethod
    def of_dashboard(cls, host: str, has_login: bool) -> Self:
        """Return a dashboard's names. Only one with a login answers to the machine's name, or any IP."""
        return (
            cls(load_allowed_hosts(), _own_names(host), any_address=True)
            if has_login
            else cls(load_allowed_hosts())
        )

    @classmethod
    def of_runner(cls, host: str) -> Self:
        """Return a runner's names.

        On a network it cannot know its DNS names. So if none is listed, a request with no Origin header may
        use any: no web page has the runner's token.
        """
        listed = load_allowed_hosts()
        is_unnamed = not listed and not is_loopback(host)
        return cls(listed, _own_names(host), any_address=True, any_for_programs=is_unnamed)

    def allows(self, name: str) -> bool:
        is_known = name in self.own or any(name == each.name for each in self.listed)
        return is_known or is_loopback(name) or (self.any_address and is_ip_address(name))


def _own_names(host: str) -> list[str]:
    machine = socket.gethostname().lower()
    return [host.lower(), machine, machine.partition(".")[0]]


class HostCheck:
    """ASGI middleware that refuses an unknown Host with 400, and another site's Origin with 403."""

    def __init__(self, app: ASGIApp, names: AllowedHosts) -> None:
        self._app, self._names = app, names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app if scope["type"] == "lifespan" else self._app_for(scope)
        await app(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        host, origin = parse_authority(headers.get("host", "")), headers.get("origin")
        if host is None:
            return refusal(scope, 400, "The request's Host header is missing or malformed.")
        if not (self._names.allows(host.name) or (self._names.any_for_programs and origin is None)):
            return refusal(
                scope,
                400,
                f"Rollboard does not answer to the name {host.name}. "
                "If it is yours, add it to ROLLBOARD_ALLOWED_HOSTS where this server starts.",
            )
        if origin is not None:
            if not self._is_same_origin(origin, host):
                return refusal(
                    scope,
                    403,
                    "This request came from another site's page. Behind a proxy, add the name and any port "
                    "in the browser's address bar to ROLLBOARD_ALLOWED_HOSTS where this server starts.",
                )
            # If a proxy changed Host, Streamlit would refuse the page, after asking the internet who it is.
            MutableHeaders(scope=scope)["host"] = origin.partition("://")[2]
        return self._app

    def _is_same_origin(self, origin: str, host: Authority) -> bool:
        """Return whether `origin` is this server's. A page on another port of this machine is not."""
        scheme, _, rest = origin.partition("://")
        if (default := _DEFAULT_PORTS.get(scheme)) is None or (page := parse_authority(rest)) is None:
            return False
        return any(
            (each.name, each.port or default) == (page.name, page.port or default)
            for each in (host, *self._names.listed)
        )
