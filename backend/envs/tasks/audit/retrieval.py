"""Background for an audit prompt: the question-and-answer pairs of a dataset that best match the case."""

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
    """Return the prompt or, if it is a chat, the user's last message."""
    if not isinstance(prompt, list):
        return prompt
    texts = [each.get("content") for each in prompt if isinstance(each, dict) and each.get("role") == "user"]
    return texts[-1] if texts else None


def _truncate(value: JsonValue, limit: int) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


class Retriever:
    """A keyword index over a dataset's question-and-answer pairs.

    Every split is used: the pairs are only for reading, and nothing is graded against them.
    """

    def __init__(self, splits: Splits) -> None:
        rows = [
            (
                _truncate(_question(each.reset_arguments.get("prompt")), MAX_QUESTION_CHARACTERS),
                _truncate(each.reference.get("answer"), MAX_ANSWER_CHARACTERS),
            )
            for split in splits.values()
            for each in split
        ]
        pairs = [row for row in rows if all(row)]
        if not pairs:
            raise BadInput(
                "dataset: no row has both a question and an answer. Choose the columns that hold them, "
                "or leave dataset.source out to go without extra context."
            )
        if len(pairs) < len(rows):
            logger.warning("%d of the dataset's rows lack a question or an answer.", len(rows) - len(pairs))
        self._pairs = sorted(set(pairs))  # So that the order of the rows breaks no tie.
        self._index: defaultdict[str, list[int]] = defaultdict(list)
        for number, pair in enumerate(self._pairs):
            for word in _words(" ".join(pair)):
                self._index[word].append(number)

    def retrieve(self, text: str) -> str:
        """Return the pairs that share the most words with the text, formatted for a prompt.

        Rare words count most. If no pair shares a word, the first stands in, so that prompts keep one form.
        """
        scores: defaultdict[int, float] = defaultdict(float)
        for word in sorted(_words(text) & self._index.keys()):
            weight = math.log(1 + len(self._pairs) / len(self._index[word]))
            for number in self._index[word]:
                scores[number] += weight
        best = heapq.nsmallest(MAX_PAIRS, scores, key=lambda number: (-scores[number], number)) or [0]
        return "\n".join("Q: {}\nA: {}".format(*self._pairs[number]) for number in best)
