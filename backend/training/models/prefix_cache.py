"""What a model has already read, kept for as long as its weights stay the same."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch

from rollboard.backend.training.models.activation_cache import ActivationCache, can_cache_activations
from rollboard.backend.training.models.cpu_decoder import CpuDecoder, cpu_decoder
from rollboard.backend.training.models.cuda_graph import GraphDecoder
from rollboard.backend.training.models.key_value_store import KeyValueStore, StoreWriter
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_tree import PrefixTree, common_length, split_by_tokens
from rollboard.backend.training.models.tree_attention import plan_pass, tree_hidden_states

# Keys and values take far less memory than a training pass's activations, so more tokens fit.
_PASSES_KEPT = 8
_PASSES_TAPED = 3
_LEAST_GROWTH = {"cpu": 256, "cuda": 1024}  # On a GPU, a store that has moved needs a new graph.

Opening = tuple[list[int], dict[int, torch.Tensor]]  # Tokens, and each layer's keys and values for them.


class PrefixCache:
    """One that is `for_training` also keeps a tape of its passes, if the model allows it and it fits."""

    def __init__(self, model: LoadedModel, for_training: bool = False) -> None:
        self._model = model
        self.capacity = _PASSES_KEPT * model.batch_tokens
        self.tree, self._store, self._known = PrefixTree(), KeyValueStore(_LEAST_GROWTH[model.device]), 0
        self._graph = GraphDecoder(model, self._store)
        self._opening: list[int] | None = None  # What all sequences in the tree begin with: its first nodes.
        self._for_training = for_training
        decoder = self._decoder if for_training else None
        self._tape = (
            ActivationCache(decoder) if decoder is not None and can_cache_activations(decoder) else None
        )

    @cached_property
    def _decoder(self) -> CpuDecoder | None:
        return cpu_decoder(self._model.network, self._for_training) if self._model.has_cpu_layers else None

    @property
    def keeps_its_adapter(self) -> bool:
        """Whether it goes on with the adapter of its first pass, whichever is active later."""
        return vars(self).get("_decoder") is not None

    def close(self, sequences: Sequence[list[int]]) -> ActivationCache | None:
        """Frees the keys and values. Returns the tape, if there is one, with these sequences on it."""
        if self._tape is not None:
            self._add(sorted(sequences))
            self._drop_a_long_tape()
        if self._tape is not None and self._known < len(self.tree):
            with self._model.inferring():
                self.hidden_states([len(self.tree) - 1])
        self._store.keep_first(0)
        self._graph.forget()
        return self._tape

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
        self._tape = None
        self.tree.add(kept)
        self._store.keep_first(len(kept))
        self._graph.forget()

    def saved_opening(self) -> Opening:
        self.keep_only_opening()
        return self.tree.tokens, self._store.tables()

    def restore_opening(self, opening: Opening) -> None:
        """Into a new cache."""
        tokens, tables = opening
        self._known = len(self.tree.add(tokens))
        self._store.keep_first(self._known)
        for layer, table in tables.items():
            self._store.write(layer, torch.arange(self._known), table)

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
        self._drop_a_long_tape()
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
            hidden = self._pass(part)
            found.append(hidden[[place for place, node in enumerate(part) if node in wanted]])
        rows = {node: row for row, node in enumerate(sorted(wanted))}
        return torch.cat(found)[[rows[tip] for tip in tips]]

    def _pass(self, nodes: list[int]) -> torch.Tensor:
        memory = StoreWriter(self._store, torch.tensor(nodes, device=self._model.device))
        if (decoder := self._decoder) is None:
            return tree_hidden_states(self._model.network, self.tree, nodes, memory)
        tree_pass, tokens, positions = plan_pass(self.tree, nodes, memory, memory.nodes.device)
        hidden, rotation, tape = decoder.embed(tokens), decoder.rotation(positions), self._tape
        first_new = bisect_left(nodes, self._known)
        for layer in decoder.layers:
            project = layer.project if tape is None else tape.noting(layer, hidden, first_new)
            hidden = layer.run(hidden, rotation, tree_pass, project)
        if tape is not None:
            tape.outputs.append(hidden[first_new:])
        return decoder.final_norm(hidden)

    def _drop_a_long_tape(self) -> None:
        """Like a micro-batch, it may always be somewhat longer than its longest sequence."""
        budget = self._model.batch_tokens
        if self._tape and len(self.tree) > max(_PASSES_TAPED * budget, max(self.tree.positions) + budget):
            self._tape = None
