"""`python -m rollboard.backend.training.jobs.worker MEETING RANK`: one more process of a job. It records nothing."""

import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.training.jobs.failures import cause_of
from rollboard.backend.training.jobs.job import Job, Stopped
from rollboard.backend.training.jobs.process import end_with_parent, prepare_process
from rollboard.backend.training.jobs.rendezvous import Briefing, Meeting
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_arena

logger = logging.getLogger("rollboard.job")


def _help(meeting: Meeting, briefing: Briefing, rank: int) -> None:
    from rollboard.backend.training.distributed import Team
    from rollboard.backend.training.jobs.models import open_model
    from rollboard.backend.training.loop import run_grpo
    from rollboard.backend.training.models.adapters import restore_weights
    from rollboard.backend.training.models.tuning import prepare_to_train

    order, spec, folder = briefing.order, briefing.order.spec, RunFolder(briefing.folder)
    reporter = Reporter(folder, order.attempt, is_silent=True)
    with open_arena(order, reporter) as arena:
        places = folder, arena, reporter, Home(order.home)
        job = Job(
            spec, order.sources, *places, briefing.scenarios, order.resume_step, briefing.model_revision
        )
        model = open_model(job, spec.model, lambda *_: None, in_float32=spec.tuning == "full")
        prepare_to_train(model, spec)
        if spec.warm_start.source != "none":
            restore_weights(model, folder.checkpoints / "warm-start")
        watched = folder.stop_request(order.attempt), arena.watch.stop_requested
        threading.Thread(target=_notice_a_stop, args=watched, daemon=True).start()
        meeting.arrival(rank).touch()
        with meeting.joined(rank, spec.compute.processes, model.device):
            run_grpo(job, model, Team(rank, spec.compute.processes))


def _notice_a_stop(request: Path, stop_requested: threading.Event) -> None:
    """Or this process would sit out an outage while the leader waits for it."""
    while not request.exists():
        time.sleep(0.5)
    stop_requested.set()


def main(meeting: Meeting, rank: int) -> int:
    prepare_process()
    logging.getLogger("rollboard").setLevel(logging.ERROR)
    briefing = Briefing.model_validate_json(meeting.briefing.read_bytes())
    try:
        with suppress(Stopped, ServerGone):
            _help(meeting, briefing, rank)
    except Exception as error:
        meeting.failure(rank).write_text(cause_of(error, briefing.folder), encoding="utf-8")
        logger.exception("Process %d failed", rank + 1)
        return 1
    return 0


if __name__ == "__main__":
    end_with_parent()
    sys.exit(main(Meeting(Path(sys.argv[1])), int(sys.argv[2])))
