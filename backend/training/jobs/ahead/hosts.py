"""Starting a sampler: on a free node if the job runs on Ray, and otherwise beside the learner."""

import logging
import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import format_exit_status
from rollboard.backend.training.jobs.reporter import EVENTS_URL, JOB_TOKEN

logger = logging.getLogger(__name__)

_RAY_JOB = "ROLLBOARD_PYTHON"  # Only the Ray executor sets it.
_PLACEMENT_SECONDS = 30.0


@dataclass(frozen=True)
class SamplerProcess:
    place: str
    ending: Callable[[], str | None]  # How it has ended, or None while it runs.
    kill: Callable[[], None]


def start_sampler(command: list[str], threads: int, needs_gpu: bool) -> SamplerProcess:
    """Run a sampler's command. Beside the learner it gets that many threads, and shares the run's GPU."""
    if _RAY_JOB in os.environ and (remote := _start_actor(command, needs_gpu)):
        return remote
    process = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)})

    def ending() -> str | None:
        return None if (code := process.poll()) is None else format_exit_status(code)

    def kill() -> None:
        process.kill()
        process.wait()

    return SamplerProcess("this machine", ending, kill)


def _start_actor(command: list[str], needs_gpu: bool) -> SamplerProcess | None:
    """Run the command under a Ray actor, which holds its resources. Returns None if no node has them free."""
    ray = _join_cluster()
    needs, free = {"CPU": 1, "GPU": int(needs_gpu)}, ray.available_resources()
    if any(free.get(name, 0) < count for name, count in needs.items()):
        return None
    withheld = (EVENTS_URL, JOB_TOKEN)

    class Host:  # Defined here, so that it is sent by value: Ray's own interpreter need not have Rollboard.
        def run(self) -> int:
            return subprocess.call(command, env={k: v for k, v in os.environ.items() if k not in withheld})

        def node(self) -> str:
            import ray

            return str(ray.get_runtime_context().get_node_id())

    options = {"num_cpus": needs["CPU"], "num_gpus": needs["GPU"], "scheduling_strategy": "SPREAD"}
    actor = ray.remote(**options)(Host).remote()
    try:
        node = ray.get(actor.node.remote(), timeout=_PLACEMENT_SECONDS)
    except ray.exceptions.RayError as error:
        logger.warning("Ray did not place a sampler, so it runs beside the learner. %s", error)
        ray.kill(actor)
        return None
    exit_code = actor.run.remote()

    def ending() -> str | None:
        try:
            return format_exit_status(ray.get(exit_code)) if ray.wait([exit_code], timeout=0)[0] else None
        except ray.exceptions.RayError:
            return "the loss of its Ray actor"

    return SamplerProcess(f"Ray node {node}", ending, lambda: ray.kill(actor))


def _join_cluster() -> Any:
    try:
        import ray
    except ImportError:
        raise RollboardError(
            "rollouts.ahead: on a Ray cluster, the nodes need Rollboard with its ray extra."
        ) from None
    if not ray.is_initialized():
        handler = signal.getsignal(signal.SIGTERM)
        ray.init(address="auto", logging_level=logging.WARNING)
        signal.signal(signal.SIGTERM, handler)  # Ray's own would end the job without a checkpoint.
    return ray
