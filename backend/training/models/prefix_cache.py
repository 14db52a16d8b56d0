"""The KV cache of the shared-prefix path, for sampling and for scoring without gradients."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch

from rollboard.backend.training.models.activation_cache import ActivationCache, can_cache_activations
from rollboard.backend.training.models.architectures import sliding_window
from rollboard.backend.training.models.cpu_decoder import CpuDecoder, build_decoder
from rollboard.backend.training.models.cuda_graph import GraphDecoder
from rollboard.backend.training.models.key_value_store import KeyValueStore, StoreWriter
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import KEY_VALUE_CAPACITY
from rollboard.backend.training.models.prefix_tree import PrefixTree, common_prefix_length, split_by_tokens
from rollboard.backend.training.models.step_planner import StepPlanner
from rollboard.backend.training.models.tree_attention import (
    TreePass,
    pass_inputs,
    plan_pass,
    tree_hidden_states,
)

_ACTIVATION_CAPACITY = 3  # In multiples of `batch_tokens`.
_MIN_GROWTH = {"cpu": 256, "cuda": 1024}  # On a GPU, each resize needs a new CUDA graph.
_PLANS_STEPS = {"cpu": False, "cuda": True}  # Beside a CPU's forward pass, planning afresh costs little.

SavedPrefix = tuple[list[int], dict[int, torch.Tensor]]  # Its tokens, and each layer's keys and values.


class PrefixCache:
    """A prefix tree, with the keys and values of the nodes that the model has computed so far.

    Add sequences with `add_in_chunks`, extend them through `tree`, and call `hidden_states` inside
    `model.eval_mode()`. Only new nodes are computed, so an episode's next turn costs only its new tokens.
    When the tree outgrows `capacity`, everything but the prefix common to all its sequences is evicted.

    A cache is valid for one set of weights: make another when they change. One made `for_training` also fills
    an `ActivationCache`, if the model allows it and the activations fit.
    """

    def __init__(self, model: LoadedModel, for_training: bool = False) -> None:
        self._model, self._for_training = model, for_training
        self.clear()

    def clear(self) -> None:
        """Forget everything, as after a pass that failed half-way."""
        model = self._model
        self.capacity = KEY_VALUE_CAPACITY * model.batch_tokens
        self.tree, self._store = PrefixTree(), KeyValueStore(_MIN_GROWTH[model.device])
        self._computed = 0  # The store holds the nodes below this number.
        self._hidden: dict[int, torch.Tensor] = {}
        self._graph = GraphDecoder(model, self._store)
        self._planner: StepPlanner | None = None
        # The tokens that all sequences in the tree begin with, which are its first nodes.
        self._prefix: list[int] | None = None
        decoder = self._decoder if self._for_training else None
        self._activations = ActivationCache(decoder) if decoder and can_cache_activations(decoder) else None

    @cached_property
    def _decoder(self) -> CpuDecoder | None:
        applies = self._model.has_cpu_layers and self._model.architecture.has_llama_layers
        return build_decoder(self._model.network, self._for_training) if applies else None

    @property
    def is_adapter_pinned(self) -> bool:
        """Whether the cache goes on with the adapter of its first pass, whichever is active later."""
        return vars(self).get("_decoder") is not None

    def close(self, sequences: Sequence[list[int]]) -> ActivationCache | None:
        """Free the keys and values, and return the activation cache if there is one.

        Any part of `sequences` that it lacks is computed first.
        """
        if self._activations is not None:
            self._add(sorted(sequences))
            self._limit_activations()
        if self._activations is not None and self._computed < len(self.tree):
            with self._model.eval_mode():
                self.hidden_states([len(self.tree) - 1])
        self._store.truncate(0)
        self._graph.reset()
        return self._activations

    def add_in_chunks(self, sequences: Sequence[list[int]], room: int = 0) -> Iterator[list[int]]:
        """Add sequences to the tree in chunks that fit `capacity`, and yield each chunk's indices.

        A chunk is in the tree by the time it is yielded. Adding the next may evict it and renumber the nodes.
        Each sequence counts as `room` tokens longer, for the reply that it is to get.
        """
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        for chunk in split_by_tokens([sequences[index] for index in order], self.capacity, True, room):
            self._add([sequences[index] for index in order[chunk]])
            yield order[chunk]

    def keep_common_prefix(self) -> None:
        """Evict all but the prefix that every sequence shares, such as a system prompt.

        The next sequences are likely to begin with it too.
        """
        if self._prefix is None:  # Nothing was added since the last time.
            return
        kept = self._prefix[: self._computed]
        self.tree, self._computed, self._prefix = PrefixTree(), len(kept), None
        self._activations, self._hidden, self._planner = None, {}, None
        self.tree.add(kept)
        self._store.truncate(len(kept))
        self._graph.reset()

    def export_prefix(self) -> SavedPrefix:
        """Evict all but the common prefix, and return that for a checkpoint."""
        self.keep_common_prefix()
        return self.tree.tokens, self._store.tables

    def restore_prefix(self, saved: SavedPrefix) -> None:
        """Load what `export_prefix` returned into a new, empty cache."""
        tokens, tables = saved
        self._computed = len(self.tree.add(tokens))
        self._store.truncate(self._computed)
        for layer, table in tables.items():
            self._store.write(layer, torch.arange(self._computed), table)

    def _add(self, sequences: Sequence[list[int]]) -> None:
        if self._prefix is None:
            shared = common_prefix_length(self.tree.tokens, sequences[0])
            if shared < len(self.tree):
                self._prefix = self.tree.tokens[:shared]
                self.keep_common_prefix()
            self._prefix = sequences[0]
        before = self._prefix
        for sequence in sequences:
            self.tree.add(sequence)
            self._prefix = self._prefix[: common_prefix_length(self._prefix, sequence)]
        if len(self.tree) > self.capacity and self._computed > len(before):
            self.keep_common_prefix()
            self._add(sequences)

    def hidden_states(self, requested: Sequence[int]) -> torch.Tensor:
        """Return the final hidden state of each requested node.

        A node that was requested before costs nothing, so a state that recurs is read once.
        """
        if missing := [node for node in dict.fromkeys(requested) if node not in self._hidden]:
            # A CUDA graph writes its next result over this one.
            self._hidden.update(zip(missing, self._read(missing).clone(), strict=True))
        return torch.stack([self._hidden[node] for node in requested])

    def _read(self, requested: list[int]) -> torch.Tensor:
        """Compute every new node, and again each requested one that has only its keys and values."""
        new = range(self._computed, len(self.tree))
        nodes = [*sorted({node for node in requested if node < self._computed}), *new]
        self._store.reserve(len(self.tree))
        self._limit_activations()
        # A decoding step: each new node is requested, and directly follows a computed one.
        is_step = nodes == requested and all(self.tree.parents[node] < self._computed for node in new)
        hidden = self._graph.hidden_states(self.tree, nodes) if is_step and new else None
        if hidden is None and is_step and _PLANS_STEPS[self._model.device] and self._decoder is None:
            hidden = self._decode(nodes)
        if hidden is None:
            hidden = self._compute(nodes, requested)
        self._computed = len(self.tree)
        return hidden

    def _decode(self, nodes: list[int]) -> torch.Tensor | None:
        """Run a decoding step that no CUDA graph covers, unless it is too large for one pass."""
        if len(nodes) > self._model.batch_tokens:
            return None
        network = self._model.network
        self._planner = self._planner or StepPlanner(
            self.tree, network.device, sliding_window(network.config)
        )
        source = StoreWriter(self._store, torch.tensor(nodes, device=network.device))
        tree_pass = TreePass(self._planner.blocks(nodes), source)
        return tree_pass.run(network, *pass_inputs(self.tree, nodes, network.device))

    def _compute(self, nodes: list[int], requested: Sequence[int]) -> torch.Tensor:
        model, wanted = self._model, set(requested)
        found = []
        for start in range(0, len(nodes), model.batch_tokens):
            chunk = nodes[start : start + model.batch_tokens]
            hidden = self._forward(chunk)
            found.append(hidden[[index for index, node in enumerate(chunk) if node in wanted]])
        rows = {node: row for row, node in enumerate(sorted(wanted))}
        return torch.cat(found)[[rows[node] for node in requested]]

    def _forward(self, nodes: list[int]) -> torch.Tensor:
        source = StoreWriter(self._store, torch.tensor(nodes, device=self._model.device))
        if (decoder := self._decoder) is None:
            return tree_hidden_states(self._model.network, self.tree, nodes, source)
        tree_pass, tokens, positions = plan_pass(
            self.tree, nodes, source, source.nodes.device, decoder.window
        )
        hidden, rotation, cache = decoder.embed(tokens), decoder.rotation(positions), self._activations
        first_new = bisect_left(nodes, self._computed)
        for layer in decoder.layers:
            project = layer.project if cache is None else cache.record_layer(layer, hidden, first_new)
            hidden = layer.run(hidden, rotation, tree_pass, project)
        if cache is not None:
            cache.outputs.append(hidden[first_new:])
        return decoder.final_norm(hidden)

    def _limit_activations(self) -> None:
        """Give up the activation cache once the tree is too large for it.

        Like a micro-batch, it may always be somewhat longer than its longest sequence.
        """
        budget = self._model.batch_tokens
        capacity = _ACTIVATION_CAPACITY * budget
        if self._activations and len(self.tree) > max(capacity, max(self.tree.positions) + budget):
            self._activations = None
