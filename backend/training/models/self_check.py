"""Checking the shared-prefix path against a plain forward pass, before a run relies on it."""

import logging

import torch

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.hardware import detect_hardware
from rollboard.backend.training.models.loading import LoadedModel, load_model
from rollboard.backend.training.models.prefix_cache import PrefixCache

logger = logging.getLogger(__name__)

_BRANCHES = ([11, 12, 13, 14, 15, 16], [11, 12, 17, 18, 19, 20])
_PROMPT_TOKENS = 4
_TOLERANCES = {"float32": 1e-3, "bf16": 0.1, "fp16": 0.1}


def load_verified(files: ModelFiles, compute: ComputeSettings) -> LoadedModel:
    """Load a model for this machine's hardware, and check the shared-prefix path on it."""
    model = load_model(files, detect_hardware(compute), compute)
    verify_prefix_sharing(model)
    return model


def verify_prefix_sharing(model: LoadedModel) -> None:
    """Turn `model.shares_prefixes` off, with a warning, if that path fails or gives other results."""
    if not model.shares_prefixes:
        return
    try:
        gap = _relative_error(model)
        tolerance = _TOLERANCES["bf16" if model.multiplies_in_bf16 else model.hardware.precision]
        problem = None if gap < tolerance else f"its results differ by {gap:.2g}"
    except (RuntimeError, TypeError, ValueError) as error:
        problem = f"{type(error).__name__}: {error}"
    if problem is not None:
        logger.warning("Prefixes will not be shared, so steps will be slower: %s", problem)
        model.shares_prefixes = False


def _relative_error(model: LoadedModel) -> float:
    """Compare hidden states as sampling computes them: the prompts in one pass, then a token at a time."""
    cache, shared = PrefixCache(model), []
    with model.eval_mode():
        for length in range(_PROMPT_TOKENS, len(_BRANCHES[0]) + 1):
            tips = [cache.tree.add(branch[:length])[-1] for branch in _BRANCHES]
            shared.append(cache.hidden_states(tips))
        ids = torch.tensor(_BRANCHES, device=model.device)
        hidden = model.network.get_decoder()(input_ids=ids, use_cache=False).last_hidden_state
    plain = hidden[:, _PROMPT_TOKENS - 1 :].float()
    return float((torch.stack(shared, dim=1).float() - plain).norm() / plain.norm())
