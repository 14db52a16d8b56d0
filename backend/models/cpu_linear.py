"""Frozen float32 layers through oneDNN. torch's default, MKL, leaves AVX-512 unused on AMD processors."""

from functools import cache
from typing import Any

import torch
from torch import nn

_SMALLEST_WEIGHT = 4096  # Below this, the call costs more than it saves.


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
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
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        trains = torch.is_grad_enabled() and any(each.requires_grad for each in self.parameters())
        if (
            trains
            or torch.is_autocast_enabled("cpu")
            or not input.dtype == self.weight.dtype == torch.float32
        ):
            return super().forward(input)
        result: torch.Tensor = _FrozenProduct.apply(input, self.weight, self.bias)
        return result


@cache
def _is_usable() -> bool:
    """The operator is private to torch, so it is tried before it is trusted."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    weight = torch.arange(12.0).reshape(3, 4)
    try:
        return all(torch.equal(_product(each, each), each @ each.t()) for each in (weight, weight.t()))
    except (AttributeError, RuntimeError, TypeError):
        return False


def speed_up_cpu_layers(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= _SMALLEST_WEIGHT and _is_usable():
            layer.__class__ = _Linear
