"""A sampler's process: it plays every `rollouts.ahead`-th step, from a first one on. It records nothing.

Run as `python -m rollboard.backend.training.jobs.ahead FOLDER STEP`.
"""

import logging
import sys
from pathlib import Path

from rollboard.backend.core.home import RunFolder
from rollboard.backend.schemas.events import Event, OutageEvent
from rollboard.backend.training.jobs.ahead.exchange import Exchange
from rollboard.backend.training.jobs.job import describe_failure
from rollboard.backend.training.jobs.process import end_with_parent, exit_soon, prepare_process
from rollboard.backend.training.jobs.rendezvous import WorkerOrder
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner
from rollboard.backend.training.jobs.tasks import watch_user_code

logger = logging.getLogger("rollboard.job")


def main(exchange: Exchange, first_step: int) -> int:
    prepare_process()
    logging.getLogger("rollboard").setLevel(logging.ERROR)
    given = WorkerOrder.model_validate_json(exchange.order_file.read_bytes())
    order, folder = given.order, RunFolder(given.folder)
    watch_user_code(order, folder)

    def pass_on(event: Event) -> None:
        if isinstance(event, OutageEvent):
            exchange.put_outage(event.outage)

    reporter = Reporter(folder, order.attempt, is_silent=True)
    reporter.write = pass_on
    try:
        from rollboard.backend.training.jobs.ahead.playing import play_steps  # It loads torch.

        with open_rollout_runner(order, reporter, is_checked=True) as runner:
            play_steps(given.job(runner, reporter), exchange, first_step)
    except Exception as error:
        exchange.put_error(describe_failure(error, given.folder))
        logger.exception("A sampler failed")
        return 1
    return 0


if __name__ == "__main__":
    end_with_parent()
    exit_soon(main(Exchange(Path(sys.argv[1])), int(sys.argv[2])))
