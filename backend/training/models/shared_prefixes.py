"""The training pass over a prefix tree, in which micro-batches share their prefixes.

Each micro-batch reads a detached copy of a prefix's keys and values, and leaves its gradient on that copy.
After the last of them, the summed gradient goes back through the prefix itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import torch

from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.tree_attention import tree_hidden_states

# Holding a prefix takes one more pass, which costs as much as this many tokens.
MIN_TOKENS_SAVED = {"cpu": 32, "cuda": 2048}
_HIDDEN = -1  # The key of the final hidden states, in tables that are keyed by layer number.


@dataclass
class _Segment:
    """Shared nodes, whose autograd graph is held until micro-batch `last_use` is done."""

    nodes: list[int]
    last_use: int
    outputs: dict[int, torch.Tensor]
    copies: dict[int, torch.Tensor] = field(init=False)

    def __post_init__(self) -> None:
        # Gradients add up on them, which 16 bits would do badly.
        self.copies = {name: each.detach().float().requires_grad_() for name, each in self.outputs.items()}

    def backward(self) -> None:
        pairs = [
            (output, gradient.to(output.dtype))
            for name, output in self.outputs.items()
            if output.requires_grad and (gradient := self.copies[name].grad) is not None
        ]
        torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])


class _SegmentSource:
    """The `KVSource` of a pass whose table is the held segments, then its own nodes."""

    def __init__(self, segments: Sequence[_Segment], nodes: list[int]) -> None:
        self._copies = [segment.copies for segment in segments]
        in_order = [*(node for segment in segments for node in segment.nodes), *nodes]
        self._rows = {node: row for row, node in enumerate(in_order)}
        self.recorded: dict[int, torch.Tensor] | None = None  # If set, it collects the pass's own entries.

    def rows_of(self, nodes: list[int]) -> list[int]:
        return [self._rows[node] for node in nodes]

    def with_entries(self, layer: int, entries: torch.Tensor) -> torch.Tensor:
        if self.recorded is not None:
            self.recorded[layer] = entries
        held = [each[layer].to(entries.dtype) for each in self._copies]
        return torch.cat([*held, entries]) if held else entries


class SharedPrefixes:
    """Runs a step's micro-batches so that a prefix they share is computed once forwards and once backwards.

    `batches` lists each micro-batch's nodes with all their ancestors, in ascending order. For each
    micro-batch in turn, call `hidden_states`, run the backward pass of its loss, then call `release`. The
    weights' gradients are complete only after the last `release`. A prefix that would save fewer than
    `MIN_TOKENS_SAVED` tokens is not held, and each micro-batch computes it again.
    """

    def __init__(self, model: LoadedModel, tree: PrefixTree, batches: Sequence[list[int]]) -> None:
        self._model, self._tree, self._batches = model, tree, batches
        self._last_use = {node: number for number, nodes in enumerate(batches) for node in nodes}
        self._segments: list[_Segment] = []

    def hidden_states(self, number: int, wanted: list[int]) -> torch.Tensor:
        """Run micro-batch `number` forwards, and return the final hidden states of the `wanted` nodes."""
        self._hold_shared_nodes(number)
        own = self._not_held(self._batches[number])
        source = _SegmentSource(self._segments, own)
        if own:
            hidden = tree_hidden_states(self._model.network, self._tree, own, source)
            return source.with_entries(_HIDDEN, hidden)[source.rows_of(wanted)]
        tables = [segment.copies[_HIDDEN] for segment in self._segments]
        return torch.cat(tables).to(self._segments[0].outputs[_HIDDEN].dtype)[source.rows_of(wanted)]

    def release(self, number: int) -> None:
        """Backpropagate through, and free, the prefixes that no later micro-batch needs."""
        for segment in reversed(self._segments):
            if segment.last_use == number:
                segment.backward()
        self._segments = [each for each in self._segments if each.last_use > number]

    def _not_held(self, nodes: list[int]) -> list[int]:
        held = {node for segment in self._segments for node in segment.nodes}
        return [node for node in nodes if node not in held]

    def _hold_shared_nodes(self, number: int) -> None:
        """Compute and hold this micro-batch's nodes that later ones need too.

        Nodes that are needed for longer come first: they are the ancestors.
        """
        needed_longest = sorted(self._not_held(self._batches[number]), key=lambda node: -self._last_use[node])
        pending: list[int] = []
        for last_use, nodes in groupby(needed_longest, self._last_use.__getitem__):
            pending += nodes
            parents = {self._tree.parents[node] for node in pending}
            # Its gradient flows into the segments that it grows from, so it cannot outlive them.
            until = min([last_use, *(each.last_use for each in self._segments if parents & {*each.nodes})])
            if len(pending) * (until - number) >= MIN_TOKENS_SAVED[self._model.device]:
                self._hold(pending, until)
                pending = []

    def _hold(self, nodes: list[int], last_use: int) -> None:
        source = _SegmentSource(self._segments, nodes)
        source.recorded = {}
        hidden = tree_hidden_states(self._model.network, self._tree, nodes, source)
        # Activation checkpointing runs the layers again, and what they make then must not be kept.
        entries, source.recorded = source.recorded, None
        self._segments.append(_Segment(nodes, last_use, {**entries, _HIDDEN: hidden}))
