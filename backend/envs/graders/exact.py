"""The reply is the answer, and nothing else."""

import unicodedata


def after_thinking(reply: str) -> str:
    """A draft within a model's reasoning is not its answer."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def same_text(one: str, other: str) -> bool:
    """Spacing, and the way in which an accent is encoded, do not count."""
    return unicodedata.normalize("NFC", one).split() == unicodedata.normalize("NFC", other).split()


def is_right(reply: str, gold: str) -> bool:
    return same_text(after_thinking(reply), after_thinking(gold).strip() or gold)
