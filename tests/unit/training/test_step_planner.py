"""Decoding steps that are planned from the one before, as on a GPU where no CUDA graph applies."""

import random

import pytest
import torch
from support.tiny_model import DEVICE, generate_greedy, load, sample_ids, save_tiny_model

from rollboard.backend.training.models import prefix_cache, step_planner, tree_attention
from rollboard.backend.training.models.cuda_graph import without_graphs
from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.sampling import Prompt
from rollboard.backend.training.models.step_planner import StepPlanner


def attended(blocks, tree, slides):
    """Return the set of nodes that each row reads."""
    rows = []
    for columns, visible, in_window in blocks:
        nodes = torch.arange(len(tree))[columns]
        rows += [
            set(nodes[row].tolist()) for row in (in_window if slides and in_window is not None else visible)
        ]
    return rows


@pytest.mark.parametrize("seed", range(5))
def test_each_node_reads_its_ancestors_as_replies_branch_and_end(seed, monkeypatch):
    rng, tree, window, walks = random.Random(seed), PrefixTree(), 70, []
    monkeypatch.setitem(tree_attention._BLOCK_LIMITS, "cpu", (8, 256))
    split = step_planner.split_into_blocks
    monkeypatch.setattr(step_planner, "split_into_blocks", lambda *given: walks.append(1) or split(*given))
    tips = [tree.add([0] * 5 + rng.choices(range(9), k=rng.randint(50, 70)))[-1] for _ in range(20)] * 4
    planner = StepPlanner(tree, torch.device("cpu"), window)
    for _ in range(15):
        tips = [tree.child(tip, rng.randrange(2)) for tip in tips if rng.random() < 0.93]
        blocks = planner.blocks(nodes := list(dict.fromkeys(tips)))
        paths = [tree.unseen_path(node, ()) for node in nodes]
        assert len(blocks) > 1
        assert attended(blocks, tree, slides=False) == [set(path) for path in paths]
        assert attended(blocks, tree, slides=True) == [set(path[:window]) for path in paths]
    assert len(walks) == 1


@pytest.mark.parametrize("changes", [{}, {"architecture": "mistral", "sliding_window": 6}])
def test_greedy_replies_equal_those_of_transformers(tmp_path, monkeypatch, changes):
    save_tiny_model(tmp_path, **changes)
    monkeypatch.setitem(prefix_cache._PLANS_STEPS, DEVICE, True)
    monkeypatch.setattr(prefix_cache, "build_decoder", lambda *_: None)
    model, cases = load(tmp_path), [([5, 6, 7, 8], 9), ([5, 6, 9], 3), ([11, 12], 7)]
    cache = prefix_cache.PrefixCache(model)
    with without_graphs():
        found = sample_ids(model, [Prompt(p, n, lambda ids, n=n: len(ids) >= n) for p, n in cases], cache)
    assert cache._planner is not None
    assert found == [generate_greedy(model, *each) for each in cases]
