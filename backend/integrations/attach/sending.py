"""Send an outbox to a remote runner, from a thread that training never waits for."""

import http.client
import json
import logging
import threading
import time
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.integrations.attach.outbox import Outbox

logger = logging.getLogger("rollboard")

HEARTBEAT_SECONDS = 15.0
_POLL_SECONDS, _RETRY_SECONDS = 0.5, 3.0
_TIMEOUT_SECONDS = 30


def normalize_runner_url(url: str) -> str:
    """Return a runner's URL without a login or trailing slash, fit to store. Raises ValueError."""
    parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the runner's URL must be one such as http://127.0.0.1:8600")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def post_delivery(url: str, token: str, delivery: dict[str, Any]) -> int:
    """Post one delivery, and return how many events the runner has. Raises RollboardError.

    http.client follows no redirect and uses no proxy, so the token goes nowhere else.
    """
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        with closing(kind(parts.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", f"{parts.path}/api/deliveries", json.dumps(delivery).encode(), headers)
            response = connection.getresponse()
            content = response.read(2000)
        if response.status == http.client.OK:
            return int(content)
    except (OSError, http.client.HTTPException) as error:
        raise RollboardError(f"The runner at {url} does not answer: {error}") from None
    except ValueError:  # Its message may hold the token.
        raise RollboardError(
            f"The token is not one line of text, or {url} is not a Rollboard runner."
        ) from None
    if response.status == http.client.UNAUTHORIZED:
        raise RollboardError(f"The runner at {url} refused the token. Set ROLLBOARD_TOKEN to its own.")
    raise RollboardError(f"The runner at {url} answered HTTP {response.status}.")


class Sender:
    """A background thread that delivers an outbox, with heartbeats, and retries until it is closed.

    Once it has reached the runner, it also delivers what earlier trainers left for the same URL.
    """

    def __init__(self, outbox: Outbox, url: str, token: str) -> None:
        self._outbox, self._url, self._token = outbox, url, token
        self._last_contact, self._problem = 0.0, ""
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="rollboard", daemon=True)
        self._thread.start()

    def close(self, seconds: float) -> None:
        """Wait up to `seconds` for a last delivery, and warn if events are left on disk."""
        self._is_closing.set()
        self._thread.join(seconds)
        if self._outbox.path.exists():
            logger.warning(
                "Rollboard: events wait in %s. Send them with `rollboard sync`, with ROLLBOARD_URL=%s.",
                self._outbox.path,
                self._url,
            )

    def _work(self) -> None:
        has_sent_leftovers = False
        while not self._is_closing.wait(_RETRY_SECONDS if self._problem else _POLL_SECONDS):
            if self._deliver(self._outbox) and not has_sent_leftovers:
                others = Outbox.find_for_runner(self._outbox.path.parent, self._url)
                has_sent_leftovers = all(self._deliver(each) for each in others if each.is_abandoned)
        self._deliver(self._outbox)

    def _deliver(self, outbox: Outbox) -> bool:
        try:
            outbox.deliver(self._send, time.monotonic() > self._last_contact + HEARTBEAT_SECONDS)
        except (RollboardError, OSError, ValueError) as error:
            if not self._problem:
                logger.warning("Rollboard: events wait on disk, and training goes on. %s", error)
            self._problem = str(error)
            return False
        self._problem = ""
        return True

    def _send(self, delivery: dict[str, Any]) -> int:
        stored = post_delivery(self._url, self._token, delivery)
        self._last_contact = time.monotonic()
        return stored
