"""Listening sockets, and the uvicorn servers that host the API without the dashboard."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.urls import is_loopback, local_url
from rollboard.backend.server.api.app import announce_runner, attach_runner, create_api
from rollboard.backend.server.auth.hosts import AllowedHosts, HostCheck


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise BadInput. Port 0 picks a free port."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    _set_nodelay(listener)
    return listener


def _set_nodelay(listener: socket.socket) -> None:
    """Turn off Nagle's algorithm, which holds a response's body 40 ms behind its headers.

    asyncio does this only on the sockets that it creates.
    """
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def set_nodelay_on_port(port: int) -> None:
    """Turn off Nagle's algorithm on this process's sockets on `port`.

    Streamlit does not expose its listener, so it is found among the process's open files.
    """
    for entry in Path("/dev/fd").glob("[0-9]*"):
        with suppress(OSError):
            if entry.is_socket():
                with socket.socket(fileno=os.dup(int(entry.name))) as found:
                    if found.family in (socket.AF_INET, socket.AF_INET6) and found.getsockname()[1] == port:
                        _set_nodelay(found)


def warn_of_plain_http(host: str, secret: str) -> None:
    """Print a warning, unless `host` is loopback, that `secret` crosses the network unencrypted."""
    if not is_loopback(host):
        print(
            f"It listens on {host} without TLS, so {secret} can be read on the network. "
            "Put it behind a TLS proxy, or use an SSH tunnel.",
            file=sys.stderr,
        )


def _server(api: FastAPI, names: AllowedHosts) -> uvicorn.Server:
    app = Starlette(routes=[Mount("/api", api)], middleware=[Middleware(HostCheck, names)])
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    )


def serve_runner(home: Home, host: str, port: int) -> None:
    """Serve the API until interrupted. This is `rollboard runner`."""
    api, names = create_api(), AllowedHosts.of_runner(host)
    with listen(host, port) as listener:
        url = local_url(host, listener.getsockname()[1])
        with announce_runner(home, url), attach_runner(api, home):
            print(f"The runner for {home.path} is at {url}", flush=True)
            warn_of_plain_http(host, "its token")
            _server(api, names).run([listener])


@contextmanager
def private_runner(home: Home) -> Iterator[str]:
    """Serve the API in a thread, on a free loopback port, and yield its URL.

    It is for one command's own use, so other commands and pages are not told of it.
    """
    api = create_api()
    with attach_runner(api, home), listen("127.0.0.1", 0) as listener:
        url, server = local_url(*listener.getsockname()), _server(api, AllowedHosts())
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
