"""Starting, watching and signalling jobs on this machine."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from rollboard.backend import locks
from rollboard.backend.home import RunFolder


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "ROLLBOARD_TOKEN"}


class LocalExecutor:
    """Keeps nothing that matters in memory, so a new runner takes over the jobs of an old one."""

    def __init__(self) -> None:
        self._children: dict[RunFolder, subprocess.Popen[bytes]] = {}

    def start(self, folder: RunFolder) -> None:
        # The job inherits the lock, so there is no moment at which it lives and looks dead.
        lock = locks.try_hold(folder.lock, patience_seconds=1)
        if lock is None:
            raise OSError("this run already has a job")
        with lock, folder.log.open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-u", "-m", "rollboard.backend.jobs", str(folder.path)],
                cwd=folder.path,
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(str(child.pid))
        self._children[folder] = child

    def is_alive(self, folder: RunFolder) -> bool:
        return locks.holders_note(folder.lock) is not None

    def pid(self, folder: RunFolder) -> int | None:
        note = locks.holders_note(folder.lock)
        return int(note) if note else None

    def ask_to_stop(self, folder: RunFolder) -> None:
        self._signal(folder, signal.SIGTERM)

    def kill(self, folder: RunFolder) -> None:
        self._signal(folder, signal.SIGKILL)

    def exit_code(self, folder: RunFolder) -> int | None:
        """Of a job that has ended; known only to the runner that started it."""
        with suppress(KeyError, subprocess.TimeoutExpired):
            return self._children[folder].wait(timeout=1)
        return None

    def reap(self) -> None:
        self._children = {folder: child for folder, child in self._children.items() if child.poll() is None}

    def _signal(self, folder: RunFolder, number: signal.Signals) -> None:
        if (pid := self.pid(folder)) is not None:
            with suppress(ProcessLookupError):
                os.killpg(pid, number)
