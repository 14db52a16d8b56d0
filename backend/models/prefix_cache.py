"""What a model has already read, kept for as long as its weights stay the same."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch

from rollboard.backend.models.cpu_linear import Merged, merge_for_sampling
from rollboard.backend.models.cuda_graph import GraphDecoder
from rollboard.backend.models.key_value_store import KeyValueStore, StoreWriter
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_tree import PrefixTree, common_length, split_by_tokens
from rollboard.backend.models.tree_attention import tree_hidden_states

# Keys and values take far less memory than a training pass's activations, so more tokens fit.
_PASSES_KEPT = 8
_LEAST_GROWTH = {"cpu": 256, "cuda": 1024}  # On a GPU, a store that has moved needs a new graph.


class PrefixCache:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self.capacity = _PASSES_KEPT * model.batch_tokens
        self.tree, self._store, self._known = PrefixTree(), KeyValueStore(_LEAST_GROWTH[model.device]), 0
        self._graph = GraphDecoder(model, self._store)
        self._opening: list[int] | None = None  # What all sequences in the tree begin with: its first nodes.

    @cached_property
    def merged_weights(self) -> Merged:
        return merge_for_sampling(self._model.network)

    def parts(self, sequences: Sequence[list[int]]) -> Iterator[list[int]]:
        """Places of sequences that fit together. Each part is in the tree by the time it is yielded."""
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        for part in split_by_tokens([sequences[place] for place in order], self.capacity, shared=True):
            self._add([sequences[place] for place in order[part]])
            yield order[part]

    def keep_only_opening(self) -> None:
        """Such as a system prompt, which the next sequences are likely to have too."""
        if self._opening is None:  # Nothing was added since the last time.
            return
        kept = self._opening[: self._known]
        self.tree, self._known, self._opening = PrefixTree(), len(kept), None
        self.tree.add(kept)
        self._store.keep_first(len(kept))
        self._graph.forget()

    def _add(self, sequences: Sequence[list[int]]) -> None:
        if self._opening is None:
            shared = common_length(self.tree.tokens, sequences[0])
            if shared < len(self.tree):
                self._opening = self.tree.tokens[:shared]
                self.keep_only_opening()
            self._opening = sequences[0]
        before = self._opening
        for sequence in sequences:
            self.tree.add(sequence)
            self._opening = self._opening[: common_length(self._opening, sequence)]
        if len(self.tree) > self.capacity and self._known > len(before):
            self.keep_only_opening()
            self._add(sequences)

    def hidden_states(self, tips: Sequence[int]) -> torch.Tensor:
        """A row for each tip. All other new nodes are computed with them."""
        new = range(self._known, len(self.tree))
        nodes = [*sorted({tip for tip in tips if tip < self._known}), *new]
        self._store.make_room(len(self.tree))
        is_one_token_each = nodes == list(tips) and all(self.tree.parents[each] < self._known for each in new)
        hidden = self._graph.hidden_states(self.tree, nodes) if is_one_token_each and new else None
        if hidden is None:
            hidden = self._compute(nodes, tips)
        self._known = len(self.tree)
        return hidden

    def _compute(self, nodes: list[int], tips: Sequence[int]) -> torch.Tensor:
        model, wanted = self._model, set(tips)
        found = []
        for start in range(0, len(nodes), model.batch_tokens):
            part = nodes[start : start + model.batch_tokens]
            memory = StoreWriter(self._store, torch.tensor(part, device=model.device))
            hidden = tree_hidden_states(model.network, self.tree, part, memory)
            found.append(hidden[[place for place, node in enumerate(part) if node in wanted]])
        rows = {node: row for row, node in enumerate(sorted(wanted))}
        return torch.cat(found)[[rows[tip] for tip in tips]]
