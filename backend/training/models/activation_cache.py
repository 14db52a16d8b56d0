"""Sampling's own passes as the forward pass of the loss.

Sampling has put every token through the weights that are about to train. Its linear layers' results are kept,
which takes less memory than autograd would. Going backwards, each layer is run again around those results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rollboard.backend.training.models.cpu_decoder import CpuDecoder, Layer, Projection
from rollboard.backend.training.models.cpu_linear import product
from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.tree_attention import plan_pass

_INPUT = "input"
Notes = dict[str, Tensor]  # A layer's input and its projections' results, with a row for each node.


def can_cache_activations(decoder: CpuDecoder) -> bool:
    """Only LoRA may train, and a training pass must be the same as a sampling one."""
    module = decoder.module
    loras = [each.lora for layer in decoder.layers for each in layer.projections.values() if each.lora]
    adapted = {id(weight) for each in loras for weight in (each.down, each.up)}
    return (
        {id(each) for each in module.parameters() if each.requires_grad} <= adapted
        and not any(each.dropout for each in loras)
        and not module.config.attention_dropout
        and not module.is_activation_checkpointing
    )


class ActivationCache:
    """It holds a tree's nodes in their order, in one piece for each pass."""

    def __init__(self, decoder: CpuDecoder) -> None:
        self.decoder = decoder
        self.layers: list[list[Notes]] = [[] for _ in decoder.layers]
        self.outputs: list[Tensor] = []

    def noting(self, layer: Layer, hidden: Tensor, first_new: int) -> Any:
        """A `project` for the layer, which keeps the rows from `first_new` on."""
        notes = {_INPUT: hidden[first_new:]}
        self.layers[layer.number].append(notes)

        def project(name: str, inputs: Tensor) -> Tensor:
            result = layer.project(name, inputs)
            if name != "down":  # No gradient depends on it.
                notes[name] = result[first_new:]
            return result

        return project


class CachedActivations:
    """Serves micro-batches as a `Trunk` does. `nodes` lists all of theirs, each after its ancestors."""

    def __init__(self, tape: ActivationCache, tree: PrefixTree, nodes: list[int], batches: int) -> None:
        self._tape, self._tree, self._nodes, self._batches = tape, tree, nodes, batches
        self._memory = _OwnNodes({node: row for row, node in enumerate(nodes)})
        # Nodes that no reply needs go to a spare row.
        places = torch.full((len(tree),), len(nodes))
        places[nodes] = torch.arange(len(nodes))
        self._places = places.split([len(each) for each in tape.outputs])
        self._outputs = self._gather(tape.outputs).requires_grad_()

    def hidden_states(self, _number: int, wanted: list[int]) -> Tensor:
        return self._tape.decoder.final_norm(self._outputs[self._memory.rows_of(wanted)])

    def release(self, number: int) -> None:
        if number < self._batches - 1 or (gradient := self._outputs.grad) is None:
            return
        decoder = self._tape.decoder
        tree_pass, _, positions = plan_pass(self._tree, self._nodes, self._memory, gradient.device)
        rotation = decoder.rotation(positions)
        for layer in reversed(decoder.layers):
            pieces = self._tape.layers.pop()
            notes = {name: self._gather([each[name] for each in pieces]) for name in pieces[0]}
            hidden = notes[_INPUT].requires_grad_(layer.number > 0)
            output = layer.run(hidden, rotation, tree_pass, partial(_replay, layer, notes))
            if output.requires_grad:
                output.backward(gradient)
            gradient = hidden.grad

    def _gather(self, pieces: Sequence[Tensor]) -> Tensor:
        table = pieces[0].new_empty(len(self._nodes) + 1, pieces[0].size(1))
        for places, piece in zip(self._places, pieces, strict=True):
            table.index_copy_(0, places, piece)
        return table[:-1]


@dataclass(frozen=True)
class _OwnNodes:
    """The memory of a pass that holds all its ancestors itself."""

    rows: dict[int, int]

    def rows_of(self, nodes: list[int]) -> list[int]:
        return [self.rows[node] for node in nodes]

    def with_entries(self, layer: int, entries: Tensor) -> Tensor:
        return entries


def _replay(layer: Layer, notes: Notes, name: str, inputs: Tensor) -> Tensor:
    projection = layer.projections[name]
    down, up = (projection.lora.down, projection.lora.up) if projection.lora else (None, None)
    known = notes["o" if name == "down" else name]  # Any of the right shape stands in for that one.
    result: Tensor = _KnownProjection.apply(inputs, down, up, projection, known.detach)
    return result


class _KnownProjection(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, _down: Any, _up: Any, projection: Projection, result: Any
    ) -> Any:
        context.save_for_backward(inputs)
        context.projection = projection
        return result()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (inputs,), (weight, _, lora) = context.saved_tensors, context.projection
        to_inputs = product(gradient, weight.t()) if context.needs_input_grad[0] else None
        if lora is None:
            return to_inputs, None, None, None, None
        to_middle = (gradient @ lora.up).mul_(lora.scale)
        if to_inputs is not None:
            to_inputs.addmm_(to_middle, lora.down)
        to_up = (inputs @ lora.down.t()).mul_(lora.scale).t() @ gradient
        return to_inputs, to_middle.t() @ inputs, to_up.t(), None, None
