"""The bundled `dataset` task: any table of questions, graded by one of the built-in graders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.questions import build_question_task, last_reply
from rollboard.backend.envs.graders import exact, math, regex, schemas
from rollboard.backend.envs.presets import CPU_MODEL
from rollboard.backend.envs.task import Splits, Task, Ungradable

_TRIAL_ROWS = 50
QUESTION_PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "model": CPU_MODEL,
        "steps": 10,
        "dataset": {"whole_question": True},
        "grpo": {"prompts_per_step": 4, "group_size": 4, "learning_rate": 5e-5, "beta": 0.05},
        "sampling": {"max_reply_tokens": 96},
        "warm_start": {"source": "expert", "steps": 30, "examples_per_step": 8, "learning_rate": 5e-4},
        "evaluation": {"episodes": 60, "validation_episodes": 24, "validate_every": 5},
    },
    "gpu": {
        "model": "Qwen/Qwen2.5-0.5B-Instruct",
        "steps": 200,
        "dataset": {"whole_question": True},
        "grpo": {"learning_rate": 5e-6},
        "sampling": {"max_reply_tokens": 512},
        "evaluation": {"validate_every": 25, "validation_episodes": 100},
        "compute": {"batch_tokens": 4096},
    },
}


def build_graded_task(splits: Splits, settings: DatasetSettings, **fields: Any) -> Task:
    """Build a question task that is graded by `settings.grader`.

    Its one reward, `correct`, and its success are both the grader's verdict on the last reply. With the
    grader `judge` it has neither: `rollouts.judging` adds the reward, as it does to any task.
    """
    system = [Message(role="system", content=settings.system)] if settings.system else []
    if settings.grader == "judge":
        return build_question_task(splits, system, rewards={}, success=None, **fields)

    def correct(episode: Episode) -> float:
        if episode.stop_reason == "invalid_action":
            return 0.0
        return float(_is_correct(settings, last_reply(episode), episode.scenario))

    return build_question_task(
        splits,
        system,
        rewards={"correct": correct},
        success=lambda episode: episode.rewards["correct"] == 1,
        **fields,
    )


def check_gradable(cases: Sequence[Scenario], spec: RunSpec) -> None:
    """Raise BadInput if the grader cannot grade over a tenth of the first rows.

    That many failures mean that the grader or a column is the wrong one.
    """
    tried, causes = cases[:_TRIAL_ROWS], []
    for case in tried:
        try:
            _is_correct(spec.dataset, "", case)
        except Ungradable as error:
            causes.append(f"Row {case.seed}: {error}")
    if len(causes) > len(tried) / 10:
        raise BadInput(
            f"dataset.grader: {len(causes)} of the first {len(tried)} training rows cannot be graded. "
            f"{causes[0]} Check the columns, or set dataset.grader: exact takes short text, and judge any."
        )


def _is_correct(settings: DatasetSettings, reply: str, case: Scenario) -> bool:
    match settings.grader:
        case "math":
            return math.is_right(reply, str(case.reference["answer"]))
        case "exact":
            return exact.is_right(reply, str(case.reference["answer"]))
        case "regex":
            gold = str(case.reference["answer"]) if settings.compares_answers else None
            return regex.is_right(reply, str(settings.pattern), gold)
        case _:
            return schemas.is_right(reply, settings.json_schema or str(case.reference["schema"]))


_dataset_task = partial(
    build_graded_task,
    name="dataset",
    description="Your own questions, from a file or the Hub, graded by value, exact match, "
    "a regular expression, a JSON Schema or a judge.",
    presets=QUESTION_PRESETS,
    dataset="required",
)


def _configure(spec: RunSpec, splits: Splits | None) -> Task:
    if splits is None:
        raise BadInput("dataset.source: the task dataset needs a Hub name or a file's absolute path.")
    if spec.dataset.grader != "judge":
        check_gradable(splits["train"], spec)
    task = _dataset_task(splits, spec.dataset)
    policies = [spec.warm_start.source] if spec.kind == "train" else spec.evaluation.policies
    if task.expert is None and {"expert", "random"} & {*policies, spec.evaluation.fallback}:
        raise BadInput(
            "dataset.solution_column: expert and random replies come from solutions, and this dataset has "
            "none. Name a column, or set warm_start.source to none and leave those policies out."
        )
    return task


def _placeholder_policy(_observation: JsonObject, *_: object) -> str:
    """Stand in for the scripted policies, so that a run may ask for them before the dataset is read."""
    raise LookupError("the dataset has not been read")


DATASET = replace(
    _dataset_task({"train": [], "validation": [], "held_out": []}, DatasetSettings()),
    expert=_placeholder_policy,
    random_reply=_placeholder_policy,
    configure=_configure,
)
