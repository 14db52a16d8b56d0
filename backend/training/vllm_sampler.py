"""Sampling with vLLM, free or under a constraint."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Protocol

import numpy as np

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.sampling import Draft, Draw, OnSample, Prompt
from rollboard.backend.training.models.token_masks import allowed_tokens

MAX_LISTED_TOKENS = 1024  # vLLM's limit on a request's `allowed_token_ids`, and on its `logit_bias`.
_MAX_BIAS = 100.0  # vLLM clamps a bias to this, either way.
_RUN_TOKENS = 64  # Of free text in one request. Those past the end of the text are wasted.
_RETRIES = 32  # Draws in one request for a token whose first draw was illegal.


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


class Vllm(Protocol):
    """A vLLM engine that holds one version of the policy."""

    @property
    def temperature(self) -> float: ...

    @property
    def width(self) -> int:
        """The number of logits."""

    def generate(self, prompts: list[list[int]], limit: int, options: dict[str, Any]) -> list[list[Draw]]:
        """Make one request, with `options` added to its sampling parameters."""


class TrlVllm:
    """The `Vllm` that TRL's trainer builds. It is sent the model's weights before the first request."""

    def __init__(self, generation: Any) -> None:
        self._generation, self._is_stale, self._has_checked_server = generation, True, False

    @property
    def temperature(self) -> float:
        return float(self._generation.temperature)

    @property
    def width(self) -> int:
        return int(self._generation.model.get_output_embeddings().weight.shape[0])

    def generate(self, prompts: list[list[int]], limit: int, options: dict[str, Any]) -> list[list[Draw]]:
        generation, usual = self._generation, self._generation.generation_kwargs
        if options:  # They are a constraint's.
            self._require_processed_log_probs()
        if self._is_stale:
            generation.sync_weights()
            self._is_stale = False
        generation.max_completion_length, generation.generation_kwargs = limit, usual | options
        try:
            # Groups part ways after one turn, so each prompt stands for itself.
            _, replies, log_probs, _, _ = generation.generate(prompts, images=None, num_generations=1)
        finally:
            generation.generation_kwargs = usual
        # TRL leaves a token uncorrected where its log-probability is NaN.
        return [
            [(token, math.nan if first is None else first) for token, (first, *_) in zip(*reply, strict=True)]
            for reply in zip(replies, log_probs, strict=True)
        ]

    def _require_processed_log_probs(self) -> None:
        """Refuse a server that reports probabilities from before the mask. TRL only warns of it."""
        if self._generation.mode != "server" or self._has_checked_server:
            return
        mode = self._generation.vllm_client.get_server_info()["model_config"]["logprobs_mode"]
        if mode != "processed_logprobs":
            raise RollboardError(
                f"The vLLM server reports {mode}, which ignore the constraint. "
                "Restart it with --logprobs-mode processed_logprobs."
            )
        self._has_checked_server = True


class VllmSampler:
    """A `Sampler` on vLLM.

    A constraint is followed here, and vLLM is asked only for the choices, under the local sampler's masks.
    Its own structured outputs would not do: they allow other tokenisations, through a back end that a request
    cannot choose, and report their masks only under top-k. The loss could not score what they drew.
    """

    def __init__(self, vllm: Vllm, policy_version: int) -> None:
        self._vllm, self._policy_version = vllm, policy_version

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        drafts = [Draft(prompt, self._policy_version) for prompt in prompts]
        pending = dict(enumerate(drafts))
        while True:
            for index in [index for index, draft in pending.items() if draft.is_finished]:
                on_sample(index, pending.pop(index).sample)
            if not pending:
                return
            # A request has one mask and one limit. One above a prompt's own might not fit the context.
            groups = defaultdict[tuple[bytes | None, int], list[Draft]](list)
            for draft in pending.values():
                groups[draft.mask, 0 if draft.mask else draft.prompt.max_tokens].append(draft)
            for (mask, limit), group in groups.items():
                if mask is None:
                    self._finish_freely(group, limit)
                else:
                    self._choose(group, mask)

    def _finish_freely(self, drafts: list[Draft], limit: int) -> None:
        """Cut each reply where its action is complete. vLLM knows only end tokens and lengths."""
        for draft, draws in zip(drafts, self._generate([each.ids for each in drafts], limit), strict=True):
            for draw in draws[:limit]:
                if not draft.append(*draw):
                    break
            draft.is_finished = True

    def _choose(self, drafts: list[Draft], mask: bytes) -> None:
        """Add at least one token to each draft, drawn from the model's distribution under their mask."""
        is_allowed = allowed_tokens(mask, self._vllm.width)
        allowed, banned = np.flatnonzero(is_allowed).tolist(), np.flatnonzero(~is_allowed).tolist()
        if len(allowed) <= MAX_LISTED_TOKENS:
            for draft, draw in zip(
                drafts, self._draw_among([each.ids for each in drafts], allowed), strict=True
            ):
                draft.append(*draw)
            return
        # Free text. Discarding an illegal draw leaves the odds among the legal ones as they are.
        bias = dict.fromkeys(banned[:MAX_LISTED_TOKENS], -_MAX_BIAS)
        # If some illegal tokens could not be listed, vLLM's probabilities are not those under the mask.
        unknown = 0.0 if len(bias) == len(banned) else math.nan
        room = min(each.prompt.max_tokens - len(each.sample.token_ids) for each in drafts)
        runs = self._generate([each.ids for each in drafts], min(room, _RUN_TOKENS), logit_bias=bias)
        for draft, run in zip(drafts, runs, strict=True):
            legal = list(takewhile(lambda draw: is_allowed[draw[0]], run))
            if not legal:
                retries = self._generate([draft.ids] * _RETRIES, 1, logit_bias=bias)
                legal = [draw for draw, *_ in retries if is_allowed[draw[0]]][:1]
            if not legal:
                draft.append(*self._draw_in_parts(draft.ids, allowed))
            for token, log_prob in legal:
                # The rest of the run holds only while the mask stays, and nothing is forced in between.
                if draft.append(token, log_prob + unknown) != [token] or draft.mask != mask:
                    break

    def _draw_in_parts(self, ids: list[int], allowed: list[int]) -> Draw:
        """Draw among more tokens than one request can list, however unlikely they all are.

        Each part of the list sends one token to a final draw. Its logit less its log-probability within the
        part is the log of the part's total, so with that bias each part wins as often as it should.
        """
        parts = (allowed[at : at + MAX_LISTED_TOKENS] for at in range(0, len(allowed), MAX_LISTED_TOKENS))
        finalists = dict(self._draw_among([ids], part)[0] for part in parts)
        if any(map(math.isnan, finalists.values())):
            raise RollboardError("vLLM's output is not a number. Lower the learning rate.")
        # vLLM adds a bias before it divides by the temperature. Centring keeps them within its range.
        middle = (min(finalists.values()) + max(finalists.values())) / 2
        bias = {token: (middle - each) * self._vllm.temperature for token, each in finalists.items()}
        ((token, log_prob),) = self._draw_among([ids], list(finalists), logit_bias=bias)
        return token, log_prob + finalists[token]

    def _draw_among(self, prompts: list[list[int]], allowed: list[int], **options: Any) -> list[Draw]:
        draws = [draw for draw, *_ in self._generate(prompts, 1, allowed_token_ids=allowed, **options)]
        if not {token for token, _ in draws} <= set(allowed):
            raise RollboardError("vLLM ignored allowed_token_ids, so it cannot sample under a constraint.")
        return draws

    def _generate(self, prompts: list[list[int]], limit: int, **options: Any) -> list[list[Draw]]:
        try:
            replies = self._vllm.generate(prompts, limit, options)
        except RollboardError:
            raise
        except Exception as error:
            raise RollboardError(f"vLLM failed: {type(error).__name__}: {error}") from error
        for prompt, draws in zip(prompts, replies, strict=True):
            if not draws:
                raise RollboardError(
                    f"vLLM sent no token for a prompt of {len(prompt)}. "
                    "Check the context length it was given."
                )
        return replies
