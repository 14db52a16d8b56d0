"""The work that both sides of grpo_step.py are given."""

import random
from dataclasses import dataclass
from typing import Any

from rollboard.backend.core.episodes import Episode, Message
from rollboard.backend.envs.tasks.bank.callers import answer_key
from rollboard.backend.envs.tasks.bank.task import BANK

LORA_RANK, LORA_ALPHA, BETA, LEARNING_RATE = 16, 32, 0.02, 1e-5


@dataclass(frozen=True)
class Shape:
    prompts: int
    group: int
    prompt_tokens: int | None  # None for the quick start's own prompts, whose replies may end early.
    reply_tokens: int

    @property
    def rows(self) -> int:
        return self.prompts * self.group

    @property
    def has_fixed_replies(self) -> bool:
        return self.prompt_tokens is not None


SHAPES = {
    "4": Shape(1, 4, 420, 40),
    "8": Shape(1, 8, 420, 40),
    "quick_start": Shape(8, 4, None, 12),
    "long_4": Shape(1, 4, 4200, 40),
    "long_8": Shape(1, 8, 4200, 40),
}


def prompts_in_order(shape: Shape, tokenizer: Any, steps: int) -> list[list[Message]]:
    """No prompt comes twice."""
    rng = random.Random(0)
    wordings = sorted(answer_key())
    if shape.prompt_tokens is None:
        said = rng.sample(wordings, steps * shape.prompts)
        episodes = [Episode(scenario=BANK.train[0], first_observation={"caller": each}) for each in said]
        return [BANK.prompt(each) for each in episodes]
    template = len(tokenizer.apply_chat_template([_user("")], add_generation_prompt=True, return_dict=False))
    texts = (
        "Sum up these calls.\n" + "\n".join(rng.choices(wordings, k=shape.prompt_tokens))
        for _ in range(steps * shape.prompts)
    )
    cut = (tokenizer(text, verbose=False).input_ids[: shape.prompt_tokens - template] for text in texts)
    return [[_user(tokenizer.decode(ids))] for ids in cut]


def reward(place: int, shape: Shape) -> float:
    """By a reply's place in its group, so that no group ties."""
    return float(place % shape.group)


def _user(text: str) -> Message:
    return Message(role="user", content=text)
