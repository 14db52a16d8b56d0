"""Connecting a command to a runner."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.core.home import Home, runner_url


@contextmanager
def connect() -> Iterator[InspectorClient]:
    """Yield a client of the runner that is up or, if none is, of a private one that lasts for the block."""
    home = Home.from_environment()
    if url := runner_url(home):
        with InspectorClient(url, home.token()) as client:
            yield client
        return
    from rollboard.backend.server.api.servers import private_runner  # Slow to import.

    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        yield client
