"""The arithmetic that a step needs, and the rate at which this machine can do it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models.prefix_tree import PrefixTree


def step_flops(config: Any, replies: Sequence[Reply]) -> float:
    """Each distinct prefix once in sampling, the reference pass and the loss. LoRA's share is left out."""
    tree, scored = PrefixTree(), set()
    for reply in replies:
        scored.update(tree.add(reply.prompt_ids + reply.token_ids[:-1])[len(reply.prompt_ids) - 1 :])
    hidden, layers = config.hidden_size, config.num_hidden_layers
    width = getattr(config, "head_dim", None) or hidden // config.num_attention_heads
    queries, keys = width * config.num_attention_heads, width * config.num_key_value_heads
    weights = layers * hidden * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    linear = 2 * (weights * len(tree) + hidden * config.vocab_size * len(scored))
    attention = 4 * layers * queries * sum(position + 1 for position in tree.positions)
    # Three passes forwards. Backwards, frozen weights cost one product and attention two.
    return 4.0 * linear + 5.0 * attention


def matmul_rate() -> dict[str, Any]:
    """FLOP/s on large square matrices, by the faster of torch's libraries, in the training precision."""
    on_gpu = torch.cuda.is_available()
    size, options = (8192, {"device": "cuda", "dtype": torch.bfloat16}) if on_gpu else (2048, {})
    a, b = torch.randn(2, size, size, **options)
    seconds = [_best_seconds(lambda: a @ b)]
    if not on_gpu:
        with suppress(AttributeError, RuntimeError):
            product = torch.ops.mkldnn._linear_pointwise
            seconds.append(_best_seconds(lambda: product(a, b, None, "none", [], "")))
    device = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    return {"device": device, "torch": torch.__version__, "matmul_gflops": 2 * size**3 / min(seconds) / 1e9}


def _best_seconds(product: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(12):
        started = time.perf_counter()
        product()[0, 0].item()  # It waits for a GPU.
        times.append(time.perf_counter() - started)
    return min(times)
