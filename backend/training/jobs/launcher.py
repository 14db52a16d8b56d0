"""Starting the worker processes of a distributed job, for its GRPO phase."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import module_command
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.jobs.job import Job, Stopped
from rollboard.backend.training.jobs.process import gpu_for_rank
from rollboard.backend.training.jobs.rendezvous import Rendezvous, WorkerOrder
from rollboard.backend.training.models.loading import LoadedModel

_EXIT_SECONDS = 2.0

WorkerProcess = subprocess.Popen[bytes]


@contextmanager
def launch_workers(job: Job, order: JobOrder, model: LoadedModel) -> Iterator[World]:
    """Start ranks 1 and up, wait until they have loaded the model, and yield this process's `World`.

    Nothing is started for a single process, or if no step is left. The workers are killed on exit. A worker's
    failure is raised as a RollboardError that gives its cause.
    """
    size, threads = job.spec.compute.processes, torch.get_num_threads()
    if size == 1 or job.resume_step >= job.spec.total_steps(len(job.train_scenarios)):
        yield SINGLE_PROCESS
        return
    with tempfile.TemporaryDirectory(prefix="rollboard-") as folder:
        rendezvous = Rendezvous(Path(folder))
        rendezvous.order_file.write_text(worker_order(job, order, model).model_dump_json(), encoding="utf-8")
        torch.set_num_threads(max(1, threads // size))
        workers = [_start_worker(rendezvous, rank, model.device) for rank in range(1, size)]
        try:
            job.reporter.progress("training", f"Starting {size} processes")
            while not all(rendezvous.ready_file(rank).exists() for rank in range(1, size)):
                _require_alive(rendezvous, workers, 0.1)
            with rendezvous.process_group(0, size, model.device):
                yield World(0, size)
        except (Stopped, ServerGone, RollboardError):
            raise
        except Exception:
            # If a worker died, that is the real cause of a failed collective operation.
            _require_alive(rendezvous, workers, _EXIT_SECONDS)
            raise
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
            torch.set_num_threads(threads)


def worker_order(job: Job, order: JobOrder, model: LoadedModel) -> WorkerOrder:
    """Build the order of workers and samplers, with the preflight that this process goes by."""
    return WorkerOrder(
        order=order.model_copy(update={"preflight": job.reporter.last_preflight or order.preflight}),
        folder=job.folder.path,
        scenarios=list(job.train_scenarios),
        state_visits=job.state_visits,
        model_revision=None if model.files.adapter else model.files.revision,
    )


def _start_worker(rendezvous: Rendezvous, rank: int, device: str) -> WorkerProcess:
    variables = {
        "CUDA_VISIBLE_DEVICES": gpu_for_rank(rank) if device == "cuda" else "",
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
    }
    program = module_command("rollboard.backend.training.jobs.worker", rendezvous.path, rank, unbuffered=True)
    return subprocess.Popen(program, env=os.environ | variables)


def _require_alive(rendezvous: Rendezvous, workers: Sequence[WorkerProcess], seconds: float) -> None:
    """Wait `seconds`, then raise RollboardError if any worker has failed."""
    time.sleep(seconds)
    for rank, worker in enumerate(workers, start=1):
        if rendezvous.error_file(rank).exists():
            raise RollboardError(
                f"Process {rank + 1} failed. {rendezvous.error_file(rank).read_text('utf-8')}"
            )
        if (code := worker.poll()) is not None and code < 0:
            raise RollboardError(
                f"Process {rank + 1} was ended by signal {-code}. If not by you, memory may have run out."
            )
    if ended := [rank for rank, worker in enumerate(workers, start=1) if worker.poll()]:
        raise RollboardError(f"Process {ended[0] + 1} ended early. The log may say why.")
