"""Sharing out the words and numbers that cases are made of, so that no two splits have one in common."""

import random
from collections.abc import Iterable
from typing import Literal, TypeVar

T = TypeVar("T")
DealtSplit = Literal["train", "validation", "held_out"]
_DEAL: tuple[DealtSplit, ...] = ("train", "validation", "train", "held_out", "train", "held_out")


def dealt(items: Iterable[T], split: DealtSplit) -> list[T]:
    """Shuffled first, or training would see only even numbers."""
    deck = list(items)
    random.Random(0).shuffle(deck)
    return [item for number, item in enumerate(deck) if _DEAL[number % len(_DEAL)] == split]
