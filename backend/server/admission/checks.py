"""The reasons to refuse a run, as pure functions of its spec and of the facts gathered about it.

Each raises `BadInput`, with the setting's name first.
"""

from dataclasses import dataclass

from rollboard.backend.config.engines import check_engine
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import require_scenarios
from rollboard.backend.rollouts.policies.server import is_server
from rollboard.backend.schemas.tasks import TaskInfo


@dataclass(frozen=True)
class Facts:
    """What took I/O to find out about a run. A problem is a message for the user, or None."""

    task: TaskInfo  # With its dataset read.
    hardware_problem: str | None
    slot_problem: str | None


def require_fit(spec: RunSpec, task: TaskInfo) -> None:
    """Refuse settings that the task does not take. This comes before any dataset is read."""
    check_engine(spec, task.max_turns)
    if spec.endpoint is not None and not task.takes_endpoint:
        raise BadInput(f"endpoint: the task {task.name} is graded on the runner, and uses no server.")
    if spec.dataset.source is not None and task.dataset == "none":
        raise BadInput(f"dataset.source: the task {task.name} reads no dataset. The task `dataset` does.")
    if spec.dataset.source is None and task.dataset == "required":
        raise BadInput("dataset.source: give a dataset's Hub name, or a JSONL, CSV or Parquet file.")
    if spec.rollouts.mode not in task.modes:
        raise BadInput(f"rollouts.mode: the task {task.name} takes {' or '.join(task.modes)}.")
    if spec.rollouts.constrained and not task.has_legal_replies:
        raise BadInput(f"rollouts.constrained: the task {task.name} does not say which replies are legal.")
    if spec.rollouts.prompt == "state" and not task.has_state_prompt:
        hint = " Set definition.history to 0 instead." if spec.definition else ""
        raise BadInput(f"rollouts.prompt: the task {task.name} has only its usual prompt.{hint}")
    if spec.rollouts.reasoning_tokens and any(map(is_server, spec.evaluation.policies)):
        raise BadInput(
            "rollouts.reasoning_tokens: a server's reasoning cannot be held to a budget. Set it to 0."
        )
    if spec.evaluation.fallback is not None and spec.rollouts.mode == "agent":
        raise BadInput("evaluation.fallback: an agent program runs its own loop, so nothing can step in.")


def require_enough_cases(spec: RunSpec, facts: Facts) -> None:
    task, counts = facts.task, facts.task.scenarios
    if names := spec.rollouts.scenarios:
        require_scenarios(task.name, names, task.cases_by_scenario)
        kept = [each for name, each in task.cases_by_scenario.items() if name in names]
        counts = {split: sum(each[split] for each in kept) for split in counts}
    if not counts["held_out"]:
        field = "rollouts.scenarios: these have" if names else f"task: {task.name} has"
        raise BadInput(f"{field} no held-out cases.")
    if spec.runs_grpo:
        needed = 1 if spec.uses_stored_states else spec.grpo.prompts_per_step
        if needed > (count := counts["train"]):
            raise BadInput(f"grpo.prompts_per_step: must be at most the task's {count} training scenarios.")
    elif spec.kind == "train" and not (counts["train"] or spec.warm_start.reads_transcripts):
        raise BadInput(f"warm_start.source: {task.name} has no training scenarios to play it on.")


def require_scripted_policies(spec: RunSpec, facts: Facts) -> None:
    task = facts.task
    for field, script in _scripts(spec):
        if script == "expert" and not task.has_expert:
            hint = " Use random." if task.has_random else ""
            raise BadInput(f"{field}: the task {task.name} has no expert.{hint}")
        if script == "random" and not task.has_random:
            raise BadInput(f"{field}: the task {task.name} has no random legal actions.")


def require_capable_runner(_spec: RunSpec, facts: Facts) -> None:
    if problem := facts.hardware_problem or facts.slot_problem:
        raise BadInput(problem)


# The user is told of the first that fails.
CHECKS = (require_enough_cases, require_scripted_policies, require_capable_runner)


def _scripts(spec: RunSpec) -> list[tuple[str, str | None]]:
    scripts = [("evaluation.fallback", spec.evaluation.fallback)]
    scripts += [("evaluation.policies", each) for each in spec.evaluation.policies]
    if spec.kind == "train":
        scripts.append(("warm_start.source", spec.warm_start.source))
        scripts.append(("rollouts.exploration", "random" if spec.rollouts.exploration else None))
        scripts.append(("rollouts.expert_joins", "expert" if spec.rollouts.expert_joins else None))
    if spec.uses_stored_states:
        scripts.append(("rollouts.state_source", spec.rollouts.state_source))
        scripts.append(("rollouts.state_detours", "random" if spec.rollouts.state_detours else None))
    return scripts
