"""A sampler's loop: wait for a step's adapter, play the step's batch with it, and hand the batch over."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.batches import BatchPlayer
from rollboard.backend.training.case_order import scenario_batches
from rollboard.backend.training.credit.graph import StateGraph
from rollboard.backend.training.distributed import SINGLE_PROCESS, World
from rollboard.backend.training.jobs.ahead.exchange import Exchange, PlayedBatch
from rollboard.backend.training.jobs.job import Job
from rollboard.backend.training.jobs.models import open_model
from rollboard.backend.training.models.adapters import prepare_to_train, restore_adapter
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Sampler
from rollboard.backend.training.vllm_sampler import VllmSampler
from rollboard.backend.training.vllm_server import serving_adapter

_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class _Snapshot:
    """The `PolicySource` of one assignment."""

    model: LoadedModel
    sampler: Callable[[], Sampler]
    world: World = SINGLE_PROCESS

    def prefetch_reference(self, replies: Sequence[Reply]) -> None:
        """Do nothing: the learner holds the KL reference."""


def play_steps(job: Job, exchange: Exchange, first_step: int) -> None:
    spec, scenarios, runner = job.spec, job.train_scenarios, job.rollout_runner
    model, last_step = _load(job), spec.total_steps(len(scenarios))
    steps = enumerate(scenario_batches(scenarios, spec), start=1)
    for step, cases in islice(steps, first_step - 1, last_step, spec.rollouts.ahead):
        while not exchange.assignment(step).exists():
            time.sleep(_POLL_SECONDS)
        graph, version = StateGraph(), int(exchange.version_file(step).read_text())
        graph.load(exchange.states_file(step))
        with _sampling(job, model, exchange.assignment(step), version) as sampler:
            player = BatchPlayer(_Snapshot(model, sampler), runner, graph, spec, step)
            batch = player.play(cases, scenarios, job.state_visits)
        exchange.put_batch(step, PlayedBatch(batch.groups, runner.take_metrics() | batch.seconds))


def _load(job: Job) -> LoadedModel:
    """Beside a vLLM server only the tokenizer and the model's sizes are used, so it stays off the GPU."""
    spec = job.spec
    if spec.compute.vllm == "off":
        model = open_model(job, spec.model, lambda *_: None)
        prepare_to_train(model, spec)
        return model
    trusted = spec.compute.trust_remote_code
    compute = ComputeSettings(device="cpu", dtype="bf16", shared_prefixes=False, trust_remote_code=trusted)
    on_cpu = spec.model_copy(update={"compute": compute, "trl": {}})
    return open_model(replace(job, spec=on_cpu), spec.model, lambda *_: None)


@contextmanager
def _sampling(job: Job, model: LoadedModel, adapter: Path, version: int) -> Iterator[Callable[[], Sampler]]:
    spec = job.spec
    if spec.compute.vllm_url is None:
        restore_adapter(model, adapter)
        yield lambda: LocalSampler(model, Decoding(spec.sampling, greedy=False), PrefixCache(model), version)
        return
    with serving_adapter(
        spec.compute.vllm_url, job.folder.path.name, adapter, model, spec.sampling.temperature
    ) as server:
        yield lambda: VllmSampler(server, version)
