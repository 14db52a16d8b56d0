"""Finding where a reply that is being sampled ends, in time linear in its length."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from rollboard.backend.core.episodes import FinishReason
from rollboard.backend.core.reasoning import THINK_END
from rollboard.backend.training.models.loading import LoadedModel

_CHECK_SPACING = 64


class ReplyEnd:
    """Watches one reply for its end token, its complete action or its length limit.

    `is_complete` reads the whole text, so asking it after every token would be quadratic. It is asked after
    each of an answer's first 64 tokens, and from then on whenever the answer has grown by a 64th. `find` then
    drops what was sampled past the action, so the reply is the one that a check after every token gives.
    """

    def __init__(self, model: LoadedModel, is_complete: Callable[[str], bool], max_tokens: int) -> None:
        self._model, self._is_complete, self._max_tokens = model, is_complete, max_tokens
        self._checked = self._answer_start = 0
        self._complete_at: int | None = None

    def is_reached(self, ids: list[int]) -> bool:
        """Return whether sampling should stop. Call it after each token."""
        length = len(ids)
        if ids[-1] in self._model.end_token_ids or length >= self._max_tokens:
            return True
        seeks_answer = length > _CHECK_SPACING and not self._answer_start
        if seeks_answer and THINK_END in self._model.decode(ids[-len(THINK_END) :]):
            self._answer_start = length
        if length - self._checked > (length - self._answer_start) // _CHECK_SPACING:
            self._check(ids)
        return self._complete_at is not None

    def sure_length(self, ids: list[int]) -> int:
        """Return how many of the tokens so far `find` will keep."""
        return self._complete_at or min(len(ids), self._checked + 1)

    def find(self, ids: list[int]) -> tuple[int, FinishReason]:
        """Return how many of a finished reply's tokens count, and why it ends there."""
        has_end_token = bool(ids) and ids[-1] in self._model.end_token_ids
        if self._complete_at is None:
            self._check(ids[:-1] if has_end_token else ids)
        if self._complete_at is not None:
            return self._complete_at, "complete_action"
        return len(ids), "end_token" if has_end_token else "length"

    def _check(self, ids: list[int]) -> None:
        def is_complete_at(length: int) -> bool:
            return self._is_complete(self._model.decode(ids[:length]))

        unchecked: Sequence[int] = range(self._checked + 1, len(ids) + 1)
        if unchecked and is_complete_at(len(ids)):
            self._complete_at = unchecked[bisect_left(unchecked[:-1], True, key=is_complete_at)]
        self._checked = len(ids)
