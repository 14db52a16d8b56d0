"""What callers say: one model-written text file for each intent, with one utterance a line."""

from functools import cache
from importlib.resources import files
from typing import Literal

from rollboard.backend.core.episodes import Split
from rollboard.backend.envs.tasks.common import take_split

Intent = Literal["balance", "lost_card", "dispute"]

TOOL_FOR: dict[Intent, str] = {
    "balance": "check_balance",
    "lost_card": "freeze_card",
    "dispute": "dispute_charge",
}


def _read_lines(intent: Intent) -> list[str]:
    return (files(__package__) / f"{intent}.txt").read_text(encoding="utf-8").splitlines()


@cache
def load_utterances(intent: Intent, split: Split) -> tuple[str, ...]:
    """Return the split's share of the utterances for an intent."""
    return tuple(take_split(_read_lines(intent), split))


@cache
def answer_key() -> dict[str, str]:
    """Map every utterance, of any split, to the tool that it needs."""
    return {line: tool for intent, tool in TOOL_FOR.items() for line in _read_lines(intent)}
