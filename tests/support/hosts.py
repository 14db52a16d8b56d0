"""Test servers, with proxies, tunnels and network namespaces to put around them."""

import asyncio
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
import pytest

from rollboard.backend.core.home import Home
from rollboard.backend.core.versions import VERSION_HEADER
from support.processes import ROLLBOARD, environment, wait_until

PASSWORD = "correct horse & battery é"
SERVE = [*ROLLBOARD, "serve", "--no-browser"]
RUNNER = [*ROLLBOARD, "runner"]
_CANNOT_ISOLATE = "This system gives a user no network namespace."


def new_home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("home"))


@contextmanager
def running_server(home, program, port=0, **variables):
    """Start a server, and yield its URL. The test fails if the server logs a traceback."""
    log = home.path / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*map(str, program), "--port", str(port)],
            env=environment(home, **variables),
            cwd=home.path,
            stdout=output,
            stderr=output,
        )

    def url_once_up():
        assert process.poll() is None, log.read_text()
        if found := re.search(r" is at (http\S+)\n", log.read_text()):
            with suppress(httpx.TransportError):
                return httpx.get(f"{found[1]}/api/health", trust_env=False) and found[1]
        return None

    try:
        yield wait_until(url_once_up)
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()


def port_of(url):
    return httpx.URL(url).port


@contextmanager
def http_server(answer):
    """Serve `answer(request, body)`, which returns a status, headers and content. Yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, headers, content = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            with suppress(OSError):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class FaultyProxy:
    """A proxy in front of a real runner. It can fail as a gateway does, or report another release."""

    def __init__(self):
        self.status, self.version, self.has_header = None, None, True
        self.answers, self.requested_paths = {}, []

    @contextmanager
    def in_front_of(self, runner):
        with httpx.Client(base_url=runner, trust_env=False, timeout=120) as http:
            self._http = http
            with http_server(self._answer) as self.url:
                yield self

    def _answer(self, request, body):
        self.requested_paths.append(path := request.path.partition("?")[0])
        if self.status:
            return self.status, {"Content-Type": "text/html"}, b"<h1>The gateway failed</h1>"
        real = self._http.request(request.command, request.path, headers=dict(request.headers), content=body)
        version = self.version or real.headers[VERSION_HEADER]
        status, content = self.answers.get(path, (real.status_code, real.content))
        if path == "/api/health":
            content = content.replace(real.headers[VERSION_HEADER].encode(), version.encode())
        return status, {VERSION_HEADER: version} if self.has_header else {}, content


@contextmanager
def tunnel(target, tls=None):
    """Yield a port that forwards to `target`, as `ssh -L` does, or a TLS proxy that changes no header."""

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port_of(target))
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async def serve():
        server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
        ports.append(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(done.wait)
        server.close()

    ports, done = [], threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield wait_until(lambda: ports)[0]
    finally:
        done.set()
        thread.join()


def in_own_network(module, *arguments):
    """Run a module of this package with loopback as its only interface, and return its output."""
    isolated = ["unshare", "-rn", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
    try:
        subprocess.run([*isolated, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(_CANNOT_ISOLATE)
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    result = subprocess.run(
        [*isolated, sys.executable, "-m", f"support.{module}", *map(str, arguments)],
        env={**variables, "PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-20_000:]
    return result.stdout


def require_own_network():
    assert {name for name, state in psutil.net_if_stats().items() if state.isup} == {"lo"}
