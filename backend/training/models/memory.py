"""Keeping a model's passes within a GPU's memory."""

import gc
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel

logger = logging.getLogger(__name__)

T = TypeVar("T")
KEY_VALUE_CAPACITY = 8  # Tokens whose keys and values sampling holds, in multiples of `batch_tokens`.
_MIN_TOKENS = 64
_USABLE_SHARE = 0.6  # The rest is for logits, the optimiser and fragmentation.


def bytes_per_token(config: Any, width: int, checkpoints_activations: bool) -> int:
    """Estimate what a token of `batch_tokens` takes in a training pass and in sampling's cache.

    `width` is the size of one activation in bytes.
    """
    text = config.get_text_config()
    hidden, layers = text.hidden_size, text.num_hidden_layers
    inner = getattr(text, "intermediate_size", None)
    inner = max(inner) if isinstance(inner, list) else inner or 4 * hidden
    # Each adapter keeps a float32 copy of its input.
    layer = (10 * hidden + 4 * inner) * width + (6 * hidden + inner) * 4
    activations = layer + layers * hidden * width if checkpoints_activations else layers * layer
    heads = getattr(text, "num_attention_heads", 1)
    head_width = getattr(text, "head_dim", None) or hidden // heads
    keys = 2 * layers * (getattr(text, "num_key_value_heads", None) or heads) * head_width * width
    return int(activations + KEY_VALUE_CAPACITY * keys)


def fit_batch_tokens(model: LoadedModel, free_bytes: float, checkpoints_activations: bool) -> None:
    """Lower the model's token budget to what `free_bytes` should hold."""
    each = bytes_per_token(model.network.config, model.hardware.dtype.itemsize, checkpoints_activations)
    if not model.shares_prefixes:  # Its own forward pass keeps every position's logits.
        each += 8 * model.network.get_output_embeddings().weight.shape[0]
    if (fitting := max(_MIN_TOKENS, int(_USABLE_SHARE * free_bytes / each))) < model.batch_tokens:
        logger.info("Passes take %d tokens, since %.1f GB are free", fitting, free_bytes / 1e9)
        model.batch_tokens = fitting


def retry_in_smaller_passes(model: LoadedModel, work: Callable[[], T], undo: Callable[[], object]) -> T:
    """Do `work`. While it runs out of memory, halve the model's token budget, `undo` it and do it again."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if model.batch_tokens <= _MIN_TOKENS:
                raise RollboardError(
                    f"The GPU ran out of memory even in passes of {model.batch_tokens} tokens. Shorten the "
                    "prompts or replies, set compute.activation_checkpointing or compute.quantization, or "
                    "choose a smaller model."
                ) from None
        # Outside the handler, whose traceback holds the failed pass's tensors.
        model.batch_tokens //= 2
        undo()
        gc.collect()
        torch.cuda.empty_cache()
        logger.warning("The GPU ran out of memory. Passes now take %d tokens.", model.batch_tokens)
