"""Carrying out the order of a run that an engine's script trains."""

import logging
import os
from collections.abc import Mapping

from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.schemas.events import FinishEvent, JobOrder
from rollboard.backend.training.jobs.engine.interpreter import Interpreter
from rollboard.backend.training.jobs.job import Job, Stopped, describe_failure
from rollboard.backend.training.jobs.process import prepare_process
from rollboard.backend.training.jobs.provenance import lineage_facts, software_and_task_facts
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner
from rollboard.backend.training.jobs.tasks import watch_user_code
from rollboard.backend.training.stored_states import collect_states

logger = logging.getLogger("rollboard.job")


def run_engine_order(order: JobOrder, folder: RunFolder, reporter: Reporter) -> FinishEvent:
    variables = dict(os.environ)  # With all of the run's GPUs: this process keeps only the first.
    prepare_process()
    watch_user_code(order, folder)
    try:
        _train(order, folder, reporter, variables)
    except Stopped:
        return FinishEvent(status="stopped")
    except ServerGone as gone:
        return FinishEvent(status="stopped", error=str(gone))
    except Exception as error:
        cause = describe_failure(error, folder.path)
        folder.reserve.unlink(missing_ok=True)
        logger.exception("The run failed")
        return FinishEvent(status="failed", error=cause)
    return FinishEvent(status="succeeded")


def _train(order: JobOrder, folder: RunFolder, reporter: Reporter, variables: Mapping[str, str]) -> None:
    spec, home = order.spec, Home(order.home)
    interpreter = Interpreter.find(spec, home, variables)
    reporter.provenance({"engine": spec.engine, "engine_versions": interpreter.check_packages()})
    with open_rollout_runner(order, reporter) as runner:
        reporter.provenance(software_and_task_facts(spec, runner.task, home))
        reporter.provenance(lineage_facts(order, folder, runner.task))
        scenarios = runner.task.train
        if spec.uses_stored_states:
            reporter.progress(
                "collecting states", f"Playing {spec.rollouts.state_episodes} scripted episodes"
            )
            states = collect_states(runner, spec)
            reporter.provenance({"stored_states": len(states.scenarios), "states_seen": states.seen})
            scenarios = states.scenarios
        reporter.progress("downloading", "Loading PyTorch")
        from rollboard.backend.training.jobs.engine.phases import train_with_engine

        step, revision = order.resume_step, order.model_revision
        job = Job(spec, order.sources, folder, runner, reporter, home, scenarios, step, revision)
        train_with_engine(job, interpreter)
