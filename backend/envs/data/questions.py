"""What single-turn question tasks share: the simulator, the task's defaults, and splitting.

A scenario's `prompt` is what the policy is asked; its `reference` is for the graders.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split, require_sendable
from rollboard.backend.core.reasoning import THINK_END, THINK_START
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.environment import InvalidAction, StepResult
from rollboard.backend.envs.task import Splits, Task

MAX_SPLIT_QUESTIONS = 500  # Caps an automatic validation or held-out split, which every policy has to play.


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str


class Question(BaseModel):
    prompt: str | list[Message] = ""


class StepCount(BaseModel):
    step_count: int = 0


class QuestionSimulator:
    """Asks the `prompt` that it is reset with, and takes one answer."""

    action_type = Answer
    observation_type = Question

    def __init__(self) -> None:
        self._state = StepCount()

    def reset(self, arguments: JsonObject) -> StepResult:
        self._state = StepCount()
        return StepResult(Question.model_validate(arguments).model_dump())

    def step(self, action: Answer) -> StepResult:
        self._state.step_count += 1
        return StepResult({}, done=True)

    def state(self) -> BaseModel:
        return self._state


def build_question_task(splits: Splits, prefix: Sequence[Message] = (), **fields: Any) -> Task:
    """Build a task that asks each scenario's prompt and takes one reply.

    `prefix` goes before every question. If every reference has a `solution`, the expert replies with it, and
    the random policy with that of a random training case. `fields` supply the rest of the `Task`, such as its
    name and rewards, and override these defaults.
    """
    cases = [case for split in splits.values() for case in split]
    solutions = {_prompt_key(each.reset_arguments): each.reference.get("solution") for each in cases}
    answers = [str(each.reference.get("solution")) for each in splits["train"]]
    has_expert = bool(solutions) and all(isinstance(each, str) for each in solutions.values())
    defaults: Mapping[str, Any] = {
        "simulator": QuestionSimulator,
        "takes_endpoint": False,
        "train": splits["train"],
        "validation": splits["validation"],
        "held_out": splits["held_out"],
        "identity": question_identity,
        "max_turns": 1,
        "prompt": lambda episode: build_prompt(prefix, episode.scenario),
        "parse": parse_text,
        "suspicion": lambda *_: "none",
        "is_complete": lambda _: False,
        "random_reply": (lambda _, rng: rng.choice(answers)) if has_expert and answers else None,
        "expert": (lambda observation: solutions[_prompt_key(observation)]) if has_expert else None,
        "modes": ("episodes",),
    }
    return Task(**{**defaults, **fields})


def last_reply(episode: Episode) -> str:
    """Return the text to grade. It keeps its reasoning, for rewards of format, unless that was cut off."""
    reply = episode.turns[-1].reply
    closed, tag, rest = reply.text.rpartition(THINK_END)
    if reply.finish_reason == "length" and rest.lstrip().startswith(THINK_START):
        return closed + tag + THINK_START
    return reply.text


def parse_text(reply: str) -> JsonObject:
    """Wrap a reply as an `Answer` action. Raises InvalidAction if it cannot be sent."""
    try:
        return require_sendable({"text": reply})
    except ValueError as error:
        raise InvalidAction(f"The reply cannot be sent: {error}.") from None


def question_identity(scenario: Scenario) -> str:
    """Return the key under which two questions count as the same, ignoring letter case and spacing."""
    prompt = scenario.reset_arguments["prompt"]
    text = prompt if isinstance(prompt, str) else _prompt_key(scenario.reset_arguments).replace("\\n", " ")
    return " ".join(text.casefold().split())


def _split_off(cases: Sequence[Scenario], share: float) -> tuple[list[Scenario], list[Scenario]]:
    """Split off about `share` of the questions, and return the remaining cases and the split-off ones.

    Copies of a question stay together, and the choice does not depend on row order.
    """
    questions = sorted(set(map(question_identity, cases)), key=lambda each: (derive_seed(0, each), each))
    count = min(MAX_SPLIT_QUESTIONS, max(1, round(share * len(questions))), len(questions) - 1)
    chosen = set(questions[:count] if share else ())
    parts: tuple[list[Scenario], list[Scenario]] = ([], [])
    for case in cases:
        parts[question_identity(case) in chosen].append(case)
    return parts


def make_splits(
    cases: Sequence[Scenario], held_out: Sequence[Scenario] | None, share: float = 0.1
) -> dict[Split, Sequence[Scenario]]:
    """Split off held-out cases, unless they are given, and then validation cases; the rest train."""
    if held_out is None:
        cases, held_out = _split_off(cases, share)
    train, validation = _split_off(cases, share / 2)
    return {"train": train, "validation": validation, "held_out": held_out}


def _prompt_key(observation: JsonObject) -> str:
    return json.dumps(observation["prompt"], sort_keys=True, ensure_ascii=False)


def build_prompt(prefix: Sequence[Message], scenario: Scenario) -> list[Message]:
    prompt = Question.model_validate(scenario.reset_arguments).prompt
    return [*prefix, *([Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt)]
