"""Signed cookies that say who is signed in. The key lives in memory, so a restart signs everyone out."""

import hashlib
import secrets
import socket
import time
from dataclasses import asdict, dataclass
from typing import Any

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.requests import HTTPConnection
from starlette.responses import Response

SESSION_SECONDS = 7 * 24 * 3600


class SignedCookie:
    """A cookie whose value is signed with a random key, and expires after `seconds`."""

    def __init__(self, name: str, seconds: int, path: str = "/") -> None:
        self._name, self._seconds, self._path = name, seconds, path
        self._signer = URLSafeTimedSerializer(
            secrets.token_bytes(32), signer_kwargs={"digest_method": hashlib.sha256}
        )

    def read(self, connection: HTTPConnection) -> Any:
        """Return the cookie's value, or None if it is missing, forged or expired."""
        signed = connection.cookies.get(self._cookie_name(connection), "")
        try:
            return self._signer.loads(signed, self._seconds)
        except BadData:
            return None

    def write(self, connection: HTTPConnection, response: Response, value: object, origin: str) -> None:
        # Lax, or a link from a chat and the way back from a provider would arrive without it.
        response.set_cookie(
            self._cookie_name(connection),
            self._signer.dumps(value),
            self._seconds,
            path=self._path,
            secure=origin.startswith("https:"),
            httponly=True,
            samesite="lax",
        )

    def remove(self, connection: HTTPConnection, response: Response) -> None:
        response.delete_cookie(self._cookie_name(connection), self._path, httponly=True)

    def _cookie_name(self, connection: HTTPConnection) -> str:
        """Return the cookie's name, which is different for each server.

        Browsers share cookies among a host's ports, and two tunnels may lead to two dashboards.
        """
        server = f"{socket.gethostname()} {connection.scope['server'][1]}"
        return f"{self._name}_{hashlib.sha256(server.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Session:
    """One sign-in, as its cookie holds it."""

    id: str
    user: str  # Empty for the password, which everyone shares.
    ends_at: float


class Sessions:
    """Begins, finds and ends sessions. The server remembers only those that were signed out."""

    def __init__(self) -> None:
        self._cookie = SignedCookie("rollboard_session", SESSION_SECONDS)
        self._signed_out: set[Session] = set()

    def find(self, connection: HTTPConnection) -> Session | None:
        """Return the connection's session, or None if it has no open one."""
        fields = self._cookie.read(connection)
        return session if fields and self.is_open(session := Session(**fields)) else None

    def is_open(self, session: Session) -> bool:
        return time.time() < session.ends_at and session not in self._signed_out

    def begin(self, connection: HTTPConnection, response: Response, user: str, origin: str) -> None:
        session = Session(secrets.token_urlsafe(16), user, time.time() + SESSION_SECONDS)
        self._cookie.write(connection, response, asdict(session), origin)

    def end(self, connection: HTTPConnection, response: Response) -> None:
        """Sign the connection's session out. Any copy of its cookie stops working too."""
        if session := self.find(connection):
            self._signed_out = {each for each in self._signed_out if each.ends_at > time.time()} | {session}
        self._cookie.remove(connection, response)
