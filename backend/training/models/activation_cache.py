"""Reusing sampling's forward passes for the loss, with LoRA on a CPU.

Sampling has put every token through the weights that are about to train. Its linear layers' results are kept,
which takes less memory than autograd would. The backward pass runs each layer again to build its graph, with
those results in place of the matrix products.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rollboard.backend.training.models.cpu_decoder import CpuDecoder, Layer, Projection
from rollboard.backend.training.models.cpu_linear import fast_linear
from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.tree_attention import plan_pass

_INPUT = "input"
LayerActivations = dict[str, Tensor]  # A layer's input and its projections' results, a row for each node.


def can_cache_activations(decoder: CpuDecoder) -> bool:
    """Return whether only LoRA weights train, and a training pass equals a sampling one."""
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
    """What each layer computed during sampling, for every node of a `PrefixCache`'s tree.

    `layers` holds each layer's input and its projections' results, and `outputs` the last layer's output.
    Both have one piece for each pass; joined, the pieces have a row for each node, in the tree's order.
    `PrefixCache` fills it, and `CachedActivations` uses it up in one backward pass.
    """

    def __init__(self, decoder: CpuDecoder) -> None:
        self.decoder = decoder
        self.layers: list[list[LayerActivations]] = [[] for _ in decoder.layers]
        self.outputs: list[Tensor] = []

    def record_layer(self, layer: Layer, hidden: Tensor, first_new: int) -> Any:
        """Return a `project` function for `Layer.run` that records the rows from `first_new` on."""
        saved = {_INPUT: hidden[first_new:]}
        self.layers[layer.number].append(saved)

        def project(name: str, inputs: Tensor) -> Tensor:
            result = layer.project(name, inputs)
            if name != "down":  # No gradient depends on this result.
                saved[name] = result[first_new:]
            return result

        return project


class CachedActivations:
    """Serves micro-batches from an `ActivationCache`, with the interface of `SharedPrefixes`.

    `nodes` lists the nodes of all the micro-batches, each after its ancestors. Their gradients add up on the
    last layer's output, and go back through the layers once, after the last micro-batch.
    """

    def __init__(self, cache: ActivationCache, tree: PrefixTree, nodes: list[int], batches: int) -> None:
        self._cache, self._tree, self._nodes, self._batches = cache, tree, nodes, batches
        self._source = _SelfContainedSource({node: row for row, node in enumerate(nodes)})
        # Nodes that no reply needs go to a spare row.
        rows = torch.full((len(tree),), len(nodes))
        rows[nodes] = torch.arange(len(nodes))
        self._rows = rows.split([len(each) for each in cache.outputs])
        self._outputs = self._gather(cache.outputs).requires_grad_()

    def hidden_states(self, _number: int, wanted: list[int]) -> Tensor:
        return self._cache.decoder.final_norm(self._outputs[self._source.rows_of(wanted)])

    def release(self, number: int) -> None:
        """After the last micro-batch, send the summed gradient back through the layers, freeing each."""
        if number < self._batches - 1 or (gradient := self._outputs.grad) is None:
            return
        decoder = self._cache.decoder
        tree_pass, _, positions = plan_pass(
            self._tree, self._nodes, self._source, gradient.device, decoder.window
        )
        rotation = decoder.rotation(positions)
        for layer in reversed(decoder.layers):
            pieces = self._cache.layers.pop()
            saved = {name: self._gather([each[name] for each in pieces]) for name in pieces[0]}
            hidden = saved[_INPUT].requires_grad_(layer.number > 0)
            output = layer.run(hidden, rotation, tree_pass, partial(_replay_projection, layer, saved))
            if output.requires_grad:
                output.backward(gradient)
            gradient = hidden.grad

    def _gather(self, pieces: Sequence[Tensor]) -> Tensor:
        table = pieces[0].new_empty(len(self._nodes) + 1, pieces[0].size(1))
        for rows, piece in zip(self._rows, pieces, strict=True):
            table.index_copy_(0, rows, piece)
        return table[:-1]


@dataclass(frozen=True)
class _SelfContainedSource:
    """The `KVSource` of a pass that computes all its nodes' ancestors itself."""

    rows: dict[int, int]

    def rows_of(self, nodes: list[int]) -> list[int]:
        return [self.rows[node] for node in nodes]

    def with_entries(self, layer: int, entries: Tensor) -> Tensor:
        return entries


def _replay_projection(layer: Layer, saved: LayerActivations, name: str, inputs: Tensor) -> Tensor:
    projection = layer.projections[name]
    down, up = (projection.lora.down, projection.lora.up) if projection.lora else (None, None)
    # The result of "down" was not kept, so any tensor of its shape stands in.
    known = saved["o" if name == "down" else name]
    result: Tensor = _CachedProjection.apply(inputs, down, up, projection, known.detach)
    return result


class _CachedProjection(torch.autograd.Function):
    """A projection whose result is known already, so that only its backward pass does any arithmetic."""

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
        grad_inputs = fast_linear(gradient, weight.t()) if context.needs_input_grad[0] else None
        if lora is None:
            return grad_inputs, None, None, None, None
        down, up = lora.down.to(weight.dtype), lora.up.to(weight.dtype)
        grad_middle = (gradient @ up).mul_(lora.scale)
        if grad_inputs is not None:
            grad_inputs.addmm_(grad_middle, down)
        grad_up = (inputs @ down.t()).mul_(lora.scale).t() @ gradient
        return grad_inputs, grad_middle.t() @ inputs, grad_up.t(), None, None
