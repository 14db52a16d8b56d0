"""The job's process: carry out the order in a run's folder.

The watchdog runs it as `python -m rollboard.backend.training.jobs RUN_FOLDER`.
"""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from rollboard.backend.config.engines import engine_of
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.rollouts.runner import RolloutRunner
from rollboard.backend.rollouts.sessions.outages import ServerGone
from rollboard.backend.schemas.events import FinishEvent, JobOrder, ScriptOrder
from rollboard.backend.training.jobs.engine.interpreter import Interpreter
from rollboard.backend.training.jobs.job import Job, Stopped, describe_failure
from rollboard.backend.training.jobs.process import end_with_parent, exit_soon, prepare_process
from rollboard.backend.training.jobs.provenance import lineage_facts, peak_memory, software_and_task_facts
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner
from rollboard.backend.training.jobs.script import run_script
from rollboard.backend.training.jobs.tasks import watch_user_code
from rollboard.backend.training.stored_states import collect_states

logger = logging.getLogger("rollboard.job")


def _train_scenarios(
    spec: RunSpec, rollout_runner: RolloutRunner, reporter: Reporter
) -> tuple[Sequence[Scenario], Sequence[int] | None]:
    """Return the scenarios to train on: the task's, or stored states with how often each was met.

    It is called before a model is loaded, so that a refusal comes at once.
    """
    if not spec.uses_stored_states:
        return rollout_runner.task.train, None
    reporter.progress("collecting states", f"Playing {spec.rollouts.state_episodes} scripted episodes")
    states = collect_states(rollout_runner, spec)
    reporter.provenance({"stored_states": len(states.scenarios), "states_seen": states.seen})
    return states.scenarios, states.visits


def _run_order(order: JobOrder, folder: RunFolder, reporter: Reporter, variables: Mapping[str, str]) -> None:
    """`variables` are those that the job began with, which give an engine all of the run's GPUs."""
    spec, interpreter = order.spec, None
    if engine_of(spec):
        interpreter = Interpreter.find(spec, Home(order.home), variables)
        reporter.provenance({"engine": spec.engine, "engine_versions": interpreter.check_packages()})
    with open_rollout_runner(order, reporter) as rollout_runner:
        home = Home(order.home)
        reporter.provenance(software_and_task_facts(order.spec, rollout_runner.task, home))
        reporter.provenance(lineage_facts(order, folder, rollout_runner.task))
        scenarios, visits = _train_scenarios(order.spec, rollout_runner, reporter)
        job = Job(
            order.spec,
            order.sources,
            folder,
            rollout_runner,
            reporter,
            home,
            scenarios,
            order.resume_step,
            order.model_revision,
            visits,
        )
        # Imported late: torch takes seconds to load, and a scripted evaluation never needs it.
        if interpreter is not None:
            reporter.progress("downloading", "Loading PyTorch")
            from rollboard.backend.training.jobs.engine.phases import train_with_engine

            train_with_engine(job, interpreter)
        elif spec.kind == "train":
            reporter.progress("downloading", "Loading PyTorch and TRL")
            from rollboard.backend.training.jobs.train import train

            train(job, order)
        else:
            from rollboard.backend.training.jobs.evaluate import evaluate

            evaluate(job)


def main(folder: RunFolder, owns_process: bool = False) -> int:
    """Run the order, report how it ended in a `FinishEvent`, and return the exit code.

    With `owns_process`, users' code that cannot be interrupted ends the process.
    """
    order = TypeAdapter(ScriptOrder | JobOrder).validate_json(folder.order.read_bytes())
    if isinstance(order, ScriptOrder):  # Before the process is prepared: a script keeps all its GPUs.
        reporter = Reporter(folder, order.attempt)
        reporter.write(finish := run_script(order, folder, reporter))
        return int(finish.status == "failed")
    variables = dict(os.environ)
    prepare_process()
    if owns_process:
        watch_user_code(order, folder)
    reporter = Reporter(folder, order.attempt)
    try:
        _run_order(order, folder, reporter, variables)
        finish = FinishEvent(status="succeeded")
    except Stopped:
        finish = FinishEvent(status="stopped")
    except ServerGone as gone:
        finish = FinishEvent(status="stopped", error=str(gone))
    except Exception as error:
        finish = FinishEvent(status="failed", error=describe_failure(error, folder.path))
        folder.reserve.unlink(missing_ok=True)
        logger.exception("The run failed")
    logger.info("Finished: %s", finish.status)
    reporter.provenance(peak_memory())
    reporter.write(finish)
    return int(finish.status == "failed")


if __name__ == "__main__":
    end_with_parent()
    exit_soon(main(RunFolder(Path(sys.argv[1])), owns_process=True))
