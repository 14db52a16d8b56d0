"""The data folder and what lies where in it."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollboard.backend.core import locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import decode
from rollboard.backend.core.urls import fits_a_header, server_key


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def order(self) -> Path:
        return self.path / "job.json"

    @property
    def lock(self) -> Path:
        return self.path / "job.lock"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def trained_on(self) -> Path:
        return self.path / "trained-on.txt"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def exports(self) -> Path:
        return self.path / "exports"

    @property
    def output(self) -> Path:
        """A script's working folder."""
        return self.path / "output"

    @property
    def reserve(self) -> Path:
        """Room that a job gives up when the disk is full, so that the cause can still be written."""
        return self.path / "job.reserve"

    def events(self, attempt: int) -> Path:
        return self.path / f"events-{attempt}.jsonl"

    def script_events(self, attempt: int) -> Path:
        return self.path / f"script-{attempt}.jsonl"

    def stop_request(self, attempt: int) -> Path:
        return self.path / f"stop-{attempt}"

    def ending(self, attempt: int) -> Path:
        """How the job's process ended, in words."""
        return self.path / f"ending-{attempt}.txt"


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def from_environment(cls) -> "Home":
        path = Path(os.environ.get("ROLLBOARD_HOME") or _platforms_folder()).expanduser().absolute()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"Cannot keep data in {path}: {error.strerror}. Set ROLLBOARD_HOME to a folder."
            ) from None
        if not os.access(path, os.W_OK):
            raise BadInput(f"Cannot write to {path}. Set ROLLBOARD_HOME to a folder of your own.")
        return cls(path)

    @property
    def database(self) -> Path:
        return self.path / "rollboard.db"

    @property
    def runner_settings(self) -> Path:
        return self.path / "runner.toml"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def tasks(self) -> Path:
        """The only place that users' code is taken from."""
        return self.path / "tasks"

    @property
    def outbox(self) -> Path:
        """Attached trainers' events, until a runner has stored them."""
        return self.path / "outbox"

    @property
    def uploads(self) -> Path:
        return self.path / "uploads"

    @property
    def runner_lock(self) -> Path:
        """Held by the server that is up for this folder, and holds its URL."""
        return self.path / "runner.lock"

    @property
    def supervisor_lock(self) -> Path:
        return self.path / "supervisor.lock"

    @property
    def merge_lock(self) -> Path:
        return self.path / "merge.lock"

    def endpoint_folder(self, url: str) -> Path:
        """Its session slots, and its token if one was saved."""
        return self.path / "endpoints" / server_key(url)

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.runs / run_id)

    def token(self) -> str:
        """ROLLBOARD_TOKEN, else the one in a file that only this user can read, made on first use."""
        if token := os.environ.get("ROLLBOARD_TOKEN", "").strip():
            return _usable(token, "ROLLBOARD_TOKEN")
        file = self.path / "token"
        try:
            return _usable(self._read_or_create(file), str(file))
        except OSError as error:
            raise BadInput(f"The token file {file} cannot be used: {error.strerror}.") from None

    def _read_or_create(self, file: Path) -> str:
        if not file.exists():
            # Linked into place, so that two first uses agree on one whole token.
            with tempfile.NamedTemporaryFile("w", dir=self.path) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(32))
                draft.flush()
                file.hardlink_to(draft.name)
        return decode(file.read_bytes(), errors="replace").strip()


def runner_url(home: Home) -> str | None:
    """ROLLBOARD_URL, else the runner that is up for this data folder, if there is one."""
    return os.environ.get("ROLLBOARD_URL") or locks.holders_note(home.runner_lock) or None


def _platforms_folder() -> Path:
    from platformdirs import user_data_path  # A trainer's own environment may lack it.

    return user_data_path("rollboard")


def _usable(token: str, source: str) -> str:
    if not fits_a_header(token):
        raise BadInput(f"{source} must hold a token of printable ASCII characters.")
    return token
