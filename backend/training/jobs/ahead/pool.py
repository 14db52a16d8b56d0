"""The learner's side of sampling ahead."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import torch

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import module_command
from rollboard.backend.schemas.endpoints import Outage
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.jobs.ahead.exchange import Exchange, PlayedBatch
from rollboard.backend.training.jobs.ahead.hosts import SamplerProcess, start_sampler
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.launcher import worker_order
from rollboard.backend.training.models.adapters import save_weights
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.vllm_server import unload_adapters

logger = logging.getLogger(__name__)

MAX_DEATHS = 3  # Of the samplers that try one batch.
_POLL_SECONDS = 0.01
_FOLDER = "ahead"  # In the run's folder, and in a checkpoint's resume folder.


@contextmanager
def launch_samplers(job: Job, order: JobOrder, model: LoadedModel) -> Iterator["SamplerPool | None"]:
    """Start the samplers, and kill them on exit. Yields None if the run does not sample ahead."""
    if not job.spec.rollouts.ahead:
        yield None
        return
    folder = job.folder.path / _FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    # By attempt, since a sampler of the one before may outlive it by a moment.
    exchange = Exchange(folder / str(order.attempt))
    exchange.path.mkdir(parents=True)
    exchange.order_file.write_text(worker_order(job, order, model).model_dump_json(), encoding="utf-8")
    pool = SamplerPool(job, model, exchange)
    try:
        pool.start()
        yield pool
    finally:
        pool.kill()
        if job.spec.compute.vllm_url:
            unload_adapters(job.spec.compute.vllm_url, job.folder.path.name)
        shutil.rmtree(folder, ignore_errors=True)


class SamplerPool:
    """Keeps `rollouts.ahead` samplers at work on the steps after the learner's."""

    def __init__(self, job: Job, model: LoadedModel, exchange: Exchange) -> None:
        self._job, self._model, self._exchange = job, model, exchange
        self._size, self._last_step = job.spec.rollouts.ahead, job.spec.total_steps(len(job.train_scenarios))
        self._watch = job.rollout_runner.watch
        self._samplers: dict[int, SamplerProcess] = {}  # By their steps, modulo the size.
        self._deaths: Counter[int] = Counter()

    def start(self) -> None:
        for step in self._window(self._job.resume_step + 1)[: self._size]:
            self._start(step)

    def kill(self) -> None:
        for sampler in self._samplers.values():
            sampler.kill()

    def take(self, step: int, graph: StateGraph) -> PlayedBatch | None:
        """Assign the steps up to `step + ahead` with the present weights, and wait for this step's batch.

        Returns None if a stop is asked for first. Raises RollboardError if a sampler fails, or keeps dying.
        """
        exchange = self._exchange
        exchange.discard(step - 1)
        for later in self._window(step):
            if not exchange.assignment(later).exists():
                graph.without_contexts().save(exchange.states_file(later))
                exchange.version_file(later).write_text(str(step - 1))
                save_weights(self._model, exchange.assignment(later))
        began = time.perf_counter()
        if not self._wait_for(step):
            return None
        batch, version = exchange.get_batch(step), int(exchange.version_file(step).read_text())
        batch.metrics.update({"time/waiting": time.perf_counter() - began, "staleness": step - 1.0 - version})
        return batch

    def save(self, step: int, resume_folder: Path) -> None:
        """Put the older weights that the next steps play with into a checkpoint, so a resume repeats them."""
        for later in self._window(step + 1):
            self._exchange.copy_assignment(later, Exchange(resume_folder / _FOLDER))

    def restore(self, step: int, resume_folder: Path) -> None:
        for later in self._window(step + 1):
            Exchange(resume_folder / _FOLDER).copy_assignment(later, self._exchange)

    def _window(self, step: int) -> range:
        return range(step, min(step + self._size, self._last_step) + 1)

    def _wait_for(self, step: int) -> bool:
        """Wait for a step's batch or a stop, and report meanwhile any outage that its sampler meets."""
        relayed: list[Outage] = []
        while True:
            is_played = self._exchange.is_played(step)
            for outage in self._exchange.outages(step)[len(relayed) :]:
                self._watch.relay(outage)
                relayed.append(outage)
            if is_played or self._watch.stop_requested.wait(_POLL_SECONDS):
                break
            self._replace_the_dead(step)
        if relayed and relayed[-1].state == "waiting":  # Its sampler died, or the run is stopping.
            ending = {"state": "recovered" if is_played else "abandoned", "ended_at": datetime.now(UTC)}
            self._watch.relay(relayed[-1].model_copy(update=ending))
        return is_played

    def _replace_the_dead(self, step: int) -> None:
        """A new sampler starts at the batch that the old one had not finished."""
        exchange = self._exchange
        for turn, sampler in list(self._samplers.items()):
            if (ending := sampler.ending()) is None:
                continue
            if exchange.error_file.exists():
                raise RollboardError(f"A sampler failed. {exchange.error_file.read_text('utf-8')}")
            self._samplers.pop(turn).kill()
            own = range(step + (turn - step) % self._size, self._last_step + 1, self._size)
            if (unplayed := next((each for each in own if not exchange.is_played(each)), None)) is None:
                continue
            self._deaths[unplayed] += 1
            if self._deaths[unplayed] >= MAX_DEATHS:
                raise RollboardError(
                    f"{MAX_DEATHS} samplers died on step {unplayed}, the last with {ending}. "
                    "Each holds a copy of the model, so memory may have run out: lower rollouts.ahead."
                )
            logger.warning("A sampler ended with %s. Another plays step %d again.", ending, unplayed)
            self._start(unplayed)

    def _start(self, step: int) -> None:
        module = "rollboard.backend.training.jobs.ahead"
        sampler = self._samplers[step % self._size] = start_sampler(
            module_command(module, self._exchange.path, step, unbuffered=True),
            threads=max(1, torch.get_num_threads() // (self._size + 1)),
            needs_gpu=self._model.device == "cuda" and self._job.spec.compute.vllm == "off",
        )
        logger.info("Started a sampler on %s, from step %d", sampler.place, step)
        self._job.reporter.provenance({"samplers": [each.place for each in self._samplers.values()]})
