"""Sending a job's events to the runner too, for a shared folder that shows writes late."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollboard.backend.integrations.attach.outbox import whole_lines

EVENTS_URL, JOB_TOKEN = "ROLLBOARD_JOB_EVENTS_URL", "ROLLBOARD_JOB_TOKEN"
_PAUSE_SECONDS = 0.5


@contextmanager
def forwarding(events: Path) -> Iterator[None]:
    """The file stays the record: what cannot be sent is read from there."""
    if not os.environ.get(EVENTS_URL):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_forward, args=(events, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _forward(events: Path, done: threading.Event) -> None:
    import httpx  # Most keepers do without its memory.

    headers = {"Authorization": f"Bearer {os.environ[JOB_TOKEN]}", "Content-Type": "application/json"}
    offset, is_last = 0, False
    with httpx.Client(headers=headers, timeout=10, trust_env=False) as http:
        while not is_last:
            is_last = done.wait(_PAUSE_SECONDS)
            with suppress(httpx.HTTPError, OSError):
                while lines := whole_lines(events, offset):
                    http.post(os.environ[EVENTS_URL], content=b"[%b]" % b",".join(lines)).raise_for_status()
                    offset += sum(map(len, lines))
