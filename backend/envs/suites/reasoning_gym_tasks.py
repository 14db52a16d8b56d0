"""Reasoning Gym's generated questions, graded by its own scorers."""

from typing import Any

import reasoning_gym
from reasoning_gym.factory import DATASETS
from reasoning_gym.utils import extract_answer

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.plugins.building import Limits, build_task
from rollboard.backend.envs.plugins.declarations import DatasetTask
from rollboard.backend.envs.suites.common import refuse_if_text_is_run, require_known
from rollboard.backend.envs.task import Task

QUESTIONS = 1600  # A tenth are held out.
_SYSTEM = "Give your final answer between <answer> and </answer>."


def make_task(reference: str, name: str, limits: Limits) -> Task:
    require_known(name, DATASETS)
    if name == "composite":
        raise BadInput("it is a mix that needs settings. Name one dataset.")
    refuse_if_text_is_run(DATASETS[name][0], r"\w*answer")  # Many evaluate their own questions, harmlessly.
    dataset = reasoning_gym.create_dataset(name, size=QUESTIONS, seed=0)
    entries = [dataset[index] for index in range(len(dataset))]

    def score(completions: list[Any], index: list[int], **_: Any) -> list[float]:
        answers = [extract_answer(strip_thinking(each[-1]["content"])) for each in completions]
        return [
            0.0 if answer is None else float(dataset.score_answer(answer, entries[each]))
            for answer, each in zip(answers, index, strict=True)
        ]

    def is_solved(**columns: Any) -> list[float]:
        return [float(each >= 1) for each in score(**columns)]

    has_answers = all(each["answer"] is not None for each in entries)
    rows = [
        {
            "prompt": [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": each["question"]}],
            "index": index,
            **({"solution": f"<answer>{each['answer']}</answer>"} if has_answers else {}),
        }
        for index, each in enumerate(entries)
    ]
    # A small model never writes the tags by itself, so all of its groups would tie.
    warm_start = {"source": "random", "steps": 8, "examples_per_step": 8, "learning_rate": 5e-4}
    declared = DatasetTask(
        rows=rows,
        reward_funcs=score,
        success=is_solved,
        description=f"Reasoning Gym's {name}.",
        settings={"warm_start": warm_start} if has_answers else {},
    )
    return build_task(reference, declared, limits)
