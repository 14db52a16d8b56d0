"""What a model has already read, kept for as long as its weights stay the same."""

from collections.abc import Sequence
from functools import cached_property

import torch

from rollboard.backend.models.cpu_linear import Merged, merge_for_sampling
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_tree import PrefixTree
from rollboard.backend.models.scoring import tree_hidden_states
from rollboard.backend.models.tree_attention import KeyValueStore

# Keys and values take far less memory than a training pass's activations, so more tokens fit.
_PASSES_KEPT = 8


class PrefixCache:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self.capacity = _PASSES_KEPT * model.batch_tokens
        self.clear()

    @cached_property
    def merged_weights(self) -> Merged:
        return merge_for_sampling(self._model.network)

    def clear(self) -> None:
        self.tree, self._store, self._known = PrefixTree(), KeyValueStore(), 0

    def add_prompts(self, prompts: Sequence[Sequence[int]]) -> list[int]:
        """Each one's last node. If they do not fit beside what is kept, that is forgotten."""
        ends = [self.tree.add(prompt)[-1] for prompt in prompts]
        if len(self.tree) > self.capacity and self._known:
            self.clear()
            return self.add_prompts(prompts)
        return ends

    def hidden_states(self, tips: Sequence[int]) -> torch.Tensor:
        """A row for each tip. All other new nodes are computed with them."""
        nodes = [
            *dict.fromkeys(tip for tip in tips if tip < self._known),
            *range(self._known, len(self.tree)),
        ]
        rows: dict[int, torch.Tensor] = {}
        wanted = set(tips)
        for start in range(0, len(nodes), self._model.batch_tokens):
            part = nodes[start : start + self._model.batch_tokens]
            hidden = tree_hidden_states(self._model, self.tree, part, self._store)
            places = [place for place, node in enumerate(part) if node in wanted]
            rows.update(zip((part[place] for place in places), hidden[places], strict=True))
        self._known = len(self.tree)
        return torch.stack([rows[tip] for tip in tips])
