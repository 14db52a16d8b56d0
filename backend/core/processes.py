"""Child processes: starting detached jobs, querying a worker over pipes, and killing what a job left."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import psutil

from rollboard.backend.core.home import RunFolder
from rollboard.backend.core.secrets import child_environment

_JOB_VARIABLE = "ROLLBOARD_JOB"
_KILL_TIMEOUT_SECONDS = 5.0


def module_command(module: str, *arguments: object, unbuffered: bool = False) -> list[str]:
    """Return the command that runs a module with this Python.

    It passes -P, so that a file in the working folder cannot shadow a library.
    """
    options = ["-u", "-P"] if unbuffered else ["-P"]
    return [sys.executable, *options, "-m", module, *map(str, arguments)]


def start_detached(
    command: Sequence[str],
    folder: Path,
    log: BinaryIO,
    lock: TextIO,
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start a process that outlives its parent, with its output going to `log`.

    It inherits the held `lock`, so there is no moment at which it is alive but looks dead.
    """
    return subprocess.Popen(
        command,
        cwd=folder,
        env={**child_environment(), **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        pass_fds=[lock.fileno()],
        start_new_session=True,
    )


def format_exit_status(code: int) -> str:
    """Describe a process's return code as an exit status or a signal."""
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"


class WorkerExited(Exception):
    """A `Worker`'s process exited before it answered a request."""

    def __init__(self, status: int) -> None:
        super().__init__(f"its process ended with status {status}")
        self.status = status


class Worker:
    """A child process that answers each line of JSON with another, one request at a time.

    A request starts it if it is not running. `stop` may be called from another thread to abort a request.
    """

    def __init__(self, module: str, **popen_options: Any) -> None:
        self._module, self._popen_options = module, popen_options
        self._process: subprocess.Popen[bytes] | None = None
        self._busy = threading.Lock()
        self._answered_at = 0.0

    def ask(self, request: object, on_event: Callable[[Any], None] = lambda _: None) -> Any:
        """Send a request and wait for its answer. Each line `{"event": ...}` before it goes to `on_event`.

        Raises OSError if the process cannot be started, and WorkerExited if it ends without answering.
        """
        with self._busy:
            process, line = self._ensure_started(), b""
            assert process.stdin and process.stdout
            try:
                with suppress(OSError, ValueError):  # It has died, or another thread has stopped it.
                    process.stdin.write(json.dumps(request).encode() + b"\n")
                    process.stdin.flush()
                    while (read := process.stdout.readline()).startswith(b'{"event":'):
                        on_event(json.loads(read)["event"])
                    line = read
            finally:
                if not line:  # Also on an interrupt, or the next caller would get this answer.
                    self.stop()
            self._answered_at = time.monotonic()
        if not line:
            raise WorkerExited(process.wait())
        return json.loads(line)

    def stop_if_idle(self, seconds: float) -> None:
        """Stop the process if it is not busy and its last answer is more than `seconds` old."""
        if time.monotonic() - self._answered_at > seconds and self._busy.acquire(blocking=False):
            self.stop()
            self._busy.release()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def _ensure_started(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                module_command(self._module),
                env=child_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                **self._popen_options,
            )
        return self._process


def job_marker(folder: RunFolder) -> dict[str, str]:
    """Return the environment variable that marks a job's processes. Its descendants inherit it."""
    return {_JOB_VARIABLE: str(folder.path.resolve())}


def _find_job_processes(folder: RunFolder) -> set[psutil.Process]:
    """Return the live processes that carry the job's marker, and their children, except the caller."""
    marker, found = job_marker(folder)[_JOB_VARIABLE], set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(_JOB_VARIABLE) == marker:
                found |= {process, *process.children(recursive=True)}
    return {each for each in found if each.pid != os.getpid() and _is_alive(each)}


def kill_job_processes(folder: RunFolder) -> None:
    """Kill all of a job's processes but the caller, in rounds, since one may start another meanwhile."""
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while (remaining := _find_job_processes(folder)) and time.monotonic() < deadline:
        for process in remaining:
            with suppress(psutil.Error):
                process.kill()
        while any(map(_is_alive, remaining)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
