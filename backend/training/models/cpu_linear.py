"""Faster linear layers for float32 passes on a CPU.

A matrix product is usually fastest on a weight that is stored transposed. torch's default library, MKL, is
slow on AMD processors. It leaves AVX-512 unused, so there products go through oneDNN. With only AVX2, it is
up to three times as fast on a few rows if the weight is the left factor. A LoRA update is added in place.
All that changes only the rounding. Frozen layers that are stored in bf16 also multiply in it.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from peft.tuners import lora
from torch import nn

_FEW_ROWS = 8


def _is_amd_with(capability: str) -> bool:
    with suppress(OSError):
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        return is_amd and torch.backends.cpu.get_cpu_capability() == capability
    return False


@cache
def prefers_weight_first() -> bool:
    return _is_amd_with("AVX2")


@cache
def prefers_one_dnn() -> bool:
    """Return whether this is an AMD processor with AVX-512, on which oneDNN's operator works.

    That operator is private to torch, so it is tried before it is trusted.
    """
    with suppress(AttributeError, RuntimeError, TypeError):
        if _is_amd_with("AVX512"):
            weight = torch.arange(12.0).reshape(3, 4)
            return all(torch.equal(_one_dnn(each, each), each @ each.t()) for each in (weight, weight.t()))
    return False


def _one_dnn(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def _weight_first(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if not weight.is_contiguous() or inputs.numel() > _FEW_ROWS * inputs.size(-1):
        return nn.functional.linear(inputs, weight, bias)
    # Not a view, since autograd would then refuse a LoRA update in place.
    result = inputs.new_empty(*inputs.shape[:-1], len(weight))
    result.view(-1, len(weight)).copy_((weight @ inputs.reshape(-1, inputs.size(-1)).t()).t())
    return result if bias is None else result.add_(bias)


def fast_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Compute `nn.functional.linear` with the faster library. Use it only where autograd is not recording.

    The product is in the weight's dtype, and the result in that of the inputs.
    """
    usual = _weight_first if prefers_weight_first() else nn.functional.linear
    linear = _one_dnn if prefers_one_dnn() else usual
    return linear(inputs.to(weight.dtype), weight, bias).to(inputs.dtype)


def has_fast_bf16() -> bool:
    """Return whether bf16 products beat float32 ones here: with Intel's AMX, or AMD's AVX-512 BF16."""
    has_amx = getattr(torch.cpu, "_init_amx", bool)()  # The function is private to torch.
    return bool(has_amx or (prefers_one_dnn() and torch.cpu.get_capabilities().get("avx512_bf16")))


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        context.weight = weight
        return fast_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return fast_linear(gradient, context.weight.t()), None, None


class CpuLinear(nn.Linear):
    """An `nn.Linear` that uses the faster product unless its own weights need gradients."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_grad_enabled():
            return fast_linear(input, self.weight, self.bias)
        if any(each.requires_grad for each in self.parameters()):
            return super().forward(input)
        result: torch.Tensor = _FrozenLinear.apply(input, self.weight, self.bias)
        return result


class CpuLoraLinear(lora.Linear):  # type: ignore[misc]
    """PEFT's LoRA layer, adding its update in place. Any unusual case goes to PEFT's own code."""

    def plain_adapter(self) -> str | None:
        """Return the active adapter's name if there is just one, and it is plain, unmerged LoRA."""
        if self.disable_adapters or self.merged or len(self.active_adapters) != 1:
            return None
        name: str = self.active_adapters[0]
        is_plain = name in self.lora_A and name not in self.lora_variant and self.lora_B[name].bias is None
        return name if is_plain else None

    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or (name := self.plain_adapter()) is None:
            return super().forward(x, *args, **kwargs)
        rows = x.flatten(0, -2)
        down = self.lora_A[name](self.lora_dropout[name](rows))
        result = self.base_layer(rows).addmm_(down, self.lora_B[name].weight.t(), alpha=self.scaling[name])
        return result.unflatten(0, x.shape[:-1])


def _store_transposed(weight: torch.Tensor) -> None:
    """Store a weight transposed, in the memory that it has: new blocks would fragment the heap."""
    if weight.is_contiguous() and not prefers_weight_first():
        transposed = weight.data.t().clone(memory_format=torch.contiguous_format)
        weight.data = weight.data.view(transposed.shape).copy_(transposed).t()


def speed_up_cpu_layers(network: nn.Module) -> None:
    """Turn the network's linear layers into those above, in place.

    It is for float32 passes only. Call it again after adding an adapter.
    """
    for name, layer in network.named_modules():
        if type(layer) is nn.Linear and "lora_" not in name:
            layer.__class__ = CpuLinear
            _store_transposed(layer.weight)
    for layer in network.modules():
        if type(layer) is lora.Linear and isinstance(layer.base_layer, CpuLinear):
            layer.__class__ = CpuLoraLinear


def store_in_bf16(network: Any) -> bool:
    """Store the decoder's linear layers in bf16, and return whether it was done. They must stay frozen.

    It is done only if no weight is rounded, as for a model published in bf16. The output layer stays in
    float32, so that close logits do not tie.
    """
    layers = [each for each in network.get_decoder().modules() if isinstance(each, CpuLinear)]
    weights = [weight for each in layers for weight in each.parameters()]
    if not weights or not all(torch.equal(each, each.bfloat16().float()) for each in weights):
        return False
    for each in weights:
        each.requires_grad_(False).data = each.data.bfloat16()
    return True
