"""What passes between the runner and an export's process: an order one way, a state the other."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from rollboard.backend.core import locks
from rollboard.backend.core.episodes import Message
from rollboard.backend.schemas.exports import Export, ExportFile

_LOST = (
    "The export's process ended without a result: it was killed, memory ran out, or the machine restarted. "
    "Export again."
)
_CHANGED = "The export's files were changed or removed on the runner. Export again."


class Card(BaseModel):
    prompt: list[Message] | None
    text: str
    hub_text: str  # The same, but its snippet loads the repository.


class ExportOrder(BaseModel):
    checkpoint: Path
    base: str
    revision: str | None
    # One for each form of the prompt. Only the export's process can ask the chat template which it takes.
    cards: list[Card]
    merge_lock: Path

    def card_in(self, folder: Path) -> Card | None:
        """The one that the export was built with. None if it has an older one."""
        written = (folder / "README.md").read_bytes()
        return next((card for card in self.cards if card.text.encode() == written), None)


@dataclass(frozen=True)
class ExportFolder:
    """`folder` holds the export and nothing else. The rest is in a hidden folder beside it."""

    folder: Path

    @property
    def private(self) -> Path:
        return self.folder.with_name(f".{self.folder.name}")

    @property
    def order(self) -> Path:
        return self.private / "order.json"

    @property
    def lock(self) -> Path:
        return self.private / "export.lock"

    @property
    def log(self) -> Path:
        return self.private / "export.log"

    @property
    def scratch(self) -> Path:
        return self.private / "scratch"

    def files(self) -> list[ExportFile]:
        found = sorted(path for path in self.folder.glob("*") if path.is_file() and not path.is_symlink())
        # Unchecked: somebody may have put a file of any name here.
        return [ExportFile.model_construct(name=path.name, size=path.stat().st_size) for path in found]

    def report(self, export: Export) -> None:
        """Only whoever holds the lock may."""
        draft = self.private / "state.draft"
        draft.write_text(export.model_dump_json(), encoding="utf-8")
        draft.replace(self.private / "state.json")

    def state(self) -> Export | None:
        """The last report, unless the lock or the folder contradicts it."""
        export = self._reported()
        if export is None:
            return None
        export.folder = str(self.folder)  # The data folder may have moved.
        if not export.is_finished and locks.holders_note(self.lock) is None:
            # It may have finished since the first look.
            export = self._reported() or export
            if not export.is_finished:
                export.status, export.error = "failed", _LOST
        if export.is_finished and export.files and not self._holds(export.files):
            export.status, export.error, export.files = "failed", _CHANGED, []
        return export

    def _holds(self, files: list[ExportFile]) -> bool:
        present = {(file.name, file.size) for file in self.files()}
        return all((file.name, file.size) in present for file in files)

    def _reported(self) -> Export | None:
        try:
            return Export.model_validate_json((self.private / "state.json").read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave the file empty.
            return None
