"""How a script's job asks the callback inside the script to save and stop."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StopRequest:
    """A request to stop, passed through two empty files beside the script's events file.

    The callback creates `.listens` to say that it will answer, and the job creates `.stop` to ask. If nothing
    listens, the job sends SIGTERM instead.
    """

    events: Path

    @property
    def is_requested(self) -> bool:
        return self.events.with_suffix(".stop").exists()

    @property
    def has_listener(self) -> bool:
        return self.events.with_suffix(".listens").exists()

    def request(self) -> None:
        self.events.with_suffix(".stop").touch()

    def listen(self) -> None:
        self.events.with_suffix(".listens").touch()

    def stop_listening(self) -> None:
        self.events.with_suffix(".listens").unlink(missing_ok=True)
