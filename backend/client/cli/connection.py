"""Finding a runner for a command, or being one."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollboard.backend.home import Home, runner_url
from rollboard.backend.inspector_client import InspectorClient


@contextmanager
def connect() -> Iterator[InspectorClient]:
    home = Home.from_environment()
    if url := runner_url(home):
        with InspectorClient(url, home.token()) as client:
            yield client
        return
    from rollboard.backend.api.servers import private_runner  # Slow to import.

    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        yield client
