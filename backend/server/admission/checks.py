"""Whether a spec asks only for what its task has."""

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.runs import TaskInfo


def require_fit(spec: RunSpec, task: TaskInfo) -> None:
    """What can be told without reading a dataset."""
    if spec.endpoint is not None and not task.takes_endpoint:
        raise BadInput(f"endpoint: the task {task.name} is graded on the runner, and uses no server.")
    if spec.dataset.source is not None and task.dataset == "none":
        raise BadInput(f"dataset.source: the task {task.name} reads no dataset. The task `dataset` does.")
    if spec.dataset.source is None and task.dataset == "required":
        raise BadInput("dataset.source: give a dataset's Hub name, or a JSONL, CSV or Parquet file.")
    if spec.rollouts.mode not in task.modes:
        raise BadInput(f"rollouts.mode: the task {task.name} takes {' or '.join(task.modes)}.")
    if spec.evaluation.fallback is not None and spec.rollouts.mode == "agent":
        raise BadInput("evaluation.fallback: an agent program runs its own loop, so nothing can step in.")


def require_cases_and_scripts(spec: RunSpec, task: TaskInfo) -> None:
    if not task.scenarios["held_out"]:
        raise BadInput(f"task: {task.name} has no held-out cases.")
    if spec.kind == "train":
        needed = 1 if spec.uses_stored_states else spec.grpo.prompts_per_step
        if needed > (count := task.scenarios["train"]):
            raise BadInput(f"grpo.prompts_per_step: must be at most the task's {count} training scenarios.")
    for field, script in _scripts(spec):
        if script == "expert" and not task.has_expert:
            hint = " Use random." if task.has_random else ""
            raise BadInput(f"{field}: the task {task.name} has no expert.{hint}")
        if script == "random" and not task.has_random:
            raise BadInput(f"{field}: the task {task.name} has no random legal actions.")


def _scripts(spec: RunSpec) -> list[tuple[str, str | None]]:
    scripts = [("evaluation.fallback", spec.evaluation.fallback)]
    scripts += [("evaluation.policies", each) for each in spec.evaluation.policies]
    if spec.kind == "train":
        scripts.append(("warm_start.source", spec.warm_start.source))
    if spec.uses_stored_states:
        scripts.append(("rollouts.state_source", spec.rollouts.state_source))
        scripts.append(("rollouts.state_detours", "random" if spec.rollouts.state_detours else None))
    return scripts
