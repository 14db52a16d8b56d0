"""A script's process, in any interpreter: it can import Rollboard, and its output goes to the run's log."""

import io
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from rollboard.backend.core.processes import format_exit_status
from rollboard.backend.core.secrets import make_redactor

_LAST_OUTPUT_SECONDS = 2.0  # A process that the script left behind may hold its output open.
_LINE_CHARACTERS = 2**20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class ScriptProcess:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self._last_lines: deque[str] = deque(maxlen=5)

    def signal(self, number: int) -> None:
        """Signal the script, and the processes that it started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def describe_exit(self, subject: str) -> str:
        """Say how it ended, with the last lines that it printed."""
        code = self.process.returncode
        hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
        return "\n".join([f"{subject} ended with {format_exit_status(code)}.{hint}", *self._last_lines])

    def logged_lines(self) -> Iterator[str]:
        """Yield each line of its output without colours or secrets, having written it to the log."""
        assert self.process.stdout is not None
        redact, text = make_redactor(), io.TextIOWrapper(self.process.stdout, "utf-8", "replace", newline="")
        for printed in iter(lambda: text.readline(_LINE_CHARACTERS), ""):
            line = redact(_COLOUR.sub("", printed))
            if line.endswith("\n"):  # The rest are a progress bar's redraws.
                with suppress(OSError):
                    sys.stdout.buffer.write(line.encode())
                if line.strip():
                    self._last_lines.append(line.rstrip()[-300:])
            yield line


@contextmanager
def open_script(
    command: list[str],
    folder: Path,
    variables: Mapping[str, str],
    read: Callable[[Iterator[str]], object] = lambda lines: deque(lines, maxlen=0),
) -> Iterator[ScriptProcess]:
    """Start a command in `folder`, in a process group of its own. A thread gives its lines to `read`."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as importable:
        # So that any interpreter finds Rollboard's modules, without an install.
        Path(importable, "rollboard").symlink_to(str(files("rollboard")))
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), importable]))
        own = {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ, **variables, **own},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        script = ScriptProcess(process)
        reader = threading.Thread(target=read, args=(script.logged_lines(),), daemon=True)
        reader.start()
        yield script
    reader.join(_LAST_OUTPUT_SECONDS)
