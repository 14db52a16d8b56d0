"""Commands that run a server."""

import os
import sys
import threading
from contextlib import suppress
from importlib.resources import files
from typing import Annotated

import typer

from rollboard.backend.core import locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

Host = Annotated[str, typer.Option(help="The address to listen on.")]


def serve(
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the first free one from 8501.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser.")] = True,
) -> None:
    """Open the dashboard. It runs the jobs too, unless ROLLBOARD_URL names a runner elsewhere.

    Off loopback it needs a login: set ROLLBOARD_PASSWORD, or ROLLBOARD_OIDC_ISSUER for single sign-on.
    """
    from rollboard.backend.client.transport import Transport
    from rollboard.backend.core.files import load_private_token
    from rollboard.backend.server.api.app import already_up_error
    from rollboard.backend.server.api.servers import listen
    from rollboard.backend.server.auth.settings import load_login_settings
    from rollboard.backend.server.settings import link_shared_folder, load_settings
    from rollboard.backend.server.store import open_database

    # Checked here too, because a refusal inside Streamlit's server comes with a traceback.
    load_login_settings(host)
    listen(host, port or 0).close()
    home = Home.from_environment()
    token = load_private_token(home)
    if url := os.environ.get("ROLLBOARD_URL"):
        with Transport(url, token):
            pass  # It refuses a malformed URL. A runner that is down is waited for.
    else:
        if locks.read_holder_note(home.runner_lock):
            raise already_up_error(home)
        open_database(home).close()
        if shared := load_settings(home).shared_folder:
            link_shared_folder(home, shared)
    # -P keeps the user's folder off the import path.
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(files("rollboard") / "launcher.py")]
    command += [f"--server.address={host}", *([] if port is None else [f"--server.port={port}"])]
    os.execv(sys.executable, command if browser else [*command, "--server.headless=true"])


def runner(host: Host = "127.0.0.1", port: Annotated[int, typer.Option(min=0, max=65535)] = 8600) -> None:
    """Serve the API and run the queue, without the dashboard."""
    from rollboard.backend.server.api.servers import serve_runner

    serve_runner(Home.from_environment(), host, port)


def environment(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A bundled task's name.")] = "bank",
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_sessions: Annotated[int, typer.Option(min=1, max=256, help="Sessions at once.")] = 64,
) -> None:
    """Serve a bundled environment to any OpenEnv client."""
    from rollboard.backend.envs.openenv.server import serve_simulator
    from rollboard.backend.envs.registry import find_task
    from rollboard.backend.server.api.servers import listen

    simulator = find_task(task).simulator
    if simulator is None:
        raise BadInput(f"The task {task} has no environment of its own.")
    with serve_simulator(simulator, max_sessions, listen(host, port)) as url, suppress(KeyboardInterrupt):
        print(f"The {task} environment is at {url}", flush=True)
        threading.Event().wait()
