"""An episode's secret URL: making one, and keeping it from proxies, the log and the database."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

HOST = "127.0.0.1"
_SECRET = re.compile(r"episode-[0-9a-f]{32}")


def new_secret() -> str:
    """Return the random path segment that identifies one episode to the chat server."""
    return f"episode-{secrets.token_hex(16)}"


def hide_secrets(text: str) -> str:
    return _SECRET.sub("[episode]", text)


@contextmanager
def hide_secrets_in_logs() -> Iterator[None]:
    """Remove episode secrets from every log record made inside the block.

    HTTP clients log each URL, and an agent's logged exception may hold it.
    """
    create = logging.getLogRecordFactory()

    def create_clean(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = create(*arguments, **options)
        with suppress(Exception):  # A malformed record is for its handler to report.
            if _SECRET.search(message := record.getMessage()):
                record.msg, record.args = hide_secrets(message), ()
            if record.exc_info:
                record.exc_text = hide_secrets(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(create_clean)
    try:
        yield
    finally:
        logging.setLogRecordFactory(create)


@contextmanager
def bypass_proxy_for_loopback() -> Iterator[None]:
    """Add loopback to `no_proxy` inside the block, since agents make their own HTTP clients."""
    before = {name: os.environ.get(name) for name in ("no_proxy", "NO_PROXY")}
    listed = before["no_proxy"] or before["NO_PROXY"]
    for name, value in before.items():
        hosts = value or listed
        if hosts != "*":
            hosts = f"{hosts},{HOST}" if hosts else HOST
        os.environ[name] = hosts
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
