"""`python -m rollboard.backend.jobs RUN_FOLDER`: carry out the order in that folder."""

import logging
import os
import resource
import sys
from pathlib import Path

from rollboard.backend.errors import RollboardError
from rollboard.backend.events import FinishEvent, Order
from rollboard.backend.home import RunFolder
from rollboard.backend.jobs.job import Job, Stopped, open_arena
from rollboard.backend.jobs.provenance import peak_memory, software_and_task
from rollboard.backend.jobs.reporter import Reporter

logger = logging.getLogger("rollboard.job")

_OPEN_FILES = 2048


def _prepare_process() -> None:
    # Both ends of the bundled environment's sockets are here, and macOS allows 256 files by default.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
        )
    # The libraries read these as they are imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # TRL refuses several GPUs in one process.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("rollboard").setLevel(logging.INFO)


def _carry_out(order: Order, folder: RunFolder, reporter: Reporter) -> None:
    with open_arena(order.spec) as arena:
        job = Job(order.spec, order.sources, folder, arena, reporter)
        reporter.provenance(software_and_task(order.spec, arena.task))
        # Imported late: torch takes seconds to load, and a scripted evaluation never needs it.
        if order.spec.kind == "train":
            reporter.progress("downloading", "Loading PyTorch and TRL")
            from rollboard.backend.jobs.train import train

            train(job)
        else:
            from rollboard.backend.jobs.evaluate import evaluate

            evaluate(job)


def main(folder: RunFolder) -> int:
    _prepare_process()
    order = Order.model_validate_json(folder.order.read_bytes())
    reporter = Reporter(folder, order.attempt)
    try:
        _carry_out(order, folder, reporter)
        finish = FinishEvent(status="succeeded")
    except Stopped:
        finish = FinishEvent(status="stopped")
    except Exception as error:
        logger.exception("The run failed")
        cause = str(error) if isinstance(error, RollboardError) else f"{type(error).__name__}: {error}"
        finish = FinishEvent(status="failed", error=cause.encode(errors="replace").decode())
    logger.info("Finished: %s", finish.status)
    reporter.provenance(peak_memory())
    reporter.write(finish)
    return int(finish.status == "failed")


if __name__ == "__main__":
    sys.exit(main(RunFolder(Path(sys.argv[1]))))
