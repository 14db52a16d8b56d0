"""How a distributed job's processes find each other: through a folder, so no port is open to the network."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.reporter import Reporter

# Workers wait through the main process's validation, and through outages. A death is noticed at once.
_TIMEOUT = timedelta(days=30)


class WorkerOrder(BaseModel):
    """What the main process hands its workers and samplers, to load the same model and scenarios."""

    order: JobOrder
    folder: Path
    scenarios: list[Scenario]
    state_visits: Sequence[int] | None = None
    model_revision: str | None

    def job(self, rollout_runner: RolloutRunner, reporter: Reporter) -> Job:
        order = self.order
        return Job(
            order.spec,
            order.sources,
            RunFolder(self.folder),
            rollout_runner,
            reporter,
            Home(order.home),
            self.scenarios,
            order.resume_step,
            self.model_revision,
            self.state_visits,
        )


@dataclass(frozen=True)
class Rendezvous:
    """The temporary folder that a job's processes share, and the files in it."""

    path: Path

    @property
    def order_file(self) -> Path:
        """The file that holds the `WorkerOrder`."""
        return self.path / "order.json"

    def ready_file(self, rank: int) -> Path:
        """The file that a worker creates once it has loaded its model."""
        return self.path / f"arrived-{rank}"

    def error_file(self, rank: int) -> Path:
        """The file in which a worker that fails leaves the cause."""
        return self.path / f"failed-{rank}"

    @contextmanager
    def process_group(self, rank: int, size: int, device: str) -> Iterator[None]:
        """Join the job's torch.distributed process group.

        accelerate, and so TRL's trainer, takes this group over. Each process sees one GPU, its own.
        """
        from torch import distributed  # A worker sets its process up before torch is imported.

        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK="0", LOCAL_WORLD_SIZE=str(size))
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
        # Waits happen in gloo, which notices a dead peer where NCCL would hang.
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        store = f"file://{self.path / 'store'}"  # Not as_uri(): torch does not undo its escapes.
        distributed.init_process_group(
            backend, init_method=store, rank=rank, world_size=size, timeout=_TIMEOUT
        )
        yield
        distributed.destroy_process_group()
