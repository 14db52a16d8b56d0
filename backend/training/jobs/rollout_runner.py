"""Choosing where a job plays: in an agent program, on the task's own environment, or on a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from rollboard.backend.config.references import runs_outside_code
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.envs.task import Task
from rollboard.backend.rollouts.agents.runner import AgentRolloutRunner, open_agent_runner
from rollboard.backend.rollouts.preflight.checks import find_obstacles, run_preflight
from rollboard.backend.rollouts.preflight.own_tasks import check_task
from rollboard.backend.rollouts.runner import EnvRolloutRunner, RolloutRunner, bundled_runner
from rollboard.backend.rollouts.sessions.access import build_pool
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.jobs.judges import add_judge
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.tasks import load_task, load_url_task

_FRESH_FOR = timedelta(minutes=5)
_OWN_CHECK_SECONDS = 5.0
_NEVER_UP_SECONDS = 1.0  # A server that has never answered is more likely a wrong URL than an outage.


@contextmanager
def open_rollout_runner(
    order: JobOrder, reporter: Reporter, is_checked: bool = False
) -> Iterator[RolloutRunner]:
    """Load the order's task, and yield the rollout runner that plays it.

    A server needs a recent preflight. If that shows it cannot be trained on, a training run raises
    RollboardError. Workers and samplers pass `is_checked`: by checks of their own they might grade otherwise.
    """
    with open_unjudged_runner(order, reporter, is_checked) as runner:
        is_job = order.attempt > 0  # A probe leaves the GPU to the runs.
        yield replace(runner, task=add_judge(runner.task, order.spec, may_use_gpu=is_job))


@contextmanager
def open_unjudged_runner(
    order: JobOrder, reporter: Reporter, is_checked: bool = False
) -> Iterator[EnvRolloutRunner | AgentRolloutRunner]:
    """The same, without the spec's judge."""
    spec, tokens = order.spec, order.spec.rollouts.max_trajectory_tokens
    if spec.dataset.source is not None or runs_outside_code(spec.task):
        reporter.progress("reading the task", "Loading the task and its data")
    task = load_task(spec, Home(order.home))
    if spec.rollouts.mode == "agent":
        with open_agent_runner(task, spec.rollouts) as agents:
            yield agents
    elif spec.server is None:
        with bundled_runner(task, spec.endpoint_timeout_seconds) as bundled:
            if _is_worth_checking(order, task) and not is_checked:
                reporter.progress("checking", "Checking the task's rewards")
                reporter.preflight(check_task(bundled, _OWN_CHECK_SECONDS))
            yield replace(bundled, max_trajectory_tokens=tokens)
    else:
        preflight = order.preflight if is_checked and order.preflight else _current_preflight(order, reporter)
        # An evaluation goes on regardless, to end with its count of unscored episodes.
        if spec.kind == "train" and (cause := find_obstacles(preflight, spec)):
            raise RollboardError(cause)
        outage_seconds = spec.outage_seconds if preflight.ok else _NEVER_UP_SECONDS
        pool = build_pool(spec, Home(order.home), preflight, OutageWatch(outage_seconds, reporter.outage))
        if spec.definition is not None:
            task = load_url_task(spec, Home(order.home), preflight)
        yield EnvRolloutRunner(task, pool, tokens)


def _is_worth_checking(order: JobOrder, task: Task) -> bool:
    """Whether a run is about to train on an outside environment of several turns, where quitting may pay."""
    is_unproven = runs_outside_code(order.spec.task) and task.max_turns > 1 and not order.spec.judge.is_on
    return order.attempt == 1 and order.spec.runs_grpo and is_unproven


def _current_preflight(order: JobOrder, reporter: Reporter) -> Preflight:
    """Return the order's preflight if it is recent and conclusive, else check the server again."""
    earlier = order.preflight
    if earlier is not None and earlier.is_conclusive and datetime.now(UTC) - earlier.checked_at < _FRESH_FOR:
        return earlier
    reporter.progress("checking", "Checking the endpoint")
    spec = order.spec
    preflight = run_preflight(spec, Home(order.home))
    if not preflight.ok and spec.endpoint_check_seconds <= preflight.seconds < spec.endpoint_timeout_seconds:
        # A reset that is slower than the checks may still be within the run's own time-out.
        slower_spec = spec.model_copy(update={"endpoint_check_seconds": 2 * spec.endpoint_timeout_seconds})
        preflight = run_preflight(slower_spec, Home(order.home))
    if earlier is not None and not preflight.ok:
        return earlier  # It worked when the run was queued, so this is an outage to wait out.
    reporter.preflight(preflight)
    return preflight
