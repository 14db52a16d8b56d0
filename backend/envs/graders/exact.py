"""The exact grader: the reply must be the gold answer and nothing else."""

import unicodedata

from rollboard.backend.core.reasoning import strip_thinking


def is_same_text(one: str, other: str) -> bool:
    """Compare two texts, ignoring whitespace and the way in which accents are encoded."""
    return unicodedata.normalize("NFC", one).split() == unicodedata.normalize("NFC", other).split()


def is_right(reply: str, gold: str) -> bool:
    return is_same_text(strip_thinking(reply), strip_thinking(gold).strip() or gold)
