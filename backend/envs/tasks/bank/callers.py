"""What callers say: one model-written file of wordings for each intent, split three ways."""

from functools import cache
from importlib.resources import files
from typing import Literal

from rollboard.backend.core.episodes import Split

Intent = Literal["balance", "lost_card", "dispute"]

TOOL_FOR: dict[Intent, str] = {
    "balance": "check_balance",
    "lost_card": "freeze_card",
    "dispute": "dispute_charge",
}

# Lines are dealt to the splits in turn, so that no split is picked for being easy.
_DEAL: tuple[Split, ...] = ("train", "validation", "train", "held_out", "train", "held_out")


@cache
def wordings(intent: Intent, split: Split) -> tuple[str, ...]:
    lines = (files(__package__) / f"{intent}.txt").read_text(encoding="utf-8").splitlines()
    return tuple(line for number, line in enumerate(lines) if _DEAL[number % len(_DEAL)] == split)


@cache
def answer_key() -> dict[str, str]:
    """The right tool for every wording."""
    return {
        wording: tool
        for intent, tool in TOOL_FOR.items()
        for split in set(_DEAL)
        for wording in wordings(intent, split)
    }
