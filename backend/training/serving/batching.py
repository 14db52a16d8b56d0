"""Answering calls from many threads with one model, those that wait together in one batch."""

import logging
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass

import torch

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.policy import PolicyFailure, Request
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.policy import ModelPolicy

logger = logging.getLogger(__name__)

MAX_WAITING, MAX_BATCH = 256, 32
MAX_REPLY_TOKENS = 32768


@dataclass
class Call:
    """One request. `deliver` is given the text so far, again and again, and then the reply or a failure."""

    request: Request
    deliver: Callable[[str | Reply | PolicyFailure], None]
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    is_abandoned: bool = False


class _NobodyWaits(Exception):
    pass


class Batcher:
    """Samples on a thread of its own. A reply ends at its complete action, as in the run."""

    def __init__(
        self, model: LoadedModel, settings: SamplingSettings, is_complete: Callable[[str], bool]
    ) -> None:
        self._model, self.settings, self._is_complete = model, settings, is_complete
        self._waiting = queue.Queue[Call](MAX_WAITING)
        threading.Thread(target=self._serve, name="sampler", daemon=True).start()

    def submit(self, call: Call) -> None:
        """Raises queue.Full if too many calls wait."""
        self._waiting.put_nowait(call)

    def _serve(self) -> None:
        while True:
            calls = [self._waiting.get()]
            while len(calls) < MAX_BATCH and not self._waiting.empty():
                calls.append(self._waiting.get())
            batches: dict[object, list[Call]] = {}
            for call in calls:
                # A seed must give one reply, whatever else is asked at the time.
                is_alone = call.temperature and call.seed is not None
                batches.setdefault(id(call) if is_alone else (call.temperature, call.top_p), []).append(call)
            for batch in batches.values():
                self._answer([each for each in batch if not each.is_abandoned])

    def _answer(self, calls: list[Call]) -> None:
        if not calls:
            return
        first, unanswered = calls[0], set(range(len(calls)))

        def on_text(place: int, text: str) -> None:
            if all(calls[each].is_abandoned for each in unanswered):
                raise _NobodyWaits
            calls[place].deliver(text)

        def on_reply(place: int, reply: Reply | PolicyFailure) -> None:
            unanswered.discard(place)
            calls[place].deliver(reply)

        decoding = {"temperature": max(first.temperature, 0.01), "top_p": first.top_p, "top_k": 0}
        settings = self.settings.model_copy(update={"max_reply_tokens": MAX_REPLY_TOKENS, **decoding})
        policy = ModelPolicy(self._model, settings, self._is_complete, not first.temperature, on_text=on_text)
        torch.seed() if first.seed is None else torch.manual_seed(first.seed)
        try:
            policy.stream([each.request for each in calls], on_reply)
        except _NobodyWaits:
            pass
        except Exception as error:
            logger.exception("Sampling failed")
            for place in sorted(unanswered):
                on_reply(place, PolicyFailure(f"Sampling failed: {type(error).__name__}: {error}"))
