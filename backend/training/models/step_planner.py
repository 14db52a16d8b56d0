"""Planning a decoding step from the one before it, without walking the tree again."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.tree_attention import Block, as_block, split_into_blocks


class _Span(NamedTuple):
    """What one block's nodes attend to. Its tensors stay on the model's device."""

    nodes: list[int]
    columns: torch.Tensor  # Two rows: the nodes that are read, and their positions.
    visible: torch.Tensor


class StepPlanner:
    """Gives the blocks of a pass whose table is indexed by node.

    `plan_pass` visits every ancestor in Python, which for a large batch takes longer than a GPU's forward
    pass. Here a node whose parent was in the last pass takes over that row of the mask, and adds itself.
    """

    def __init__(self, tree: PrefixTree, device: torch.device, window: int | None) -> None:
        self._tree, self._device, self._window = tree, device, window
        self._spans: list[_Span] = []

    def blocks(self, nodes: Sequence[int]) -> list[Block]:
        tree = self._tree
        places = {node: (n, row) for n, span in enumerate(self._spans) for row, node in enumerate(span.nodes)}
        parents = [places.get(tree.parents[node]) for node in nodes]
        if None in parents:
            self._spans = [
                _Span(rows, self._columns(columns), tree.visibility(rows, columns).to(self._device))
                for rows, columns in split_into_blocks(tree, nodes, self._device)
            ]
        else:
            self._spans = [
                self._extend(self._spans[number], {node: places[tree.parents[node]][1] for node in run})
                for number, run in groupby(nodes, lambda node: places[tree.parents[node]][0])
            ]
        return [as_block(self._masks(span), span.columns[0]) for span in self._spans]

    def _extend(self, span: _Span, parent_rows: dict[int, int]) -> _Span:
        nodes, inherited = list(parent_rows), span.visible[list(parent_rows.values())]
        columns = span.columns
        if len(set(parent_rows.values())) < len(span.nodes):  # Some replies have ended.
            is_read = inherited.any(0)
            inherited, columns = inherited[:, is_read], columns[:, is_read]
        own = torch.eye(len(nodes), dtype=torch.bool, device=self._device)
        return _Span(nodes, torch.cat([columns, self._columns(nodes)], 1), torch.cat([inherited, own], 1))

    def _columns(self, nodes: list[int]) -> torch.Tensor:
        return torch.tensor([nodes, [self._tree.positions[node] for node in nodes]], device=self._device)

    def _masks(self, span: _Span) -> list[torch.Tensor]:
        if self._window is None or max(self._tree.positions[node] for node in span.nodes) < self._window:
            return [span.visible]
        oldest = self._columns(span.nodes)[1, :, None] - self._window
        return [span.visible, span.visible & (span.columns[1] > oldest)]
