"""Loading a run's task. It may import a user's code, so only child processes do it."""

from rollboard.backend.config.references import is_user_reference
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.home import Home
from rollboard.backend.envs.data.loading import load_splits
from rollboard.backend.envs.plugins.loading import load_user_task
from rollboard.backend.envs.registry import resolve_task, with_turn_limit
from rollboard.backend.envs.task import Task


def load_task(spec: RunSpec, home: Home) -> Task:
    """Return the spec's task, bundled or a user's, with its dataset read and its turn limit applied."""
    task = load_user_task(home, spec.task) if is_user_reference(spec.task) else resolve_task(spec)
    if task.configure is None:
        return with_turn_limit(task, spec)
    splits = None if spec.dataset.source is None else load_splits(spec.dataset)
    return with_turn_limit(task.configure(spec, splits), spec)
