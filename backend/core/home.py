"""The layout of the data folder (`Home`) and of each run's folder in it (`RunFolder`)."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollboard.backend.core import locks
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import decode
from rollboard.backend.core.urls import is_header_safe, server_key


@dataclass(frozen=True)
class RunFolder:
    """The paths in one run's folder, through which the runner and the run's job communicate.

    The runner writes the job order and stop requests. The job appends events, writes its log and saves
    checkpoints. A run that is resumed starts a new attempt, and some files are numbered by attempt. This
    class only names paths; it creates nothing.
    """

    path: Path

    @property
    def order(self) -> Path:
        """The job order: everything that the job is told to do, as JSON."""
        return self.path / "job.json"

    @property
    def lock(self) -> Path:
        """The lock that is held for as long as the job lives."""
        return self.path / "job.lock"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def trained_on(self) -> Path:
        """Hashes of the cases that this run and its ancestors trained on, to detect held-out overlap."""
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
        """A filler file that is deleted when the disk is full, so that the cause can still be written."""
        return self.path / "job.reserve"

    def events(self, attempt: int) -> Path:
        return self.path / f"events-{attempt}.jsonl"

    def script_events(self, attempt: int) -> Path:
        return self.path / f"script-{attempt}.jsonl"

    def stop_request(self, attempt: int) -> Path:
        return self.path / f"stop-{attempt}"

    def exit_reason(self, attempt: int) -> Path:
        """The file that says, in words, how the job's process ended."""
        return self.path / f"ending-{attempt}.txt"


@dataclass(frozen=True)
class Home:
    """The data folder, which holds the database, the runs, users' tasks, the settings and the locks.

    Its place is ROLLBOARD_HOME, or else the platform's folder for user data. Entry points call
    `from_environment` and pass the result down; other code asks it for paths instead of building them.
    """

    path: Path

    @classmethod
    def from_environment(cls) -> "Home":
        """Find the data folder and create it if needed. Raises BadInput if it cannot be written to."""
        path = Path(os.environ.get("ROLLBOARD_HOME") or _default_folder()).expanduser().absolute()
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
        """The only folder that users' code is loaded from."""
        return self.path / "tasks"

    @property
    def uploaded_datasets(self) -> Path:
        """The folder for uploaded datasets. It lies within the tasks folder, so that a backup holds it."""
        return self.tasks / "uploaded-data"

    @property
    def outbox(self) -> Path:
        """Where attached trainers' events wait until a runner has stored them."""
        return self.path / "outbox"

    @property
    def uploads(self) -> Path:
        return self.path / "uploads"

    @property
    def runner_lock(self) -> Path:
        """The lock held by the server that is running for this folder. The file contains its URL."""
        return self.path / "runner.lock"

    @property
    def supervisor_lock(self) -> Path:
        """The lock that lets only one supervisor schedule this folder's jobs."""
        return self.path / "supervisor.lock"

    @property
    def merge_lock(self) -> Path:
        """The lock that lets only one export at a time merge an adapter into its model."""
        return self.path / "merge.lock"

    def engine_python(self, engine: str) -> Path:
        """Return the interpreter of an engine's own environment, which the runner's owner makes."""
        return self.path / "engines" / engine / "bin" / "python"

    def endpoint_folder(self, url: str) -> Path:
        """Return the folder for an environment server's session slots, and its token if one was saved."""
        return self.path / "endpoints" / server_key(url)

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.runs / run_id)

    def token(self) -> str:
        """Return the API's token: ROLLBOARD_TOKEN, or else the one in a private file made on first use."""
        if token := os.environ.get("ROLLBOARD_TOKEN", "").strip():
            return _check_token(token, "ROLLBOARD_TOKEN")
        file = self.path / "token"
        try:
            if not file.exists():
                # Linked into place, so that two first uses agree on one complete token.
                with tempfile.NamedTemporaryFile("w", dir=self.path) as draft, suppress(FileExistsError):
                    draft.write(secrets.token_urlsafe(32))
                    draft.flush()
                    file.hardlink_to(draft.name)
            return _check_token(decode(file.read_bytes(), errors="replace").strip(), str(file))
        except OSError as error:
            raise BadInput(f"The token file {file} cannot be used: {error.strerror}.") from None


def runner_url(home: Home) -> str | None:
    """Return ROLLBOARD_URL, or else the URL of the runner that is up for this data folder, if any."""
    return os.environ.get("ROLLBOARD_URL") or locks.read_holder_note(home.runner_lock) or None


def _default_folder() -> Path:
    from platformdirs import user_data_path  # An attached trainer's environment may lack it.

    return user_data_path("rollboard")


def _check_token(token: str, source: str) -> str:
    if not is_header_safe(token):
        raise BadInput(f"{source} must hold a token of printable ASCII characters.")
    return token
