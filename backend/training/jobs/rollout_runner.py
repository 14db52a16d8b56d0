"""Choosing where a job plays: in an agent program, on the task's own environment, or on a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from rollboard.backend.config.references import runs_outside_code
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.rollouts.agents.runner import open_agent_runner
from rollboard.backend.rollouts.preflight.checks import find_obstacles, run_preflight
from rollboard.backend.rollouts.runner import EnvRolloutRunner, RolloutRunner, bundled_runner
from rollboard.backend.rollouts.sessions.access import build_pool
from rollboard.backend.rollouts.sessions.outages import OutageWatch
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.events import JobOrder
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.tasks import load_task

_FRESH_FOR = timedelta(minutes=5)
_NEVER_UP_SECONDS = 1.0  # A server that has never answered is more likely a wrong URL than an outage.


@contextmanager
def open_rollout_runner(order: JobOrder, reporter: Reporter) -> Iterator[RolloutRunner]:
    """Load the order's task, and yield the rollout runner that plays it.

    A server needs a recent preflight. If that shows it cannot be trained on, a training run raises
    RollboardError.
    """
    spec, tokens = order.spec, order.spec.rollouts.max_trajectory_tokens
    if spec.dataset.source is not None or runs_outside_code(spec.task):
        reporter.progress("reading the task", "Loading the task and its data")
    task = load_task(spec, Home(order.home))
    if spec.rollouts.mode == "agent":
        with open_agent_runner(task, spec.rollouts) as agents:
            yield agents
    elif spec.server is None:
        with bundled_runner(task, spec.endpoint_timeout_seconds) as bundled:
            yield replace(bundled, max_trajectory_tokens=tokens)
    else:
        preflight = _current_preflight(order, reporter)
        # An evaluation goes on regardless, to end with its count of unscored episodes.
        if spec.kind == "train" and (cause := find_obstacles(preflight, spec)):
            raise RollboardError(cause)
        outage_seconds = spec.outage_seconds if preflight.ok else _NEVER_UP_SECONDS
        pool = build_pool(spec, Home(order.home), preflight, OutageWatch(outage_seconds, reporter.outage))
        if spec.definition is not None:
            task = resolve_task(spec, preflight.description, preflight.rewards)
        yield EnvRolloutRunner(task, pool, tokens)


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
