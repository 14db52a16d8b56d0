"""The dashboard's server: the pages, the API and the supervisor in one process.

`app.py` and `launcher.py` pass `main` and `server_options()` to `st.App`.
"""

import gc
import os
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib import import_module
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from starlette.routing import Mount

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.urls import local_url
from rollboard.backend.server.api.app import announce_runner, attach_runner, create_api
from rollboard.backend.server.api.servers import set_nodelay_on_port, warn_of_plain_http
from rollboard.backend.server.auth.gate import LoginGate
from rollboard.backend.server.auth.hosts import AllowedHosts, HostCheck
from rollboard.backend.server.auth.settings import load_login_settings
from rollboard.pages import manual
from rollboard.pages.data import downloads
from rollboard.pages.main import main as main


def _warm_up() -> None:
    """Import what the first page would otherwise wait for, then exempt it all from garbage collection."""
    for module in ("scipy.special", "pandas.io.formats.style", "pyarrow", "plotly.io", "plotly.tools"):
        import_module(module)
    gc.freeze()


def server_options() -> dict[str, Any]:
    """Return the keyword arguments for `st.App`: the lifespan, the routes and the middleware.

    With ROLLBOARD_URL set the runner is elsewhere, so no API is mounted and no supervisor starts. Exits with
    status 2 if the login settings are not usable.
    """
    api = None if os.environ.get("ROLLBOARD_URL") else create_api()
    host = st.get_option("server.address") or "0.0.0.0"
    try:
        login = load_login_settings(host)
    except BadInput as error:  # Streamlit would show it under a traceback.
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        url = local_url(host, st.get_option("server.port"))
        set_nodelay_on_port(st.get_option("server.port"))
        with ExitStack() as stack:
            if api is not None:
                home = Home.from_environment()
                stack.enter_context(announce_runner(home, url))
                stack.enter_context(attach_runner(api, home))
            _warm_up()
            print(f"Rollboard is at {url}\nCtrl+C closes the dashboard. Started runs go on.", flush=True)
            warn_of_plain_http(host, "the login")
            if not st.get_option("server.headless"):
                # Streamlit opens a browser for a plain script, but not for an st.App.
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            yield

    mount = None if api is None else Mount("/api", api)
    return {
        "lifespan": lifespan,
        "routes": [*([mount] if mount else []), *downloads.ROUTES, *manual.ROUTES],
        "middleware": [
            Middleware(HostCheck, AllowedHosts.of_dashboard(host, has_login=login is not None)),
            Middleware(LoginGate, login, mount),
        ],
    }
