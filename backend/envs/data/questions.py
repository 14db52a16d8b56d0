"""What tasks made of questions share. A scenario's `prompt` is asked; its `reference` is for the graders."""

import json
import random
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split, require_sendable
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.environment import InvalidAction, StepResult
from rollboard.backend.envs.task import Splits, Task

MAX_CHECKED_CASES = 500  # Of a split that is set aside unasked: every policy has to play it.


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


def question_task(splits: Splits, opening: Sequence[Message] = (), **fields: Any) -> Task:
    """`opening` goes before every question. A reference's `solution` is what the expert replies."""
    everything = [each for split in splits.values() for each in split]
    solutions = {_asked(each.reset_arguments): each.reference.get("solution") for each in everything}
    shown = [str(each.reference.get("solution")) for each in splits["train"]]
    is_solved = bool(solutions) and all(isinstance(each, str) for each in solutions.values())

    def another_solution(_: JsonObject, rng: random.Random) -> str:
        return rng.choice(shown)

    shared: Mapping[str, Any] = {
        "simulator": QuestionSimulator,
        "takes_endpoint": False,
        "train": splits["train"],
        "validation": splits["validation"],
        "held_out": splits["held_out"],
        "identity": question_identity,
        "max_turns": 1,
        "prompt": partial(_prompt, opening),
        "parse": parse_text,
        "suspicion": lambda *_: "none",
        "is_complete": lambda _: False,
        "random_reply": another_solution if is_solved and shown else None,
        "expert": (lambda observation: solutions[_asked(observation)]) if is_solved else None,
        "modes": ("episodes",),
    }
    return Task(**{**shared, **fields})


def last_reply(episode: Episode) -> str:
    return episode.turns[-1].reply.text


def parse_text(reply: str) -> JsonObject:
    try:
        return require_sendable({"text": reply})
    except ValueError as error:
        raise InvalidAction(f"The reply cannot be sent: {error}.") from None


def question_identity(scenario: Scenario) -> str:
    """Letter case and spacing do not make another question."""
    prompt = scenario.reset_arguments["prompt"]
    text = prompt if isinstance(prompt, str) else _asked(scenario.reset_arguments).replace("\\n", " ")
    return " ".join(text.casefold().split())


def set_aside(cases: Sequence[Scenario], share: float) -> tuple[list[Scenario], list[Scenario]]:
    """The rest, and about that share. Copies of a question stay together, and row order does not matter."""
    questions = sorted(set(map(question_identity, cases)), key=lambda each: (derive_seed(0, each), each))
    count = min(MAX_CHECKED_CASES, max(1, round(share * len(questions))), len(questions) - 1) if share else 0
    chosen = set(questions[:count])
    parts: tuple[list[Scenario], list[Scenario]] = ([], [])
    for case in cases:
        parts[question_identity(case) in chosen].append(case)
    return parts


def three_splits(
    cases: Sequence[Scenario], held_out: Sequence[Scenario] | None, share: float = 0.1
) -> dict[Split, Sequence[Scenario]]:
    """Held-out cases, unless they are given, and then validation cases are taken from `cases`."""
    if held_out is None:
        cases, held_out = set_aside(cases, share)
    train, validation = set_aside(cases, share / 2)
    return {"train": train, "validation": validation, "held_out": held_out}


def _asked(observation: JsonObject) -> str:
    return json.dumps(observation["prompt"], sort_keys=True, ensure_ascii=False)


def _prompt(opening: Sequence[Message], episode: Episode) -> list[Message]:
    prompt = Question.model_validate(episode.scenario.reset_arguments).prompt
    return [*opening, *([Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt)]
