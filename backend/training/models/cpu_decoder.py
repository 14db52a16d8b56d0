"""The layers of Llama and its like as plain functions of their weights, for float32 on a CPU.

Calls through transformers' and PEFT's modules take as long as a decoding step's arithmetic. Here the caller
also says how each linear layer is applied, which lets `activation_cache` replay a pass without its matrix
products.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from rollboard.backend.training.models.architectures import sliding_window
from rollboard.backend.training.models.cpu_linear import CpuLinear, CpuLoraLinear, fast_linear
from rollboard.backend.training.models.tree_attention import TreePass

_PROJECTIONS = {"self_attn": ("q", "k", "v", "o"), "mlp": ("gate", "up", "down")}

Project = Callable[[str, Tensor], Tensor]  # Takes a projection's name and its input.
Rotation = tuple[Tensor, Tensor]


class Lora(NamedTuple):
    """One layer's adapter. `down` is PEFT's `lora_A` weight, and `up` its `lora_B`."""

    down: Tensor
    up: Tensor
    scale: float
    dropout: float


class Projection(NamedTuple):
    """A linear layer with its adapter, if any, applied without gradients, in its weight's dtype."""

    weight: Tensor
    bias: Tensor | None
    lora: Lora | None

    def __call__(self, inputs: Tensor) -> Tensor:
        dtype = self.weight.dtype
        inputs = inputs.to(dtype)
        result = fast_linear(inputs, self.weight, self.bias)
        if (lora := self.lora) is None:
            return result
        return result.addmm_(inputs @ lora.down.t().to(dtype), lora.up.t().to(dtype), alpha=lora.scale)


@dataclass(frozen=True)
class Layer:
    """One decoder layer: attention, then the MLP, each with an RMSNorm before it and a residual."""

    number: int
    projections: dict[str, Projection]
    norms: dict[str, Tensor]
    head_width: int
    scale: float
    epsilon: float
    slides: bool
    rotates: bool  # SmolLM3 leaves RoPE out of some layers.

    def run(self, hidden: Tensor, rotation: Rotation, tree_pass: TreePass, project: Project) -> Tensor:
        """Run the layer on a row for each node, applying each linear layer through `project`."""
        dtype = self.projections["q"].weight.dtype  # The residual and attention stay in float32.
        normed = self._norm("attention", hidden).to(dtype)
        query, key, value = (
            project(name, normed).float().view(1, len(hidden), -1, self.head_width) for name in "qkv"
        )
        query, key = self._norm("q", query), self._norm("k", key)
        if self.rotates:
            query, key = _rotate(query, rotation), _rotate(key, rotation)
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        attended = tree_pass.attend(self.number, query, key, value, self.slides, scale=self.scale)
        hidden = hidden + project("o", attended.reshape(len(hidden), -1).to(dtype))
        normed = self._norm("mlp", hidden).to(dtype)
        return hidden + project("down", silu(project("gate", normed)) * project("up", normed))

    def project(self, name: str, inputs: Tensor) -> Tensor:
        return self.projections[name](inputs)

    def _norm(self, name: str, inputs: Tensor) -> Tensor:
        weight = self.norms.get(name)
        if weight is None:
            return inputs
        # torch's own rms_norm makes more copies on a CPU.
        lengths: Tensor = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        return (inputs * (lengths.square() / len(weight) + self.epsilon).rsqrt()).mul_(weight)


@dataclass(frozen=True)
class CpuDecoder:
    """A network's decoder as `Layer`s, which share its weights.

    It keeps the adapter that was active when it was built, and applies no dropout.
    """

    module: Any
    layers: list[Layer]
    window: int | None

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.module.embed_tokens(tokens)
        return embedded

    def rotation(self, positions: Tensor) -> Rotation:
        """Return RoPE's cosines and sines, with the sign of `rotate_half` folded into the sines."""
        cosines, sines = (
            each[:, :, None] for each in self.module.rotary_emb(torch.empty(0), positions[None])
        )
        first, second = sines.chunk(2, dim=-1)
        return cosines, torch.cat([-first, second], dim=-1)

    def final_norm(self, hidden: Tensor) -> Tensor:
        normed: Tensor = self.module.norm(hidden)
        return normed


def _rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    cosines, signed_sines = rotation
    return torch.addcmul(heads * cosines, heads.roll(heads.size(-1) // 2, -1), signed_sines)


def build_decoder(network: Any, for_training: bool) -> CpuDecoder | None:
    """Build the network's `CpuDecoder`.

    Return None if any layer is of another kind, such as a quantised one or a variant of LoRA. Unless it is
    `for_training`, an adapter whose update is zero is left out.
    """
    module, layers, window = network.get_decoder(), [], sliding_window(network.config)
    ends = type(module.embed_tokens), type(network.get_output_embeddings())
    is_plain = ends == (nn.Embedding, CpuLinear) and type(module.norm).__name__.endswith("RMSNorm")
    if not is_plain or module.config.hidden_act != "silu":
        return None
    for number, layer in enumerate(module.layers):
        attention, projections = layer.self_attn, {}
        for part, names in _PROJECTIONS.items():
            for name in names:
                found = _as_projection(layer.get_submodule(f"{part}.{name}_proj"), for_training)
                if found is None:
                    return None
                projections[name] = found
        norms = {"attention": layer.input_layernorm, "mlp": layer.post_attention_layernorm}
        norms |= {
            name: getattr(attention, f"{name}_norm") for name in "qk" if hasattr(attention, f"{name}_norm")
        }
        if any(type(each) is not type(module.norm) for each in norms.values()):
            return None
        weights = {name: each.weight for name, each in norms.items()}
        epsilon = module.config.rms_norm_eps
        slides = getattr(attention, "sliding_window", window) is not None
        kinds = slides, bool(getattr(attention, "use_rope", True))
        layers.append(
            Layer(number, projections, weights, attention.head_dim, attention.scaling, epsilon, *kinds)
        )
    return CpuDecoder(module, layers, window)


def _as_projection(layer: nn.Module, for_training: bool) -> Projection | None:
    if isinstance(layer, CpuLinear):
        return Projection(layer.weight, layer.bias, None)
    if not isinstance(layer, CpuLoraLinear) or layer.merged:
        return None
    base = layer.base_layer
    if layer.disable_adapters:
        return Projection(base.weight, base.bias, None)
    if (name := layer.plain_adapter()) is None:
        return None
    if not for_training and not layer.lora_B[name].weight.any():  # A new adapter's B is all zeros.
        return Projection(base.weight, base.bias, None)
    dropout = getattr(layer.lora_dropout[name], "p", 0.0)
    lora = Lora(layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name], dropout)
    return Projection(base.weight, base.bias, lora)
