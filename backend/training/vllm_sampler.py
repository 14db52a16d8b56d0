"""Sampling with vLLM, through the `VLLMGeneration` that TRL's trainer builds."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.sampling import OnSample, Prompt, Sample


@contextmanager
def starting_vllm(model: LoadedModel) -> Iterator[None]:
    """Point vLLM at the model's local files while TRL starts it."""
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    base = model.network.get_base_model() if model.has_adapter else model.network
    # vLLM loads this. Given a Hub name, it would fetch the newest revision and not ours.
    base.name_or_path = str(model.files.folder)
    try:
        yield
    finally:
        base.name_or_path = model.files.name


class VllmSampler:
    """A `Sampler` on vLLM. It sends vLLM the model's current weights before its first request."""

    def __init__(self, generation: Any, policy_version: int) -> None:
        self._generation, self._policy_version = generation, policy_version
        self._is_stale = True

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        samples: dict[int, Sample] = {}
        # A request has one limit, and a longer one than a prompt's own might not fit the context.
        for limit in sorted({prompt.max_tokens for prompt in prompts}):
            indices = [index for index, prompt in enumerate(prompts) if prompt.max_tokens == limit]
            drawn = self._generate([prompts[index].ids for index in indices], limit)
            for index, ids, ranked in zip(indices, *drawn, strict=True):
                reply = _until_finished(prompts[index], list(ids))
                # TRL leaves a token uncorrected where its log-probability is NaN.
                log_probs = [math.nan if first is None else first for first, *_ in ranked[: len(reply)]]
                samples[index] = Sample(reply, log_probs, self._policy_version)
        for index in range(len(prompts)):
            on_sample(index, samples[index])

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
    """Cut a reply where its action is complete. vLLM knows only end tokens and lengths."""
    if not ids:
        raise RollboardError(
            f"vLLM sent no token for a prompt of {len(prompt.ids)}. Check the context length it was given."
        )
    longest = min(len(ids), prompt.max_tokens)
    return ids[: next((end for end in range(1, longest) if prompt.is_finished(ids[:end])), longest)]
