"""Faster float32 linear layers on a CPU, with the same results.

Frozen weights go through oneDNN, since torch's default, MKL, leaves AVX-512 unused on AMD processors. A LoRA
update is added in place. While sampling, each layer is one product with a merged weight.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from peft.tuners import lora
from torch import nn

_MOST_MERGED_WEIGHTS = 2**29  # Merged weights are a second copy: at most 2 GB.
_USUAL_ROWS = 32  # oneDNN lays a weight out to suit this many.

Merged = dict[nn.Module, torch.Tensor]


@cache
def _has_one_dnn() -> bool:
    """The operators are private to torch, so they are tried before they are trusted."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    weight, product = torch.arange(12.0).reshape(3, 4), torch.ops.mkldnn
    try:
        pairs = [
            (weight, weight),
            (weight.t(), weight.t()),
            (weight, product._reorder_linear_weight(weight, 3)),
        ]
        return all(
            torch.equal(product._linear_pointwise(a, b, None, "none", [], ""), a @ a.t()) for a, b in pairs
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    if not _has_one_dnn():
        return nn.functional.linear(inputs, weight, bias)
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        context.weight = weight
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return _product(gradient, context.weight.t()), None, None


class _Linear(nn.Linear):
    sampling_weight: torch.Tensor | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.sampling_weight is not None:
            return _product(input, self.sampling_weight, self.bias)
        if not torch.is_grad_enabled():
            return _product(input, self.weight, self.bias)
        if any(each.requires_grad for each in self.parameters()):
            return super().forward(input)
        result: torch.Tensor = _FrozenProduct.apply(input, self.weight, self.bias)
        return result


class _LoraLinear(lora.Linear):  # type: ignore[misc]
    def plain_adapter(self) -> str | None:
        """The one that is active, if it is plain LoRA and not merged already."""
        if self.disable_adapters or self.merged or len(self.active_adapters) != 1:
            return None
        name: str = self.active_adapters[0]
        is_plain = name in self.lora_A and name not in self.lora_variant and self.lora_B[name].bias is None
        return name if is_plain else None

    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.base_layer.sampling_weight is not None:
            return self.base_layer.forward(x)
        if args or kwargs or (name := self.plain_adapter()) is None:
            return super().forward(x, *args, **kwargs)
        rows = x.flatten(0, -2)
        down = self.lora_A[name](self.lora_dropout[name](rows))
        result = self.base_layer(rows).addmm_(down, self.lora_B[name].weight.t(), alpha=self.scaling[name])
        return result.unflatten(0, x.shape[:-1])


def speed_up_cpu_layers(network: nn.Module) -> None:
    """For float32 passes only. Call it again after adding an adapter."""
    for name, layer in network.named_modules():
        if type(layer) is nn.Linear and "lora_" not in name:
            layer.__class__ = _Linear
    for layer in network.modules():
        if type(layer) is lora.Linear and isinstance(layer.base_layer, _Linear):
            layer.__class__ = _LoraLinear


def merge_for_sampling(network: nn.Module) -> Merged:
    """The network itself is left as it is."""
    layers = [each for each in network.modules() if isinstance(each, _Linear)]
    if sum(each.weight.numel() for each in layers) > _MOST_MERGED_WEIGHTS:
        return {}
    adapted = {each.base_layer: each for each in network.modules() if isinstance(each, _LoraLinear)}
    merged: Merged = {}
    for layer in layers:
        weight: torch.Tensor = layer.weight
        if (outer := adapted.get(layer)) is not None and not outer.disable_adapters:
            if (name := outer.plain_adapter()) is None:
                continue
            weight = weight.addmm(
                outer.lora_B[name].weight, outer.lora_A[name].weight, alpha=outer.scaling[name]
            )
        merged[layer] = (
            torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS) if _has_one_dnn() else weight
        )
    return merged


@contextmanager
def using(merged: Merged) -> Iterator[None]:
    for layer, weight in merged.items():
        vars(layer)["sampling_weight"] = weight
    try:
        yield
    finally:
        for layer in merged:
            del vars(layer)["sampling_weight"]
