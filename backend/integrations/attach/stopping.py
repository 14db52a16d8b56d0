"""How a script's job asks the callback inside the script to save and stop."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StopRequest:
    events: Path  # The script's. Two empty files beside it carry the exchange.

    @property
    def is_made(self) -> bool:
        return self.events.with_suffix(".stop").exists()

    @property
    def is_listened_for(self) -> bool:
        return self.events.with_suffix(".listens").exists()

    def make(self) -> None:
        self.events.with_suffix(".stop").touch()

    def listen(self, does: bool = True) -> None:
        if does:
            self.events.with_suffix(".listens").touch()
        else:
            self.events.with_suffix(".listens").unlink(missing_ok=True)
