"""Starting one of Rollboard's modules as a process: to outlive its parent, or to answer its questions."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from rollboard.backend.core.own_secrets import child_environment


def module_command(module: str, *arguments: object, unbuffered: bool = False) -> list[str]:
    """With -P, a file in the working folder cannot stand in for a library."""
    options = ["-u", "-P"] if unbuffered else ["-P"]
    return [sys.executable, *options, "-m", module, *map(str, arguments)]


def start_detached(
    command: Sequence[str],
    folder: Path,
    log: BinaryIO,
    lock: TextIO,
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """It inherits the lock, so there is no moment at which it lives and looks dead."""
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


def how_it_ended(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"


class EndedWithoutAnswer(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"its process ended with status {status}")
        self.status = status


class Worker:
    """A process that answers each line of JSON with another. A question starts it if it is not running."""

    def __init__(self, module: str, **popen_options: Any) -> None:
        self._module, self._popen_options = module, popen_options
        self._process: subprocess.Popen[bytes] | None = None
        self._busy = threading.Lock()
        self._answered_at = 0.0

    def ask(self, question: object) -> Any:
        """Raises OSError if it cannot be started, and EndedWithoutAnswer."""
        with self._busy:
            process, line = self._running(), b""
            assert process.stdin and process.stdout
            try:
                with suppress(OSError, ValueError):  # It has died, or another thread has stopped it.
                    process.stdin.write(json.dumps(question).encode() + b"\n")
                    process.stdin.flush()
                    line = process.stdout.readline()
            finally:
                if not line:  # Also on an interrupt, or the next caller would get this answer.
                    self.stop()
            self._answered_at = time.monotonic()
        if not line:
            raise EndedWithoutAnswer(process.wait())
        return json.loads(line)

    def stop_if_idle(self, seconds: float) -> None:
        if time.monotonic() - self._answered_at > seconds and self._busy.acquire(blocking=False):
            self.stop()
            self._busy.release()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def _running(self) -> subprocess.Popen[bytes]:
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
