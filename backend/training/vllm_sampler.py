"""Sampling with vLLM, through the `VLLMGeneration` that TRL's trainer builds."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.sampling import Prompt


@contextmanager
def starting_vllm(model: LoadedModel) -> Iterator[None]:
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    base = model.network.get_base_model() if model.has_adapter else model.network
    # vLLM loads this. Given a Hub name, it would fetch the newest revision and not ours.
    base.name_or_path = str(model.files.folder)
    try:
        yield
    finally:
        base.name_or_path = model.files.name


class VllmEngine:
    def __init__(self, generation: Any) -> None:
        self._generation = generation
        self._is_stale = True
        self._log_probs: dict[tuple[tuple[int, ...], tuple[int, ...]], list[float]] = {}

    def begin_step(self) -> None:
        """The weights have changed since the last step's replies."""
        self._is_stale = True
        self._log_probs.clear()

    def __call__(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        replies: list[list[int]] = [[] for _ in prompts]
        # A request has one limit, and a longer one than a prompt's own might not fit the context.
        for limit in sorted({prompt.max_tokens for prompt in prompts}):
            places = [place for place, prompt in enumerate(prompts) if prompt.max_tokens == limit]
            sampled = self._generate([prompts[place].ids for place in places], limit)
            for place, ids, log_probs in zip(places, *sampled, strict=True):
                reply = replies[place] = _until_finished(prompts[place], list(ids))
                self._log_probs[tuple(prompts[place].ids), tuple(reply)] = [
                    math.nan if first is None else first for first, *_ in log_probs[: len(reply)]
                ]
        return replies

    def log_probs(self, reply: Reply) -> list[float]:
        """vLLM's own, for a reply of this step. TRL leaves a token uncorrected where it is NaN."""
        unknown = [math.nan] * len(reply.token_ids)
        return self._log_probs.get((tuple(reply.prompt_ids), tuple(reply.token_ids)), unknown)

    def _generate(self, prompts: list[list[int]], limit: int) -> tuple[Any, Any]:
        try:
            if self._is_stale:
                self._generation.sync_weights()
                self._is_stale = False
            self._generation.max_completion_length = limit
            # Groups part ways after one turn, so each prompt stands for itself.
            _, replies, log_probs, _, _ = self._generation.generate(prompts, images=None, num_generations=1)
        except Exception as error:
            raise RollboardError(f"vLLM failed: {type(error).__name__}: {error}") from error
        return replies, log_probs


def _until_finished(prompt: Prompt, ids: list[int]) -> list[int]:
    """vLLM knows end tokens and lengths, but not where an action is complete."""
    if not ids:
        raise RollboardError(
            f"vLLM sent no token for a prompt of {len(prompt.ids)}. Check the context length it was given."
        )
    longest = min(len(ids), prompt.max_tokens)
    return ids[: next((end for end in range(1, longest) if prompt.is_finished(ids[:end])), longest)]
