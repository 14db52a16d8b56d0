"""The `math` Task: its bundled splits and presets, and the switch to a run's own dataset."""

from dataclasses import replace

from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.task import QUESTION_PRESETS, build_graded_task, check_gradable
from rollboard.backend.envs.task import Splits, Task
from rollboard.backend.envs.tasks.math.agents import Client, make_math_agent
from rollboard.backend.envs.tasks.math.word_problems import extra_held_out_problems, word_problems

_INSTRUCTIONS = "Solve the problem step by step. End with #### and the number."
_BUNDLED: Splits = {
    "train": word_problems("train", 600),
    "validation": word_problems("validation", 48),
    "held_out": [*word_problems("held_out", 120), *extra_held_out_problems(first_seed=120)],
}
_ROLLOUTS = {"mode": "agent", "turn_discount": 0.9, "max_trajectory_tokens": 32768}
_CPU = QUESTION_PRESETS["cpu"]


def _math_task(splits: Splits, system: str, client: Client) -> Task:
    return build_graded_task(
        splits,
        DatasetSettings(system=system),
        name="math",
        description="Arithmetic word problems: bundled ones, or GSM8K by Hub name or file.",
        dataset="optional",
        agent=make_math_agent(client, system),
        modes=("agent", "episodes"),
        max_turns=2,  # The openai client's second call checks its first.
        presets={
            "cpu": {
                **_CPU,
                "sampling": {"max_reply_tokens": 64},
                "warm_start": {**_CPU["warm_start"], "steps": 60},
                "evaluation": {**_CPU["evaluation"], "episodes": len(_BUNDLED["held_out"])},
                "rollouts": _ROLLOUTS,
            },
            "gpu": {**QUESTION_PRESETS["gpu"], "rollouts": _ROLLOUTS},
        },
    )


def _configure(spec: RunSpec, splits: Splits | None) -> Task:
    if spec.dataset.grader != "math":
        raise BadInput("dataset.grader: the task math has only the math grader. Use the task dataset.")
    splits = splits or _BUNDLED
    check_gradable(splits["train"], spec)
    return _math_task(splits, spec.dataset.system or _INSTRUCTIONS, spec.rollouts.agent_client)


MATH = replace(_math_task(_BUNDLED, _INSTRUCTIONS, "plain"), configure=_configure)
