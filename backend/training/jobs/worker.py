"""A worker: one more rank of a distributed job's GRPO phase. It records nothing.

Run as `python -m rollboard.backend.training.jobs.worker FOLDER RANK`.
"""

import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from rollboard.backend.core.home import RunFolder
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.training.jobs.job import Stopped, describe_failure
from rollboard.backend.training.jobs.process import end_with_parent, prepare_process
from rollboard.backend.training.jobs.rendezvous import Rendezvous, WorkerOrder
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner
from rollboard.backend.training.jobs.tasks import watch_user_code

logger = logging.getLogger("rollboard.job")


def _train(rendezvous: Rendezvous, worker_order: WorkerOrder, rank: int) -> None:
    from rollboard.backend.training.distributed import World
    from rollboard.backend.training.jobs.grpo import run_grpo
    from rollboard.backend.training.jobs.models import open_model
    from rollboard.backend.training.models.adapters import prepare_to_train, restore_weights

    order, spec, folder = worker_order.order, worker_order.order.spec, RunFolder(worker_order.folder)
    reporter = Reporter(folder, order.attempt, is_silent=True)
    with open_rollout_runner(order, reporter, is_checked=True) as rollout_runner:
        job = worker_order.job(rollout_runner, reporter)
        model = open_model(job, spec.model, lambda *_: None, in_float32=spec.tuning == "full")
        prepare_to_train(model, spec)
        if spec.warm_start.source != "none":
            restore_weights(model, folder.checkpoints / "warm-start")
        watched = folder.stop_request(order.attempt), rollout_runner.watch.stop_requested
        threading.Thread(target=_watch_for_stop, args=watched, daemon=True).start()
        rendezvous.ready_file(rank).touch()
        with rendezvous.process_group(rank, spec.compute.processes, model.device):
            run_grpo(job, model, World(rank, spec.compute.processes))


def _watch_for_stop(request: Path, stop_requested: threading.Event) -> None:
    """Pass a stop on, or this rank would wait out an outage while the main process waits for it."""
    while not request.exists():
        time.sleep(0.5)
    stop_requested.set()


def main(rendezvous: Rendezvous, rank: int) -> int:
    prepare_process()
    logging.getLogger("rollboard").setLevel(logging.ERROR)
    worker_order = WorkerOrder.model_validate_json(rendezvous.order_file.read_bytes())
    watch_user_code(worker_order.order, RunFolder(worker_order.folder))
    try:
        with suppress(Stopped, ServerGone):
            _train(rendezvous, worker_order, rank)
    except Exception as error:
        rendezvous.error_file(rank).write_text(describe_failure(error, worker_order.folder), encoding="utf-8")
        logger.exception("Process %d failed", rank + 1)
        return 1
    return 0


if __name__ == "__main__":
    end_with_parent()
    sys.exit(main(Rendezvous(Path(sys.argv[1])), int(sys.argv[2])))
