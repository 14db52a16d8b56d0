"""The KL reference's log-probabilities."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any

import torch

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import retry_in_smaller_passes
from rollboard.backend.training.models.plain_scoring import plain_log_probs
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.scoring import cached_log_probs

# Between steps, the least recently used replies beyond this many are forgotten.
MAX_CACHED_REPLIES = 20_000


class Reference:
    """Scores replies under the frozen reference. It never changes, so results are cached across steps.

    `use_reference` is a context in which `model` has the reference's weights.
    """

    def __init__(
        self,
        model: LoadedModel,
        temperature: float,
        use_reference: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._model, self._temperature, self._use_reference = model, temperature, use_reference
        self._cache = PrefixCache(model)
        # Small tensors that live long would pin the holes between large ones.
        self._known: OrderedDict[bytes, array[float]] = OrderedDict()

    def score(self, replies: Sequence[Reply]) -> None:
        """Compute and cache the log-probabilities of those that are new."""
        sampled = (reply for reply in replies if reply.sampled_positions)
        if new := {key: reply for reply in sampled if (key := _key(reply)) not in self._known}:
            with nullcontext() if self._cache.is_adapter_pinned else self._use_reference():
                work = partial(self._compute, [*new.values()])
                found = retry_in_smaller_passes(self._model, work, self._cache.clear)
            self._known.update(zip(new, (array("f", each.tolist()) for each in found), strict=True))

    def _compute(self, replies: list[Reply]) -> list[torch.Tensor]:
        if self._model.shares_prefixes:
            return cached_log_probs(self._model, self._cache, replies, self._temperature)
        return plain_log_probs(self._model, replies, self._temperature)

    def finish_step(self, replies: Sequence[Reply]) -> list[torch.Tensor]:
        """Return each reply's log-probabilities, and free the prompts' memory for the backward pass."""
        self.score(replies)
        self._cache.keep_common_prefix()
        keys = [_key(reply) for reply in replies]
        log_probs = [torch.tensor(self._known[key]) for key in keys]
        for key in keys:
            self._known.move_to_end(key)
        while len(self._known) > MAX_CACHED_REPLIES:
            self._known.popitem(last=False)
        return log_probs

    def state_dict(self) -> dict[str, Any]:
        """Return the cache, for a checkpoint. Computed again in other batches it would round differently."""
        return {
            "opening": self._cache.export_prefix(),
            "keys": [key.hex() for key in self._known],
            "log_probs": [each.tolist() for each in self._known.values()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cache.restore_prefix(state["opening"])
        for key, log_probs in zip(state["keys"], state["log_probs"], strict=True):
            self._known[bytes.fromhex(key)] = array("f", log_probs)


def _key(reply: Reply) -> bytes:
    ids = array("i", [len(reply.prompt_ids), *reply.prompt_ids, *reply.token_ids])
    digest = hashlib.blake2b(ids.tobytes(), digest_size=16)
    for mask in reply.token_masks:
        digest.update(_mask_digest(mask))
    return digest.digest()


@lru_cache(maxsize=1024)
def _mask_digest(mask: bytes) -> bytes:
    return hashlib.blake2b(mask, digest_size=16).digest()
