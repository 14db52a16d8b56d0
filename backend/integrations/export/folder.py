"""The files through which the runner gives an export's process its order, and reads its state."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from rollboard.backend.core import locks
from rollboard.backend.core.episodes import Message
from rollboard.backend.schemas.agent_file import AgentFile
from rollboard.backend.schemas.exports import Export, ExportFile

_LOST_MESSAGE = (
    "The export's process ended without a result: it was killed, memory ran out, or the machine restarted. "
    "Export again."
)
_CHANGED_MESSAGE = "The export's files were changed or removed on the runner. Export again."


class Card(BaseModel):
    """A model card, written for one form of the example prompt."""

    prompt: list[Message] | None
    text: str
    hub_text: str  # The same, but its snippet loads the repository.


class ExportOrder(BaseModel):
    """What the runner asks an export's process to build."""

    checkpoint: Path
    base: str
    revision: str | None
    # One for each form of the prompt. Only the export's process can ask the chat template which it takes.
    cards: list[Card]
    merge_lock: Path
    template_arguments: dict[str, object] = {}
    for_whole_class: bool = False  # The base is multimodal, and the run loaded only its text model.
    agent: AgentFile | None = None
    home: Path | None = None  # Whose tasks folder has the task, if it is a user's.

    def find_card(self, folder: Path) -> Card | None:
        """Return the card that the export in `folder` was built with, or None if it has an older one."""
        written = (folder / "README.md").read_bytes()
        return next((card for card in self.cards if card.text.encode() == written), None)


@dataclass(frozen=True)
class ExportFolder:
    """The paths and the state of one export.

    `folder` holds the exported files and nothing else. The order, state, lock and log are in `private`, a
    hidden folder beside it.
    """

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
        # Not validated, since somebody may have put a file of any name here.
        return [ExportFile.model_construct(name=path.name, size=path.stat().st_size) for path in found]

    def write_state(self, export: Export) -> None:
        """Save the export's state atomically. Only the holder of the lock may call this."""
        draft = self.private / "state.draft"
        draft.write_text(export.model_dump_json(), encoding="utf-8")
        draft.replace(self.private / "state.json")

    def read_state(self) -> Export | None:
        """Return the saved state, or None if there is none.

        It is marked as failed if the process ended without finishing, or if the files have changed since.
        """
        export = self._load_state()
        if export is None:
            return None
        export.folder = str(self.folder)  # The data folder may have moved.
        if not export.is_finished and locks.read_holder_note(self.lock) is None:
            # It may have finished since the first look.
            export = self._load_state() or export
            if not export.is_finished:
                export.status, export.error = "failed", _LOST_MESSAGE
        if export.is_finished and export.files and not self._has_files(export.files):
            export.status, export.error, export.files = "failed", _CHANGED_MESSAGE, []
        return export

    def _has_files(self, files: list[ExportFile]) -> bool:
        present = {(file.name, file.size) for file in self.files()}
        return all((file.name, file.size) in present for file in files)

    def _load_state(self) -> Export | None:
        try:
            return Export.model_validate_json((self.private / "state.json").read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave the file empty.
            return None
