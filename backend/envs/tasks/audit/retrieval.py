"""Extra context for a prompt: the pairs of a question-and-answer dataset that share most words with it."""

import heapq
import json
import logging
import math
import re
from collections import defaultdict

from pydantic import JsonValue

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.task import Splits

logger = logging.getLogger(__name__)

MAX_PAIRS, MAX_QUESTION_CHARACTERS, MAX_ANSWER_CHARACTERS = 2, 160, 240
_WORD = re.compile(r"[^\W\d_]{3,}")


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _question(prompt: JsonValue) -> JsonValue:
    """Of a chat, the user's last message."""
    if not isinstance(prompt, list):
        return prompt
    asked = [each.get("content") for each in prompt if isinstance(each, dict) and each.get("role") == "user"]
    return asked[-1] if asked else None


def _clipped(value: JsonValue, most: int) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


class Background:
    """Every split is used: the pairs are reading matter, and nothing is graded against them."""

    def __init__(self, splits: Splits) -> None:
        rows = [
            (
                _clipped(_question(each.reset_arguments.get("prompt")), MAX_QUESTION_CHARACTERS),
                _clipped(each.reference.get("answer"), MAX_ANSWER_CHARACTERS),
            )
            for split in splits.values()
            for each in split
        ]
        whole = [row for row in rows if all(row)]
        if not whole:
            raise BadInput(
                "dataset: no row has both a question and an answer. Choose the columns that hold them, "
                "or leave dataset.source out to go without extra context."
            )
        if len(whole) < len(rows):
            logger.warning("%d of the dataset's rows lack a question or an answer.", len(rows) - len(whole))
        self._pairs = sorted(set(whole))  # So that the order of the rows breaks no tie.
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, pair in enumerate(self._pairs):
            for word in _words(" ".join(pair)):
                self._holders[word].append(number)

    def for_text(self, text: str) -> str:
        """Rare words count most. If no pair shares a word, the first stands in, so prompts keep one form."""
        scores: defaultdict[int, float] = defaultdict(float)
        for word in sorted(_words(text) & self._holders.keys()):
            weight = math.log(1 + len(self._pairs) / len(self._holders[word]))
            for number in self._holders[word]:
                scores[number] += weight
        best = heapq.nsmallest(MAX_PAIRS, scores, key=lambda number: (-scores[number], number)) or [0]
        return "\n".join("Q: {}\nA: {}".format(*self._pairs[number]) for number in best)
