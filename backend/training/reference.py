"""The log-probabilities that KL is measured against. Its weights never change, so its work is kept."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.scoring import cached_log_probs

# Between steps, the least recently used replies beyond this many are forgotten.
REPLIES_KEPT = 20_000

# PEFT starts these by changing the base's weights.
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class Reference:
    """Inside `selected()`, the model has the reference's weights."""

    def __init__(
        self, model: LoadedModel, temperature: float, selected: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._model, self._temperature, self._selected = model, temperature, selected
        self._cache = PrefixCache(model)
        # Small tensors that live long would pin the holes between large ones.
        self._known: OrderedDict[bytes, array[float]] = OrderedDict()

    def read(self, replies: Sequence[Reply]) -> None:
        if new := {key: reply for reply in replies if (key := _key(reply)) not in self._known}:
            with nullcontext() if self._cache.keeps_its_adapter else self._selected():
                found = cached_log_probs(self._model, self._cache, list(new.values()), self._temperature)
            self._known.update(zip(new, (array("f", each.tolist()) for each in found), strict=True))

    def finish_step(self, replies: Sequence[Reply]) -> list[torch.Tensor]:
        """Each reply's log-probabilities. The memory that its prompts took goes to the backward pass."""
        self.read(replies)
        self._cache.keep_only_opening()
        keys = [_key(reply) for reply in replies]
        log_probs = [torch.tensor(self._known[key]) for key in keys]
        for key in keys:
            self._known.move_to_end(key)
        while len(self._known) > REPLIES_KEPT:
            self._known.popitem(last=False)
        return log_probs

    def memory(self) -> dict[str, Any]:
        """Working it out again in other batches would round differently, and a resumed run would drift."""
        return {
            "opening": self._cache.saved_opening(),
            "keys": [key.hex() for key in self._known],
            "log_probs": [each.tolist() for each in self._known.values()],
        }

    def restore(self, memory: dict[str, Any]) -> None:
        self._cache.restore_opening(memory["opening"])
        for key, log_probs in zip(memory["keys"], memory["log_probs"], strict=True):
            self._known[bytes.fromhex(key)] = array("f", log_probs)


def _key(reply: Reply) -> bytes:
    ids = array("i", [len(reply.prompt_ids), *reply.prompt_ids, *reply.token_ids])
    return hashlib.blake2b(ids.tobytes(), digest_size=16).digest()


@contextmanager
def copying_adapter(network: Any) -> Iterator[None]:
    """Around the trainer's construction, where TRL adds "ref" with the adapter's own config."""
    config = network.peft_config["default"]
    start = getattr(config, "init_lora_weights", None)
    if changes_the_base := str(start).lower().startswith(_CHANGE_THE_BASE):
        config.init_lora_weights = True  # Or the base would be changed a second time.
    try:
        yield
    finally:
        if changes_the_base:
            config.init_lora_weights = start
    # TRL copies only names that go on after the adapter's. An embedding's end in it.
    weights = dict(network.named_parameters())
    for name, weight in weights.items():
        if name.endswith(".ref"):
            weight.data = weights[f"{name.removesuffix('.ref')}.default"].data.clone()
