"""Serving the API without the dashboard."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount

from rollboard.backend.api.app import announced, backed_by, create_api
from rollboard.backend.errors import BadInput
from rollboard.backend.home import Home
from rollboard.backend.urls import local_url


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None


def _server(api: FastAPI) -> uvicorn.Server:
    app = Starlette(routes=[Mount("/api", api)])
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
    )


def serve_runner(home: Home, host: str, port: int) -> None:
    api = create_api()
    with listen(host, port) as listener:
        url = local_url(host, listener.getsockname()[1])
        with announced(home, url), backed_by(api, home):
            print(f"The runner for {home.path} is at {url}", flush=True)
            _server(api).run([listener])


@contextmanager
def private_runner(home: Home) -> Iterator[str]:
    """A runner for one command alone, on a free loopback port."""
    api = create_api()
    with backed_by(api, home), listen("127.0.0.1", 0) as listener:
        url, server = local_url(*listener.getsockname()), _server(api)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
