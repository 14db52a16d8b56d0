"""Finding a runner for a command, or being one."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollboard.backend.client import Client, runner_url
from rollboard.backend.home import Home


@contextmanager
def connect() -> Iterator[Client]:
    home = Home.from_environment()
    if url := runner_url(home):
        with Client(url, home.token()) as client:
            yield client
        return
    from rollboard.backend.api.servers import private_runner  # Slow to import.

    with private_runner(home) as url, Client(url, home.token()) as client:
        yield client
