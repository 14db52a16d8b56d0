"""The files that a learner and its samplers exchange. Each appears whole, by a rename."""

import os
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.schemas.endpoints import Outage
from rollboard.backend.training.advantages import Group


@dataclass(frozen=True)
class PlayedBatch:
    """A sampler's result for one step. Its replies keep their tokens and log-probabilities."""

    groups: list[Group]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Exchange:
    """A folder inside the run's, so that samplers on other nodes and a vLLM server can read it too."""

    path: Path

    @property
    def order_file(self) -> Path:
        """The file that holds the `WorkerOrder`."""
        return self.path / "order.json"

    @property
    def error_file(self) -> Path:
        """The file in which a sampler that fails leaves the cause."""
        return self.path / "error.txt"

    def assignment(self, step: int) -> Path:
        """The folder of the adapter that is to play a step. Its sampler starts once this exists."""
        return self.path / f"step-{step}"

    def states_file(self, step: int) -> Path:
        """The state graph for a step's exploration. It is written before the assignment."""
        return self.path / f"step-{step}.states"

    def version_file(self, step: int) -> Path:
        """How many steps the assignment's weights have had. It is written before the assignment."""
        return self.path / f"step-{step}.version"

    def is_played(self, step: int) -> bool:
        return self._result_file(step).exists()

    def put_batch(self, step: int, batch: PlayedBatch) -> None:
        _write(self._result_file(step), pickle.dumps(batch))

    def get_batch(self, step: int) -> PlayedBatch:
        batch: PlayedBatch = pickle.loads(self._result_file(step).read_bytes())
        return batch

    def put_error(self, cause: str) -> None:
        _write(self.error_file, cause.encode())

    def put_outage(self, outage: Outage) -> None:
        with self._outages_file(outage.step).open("a", encoding="utf-8") as file:
            file.write(f"{outage.model_dump_json()}\n")

    def outages(self, step: int) -> list[Outage]:
        """Return each change of state, so far, of the outages that were met in playing a step."""
        file = self._outages_file(step)
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        return [Outage.model_validate_json(line) for line in lines]

    def copy_assignment(self, step: int, target: "Exchange") -> None:
        """Copy a step's assignment, if there is one, to or from a checkpoint."""
        if not self.assignment(step).exists():
            return
        partial = target.path / ".partial"
        shutil.copytree(self.assignment(step), partial, copy_function=files.link_or_copy)
        files.link_or_copy(self.states_file(step), target.states_file(step))
        files.link_or_copy(self.version_file(step), target.version_file(step))
        partial.rename(target.assignment(step))

    def discard(self, step: int) -> None:
        shutil.rmtree(self.assignment(step), ignore_errors=True)
        for file in self.path.glob(f"step-{step}.*"):
            file.unlink()

    def _result_file(self, step: int) -> Path:
        return self.path / f"step-{step}.played"

    def _outages_file(self, step: int) -> Path:
        return self.path / f"step-{step}.outages"


def _write(file: Path, content: bytes) -> None:
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(file)
