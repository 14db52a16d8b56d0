"""Trying the shared-prefix path against the plain one, before a run relies on it."""

import logging

import torch

from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.models.prefix_tree import PrefixTree
from rollboard.backend.models.scoring import tree_hidden_states

logger = logging.getLogger(__name__)

_BRANCHES = ([11, 12, 13, 14, 15], [11, 12, 16, 17, 18])
_TOLERANCES = {"float32": 1e-3, "bf16": 0.1, "fp16": 0.1}


def fall_back_if_trees_differ(model: LoadedModel) -> None:
    if not model.shares_prefixes:
        return
    was_training = model.network.training
    model.network.eval()
    try:
        gap = _relative_gap(model)
        problem = None if gap < _TOLERANCES[model.hardware.precision] else f"its results differ by {gap:.2g}"
    except (RuntimeError, TypeError, ValueError) as error:
        problem = f"{type(error).__name__}: {error}"
    model.network.train(was_training)
    if problem is not None:
        logger.warning("Prefixes will not be shared, so steps will be slower: %s", problem)
        model.shares_prefixes = False


def _relative_gap(model: LoadedModel) -> float:
    tree = PrefixTree()
    paths = torch.tensor([tree.add(branch) for branch in _BRANCHES], device=model.device)
    with torch.no_grad(), model.autocast():
        shared = tree_hidden_states(model, tree, range(len(tree)))[paths].float()
        ids = torch.tensor(_BRANCHES, device=model.device)
        plain = model.network.get_decoder()(input_ids=ids, use_cache=False).last_hidden_state.float()
    return float((shared - plain).norm() / plain.norm())
