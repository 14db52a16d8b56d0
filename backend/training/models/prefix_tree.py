"""A trie that packs many token sequences into one, holding each distinct prefix once."""

from collections.abc import Container, Iterator, Sequence
from itertools import compress, count
from operator import ne

import numpy as np
import torch

ROOT = -1


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return how many leading tokens two sequences share."""
    differing = compress(count(), map(ne, first, second))
    return next(differing, min(len(first), len(second)))


class PrefixTree:
    """A trie of token sequences, with one node for each token.

    A node is an index into the parallel lists `tokens`, `positions` (the token's position in its sequence)
    and `parents` (`ROOT` for a first token). Adding [5, 6, 7] and [5, 6, 8] makes four nodes, so the model
    computes four tokens instead of six. Nodes are numbered in the order added and are never removed, so a
    parent always comes before its children.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        self._last_sequence: list[int] = []
        self._last_path: list[int] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int) -> int:
        """Return the node for `token` after `parent`, adding it if it is new."""
        node = self._children.setdefault((parent, token), len(self))
        if node == len(self):
            self.tokens.append(token)
            self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
            self.parents.append(parent)
        return node

    def add(self, sequence: Sequence[int]) -> list[int]:
        """Add a sequence and return the node of each token. Nodes that exist already are reused."""
        # Sequences tend to come in sorted order, and comparing is faster than walking the tree.
        path = self._last_path[: common_prefix_length(sequence, self._last_sequence)]
        node = path[-1] if path else ROOT
        for token in sequence[len(path) :]:
            node = self.child(node, token)
            path.append(node)
        self._last_sequence, self._last_path = list(sequence), path.copy()
        return path

    def unseen_path(self, node: int, seen: Container[int]) -> list[int]:
        """Return the node and its ancestors, nearest first, stopping before the first that is in `seen`."""
        path = []
        while node != ROOT and node not in seen:
            path.append(node)
            node = self.parents[node]
        return path

    def with_ancestors(self, nodes: Sequence[int]) -> list[int]:
        """Return the nodes and all their ancestors, in ascending order."""
        found: set[int] = set()
        for node in nodes:
            found.update(self.unseen_path(node, found))
        return sorted(found)

    def visibility(self, rows: Sequence[int], columns: Sequence[int]) -> torch.Tensor:
        """Return the attention mask: true where a column is the row's node or one of its ancestors.

        `columns` must be sorted, and hold every row's node with all its ancestors.
        """
        sizes = dict.fromkeys((ROOT, *columns), 1)
        for node in reversed(columns):
            sizes[self.parents[node]] += sizes[node]
        # In depth-first order a node's descendants follow it directly.
        dfs_index, next_free = {}, {ROOT: 0}
        for node in columns:
            dfs_index[node] = next_free[self.parents[node]]
            next_free[self.parents[node]] += sizes[node]
            next_free[node] = dfs_index[node] + 1
        starts = np.array([dfs_index[node] for node in columns])
        ends = starts + np.array([sizes[node] for node in columns])
        queries = np.array([dfs_index[node] for node in rows])[:, None]
        return torch.from_numpy((starts <= queries) & (queries < ends))


def split_by_tokens(
    sequences: Sequence[Sequence[int]], budget: int, shared: bool, room: int = 0
) -> Iterator[slice]:
    """Split sequences into consecutive slices that each cost at most `budget` tokens.

    With `shared` a slice costs the size of its prefix tree, and otherwise that of a padded batch. A sequence
    is never cut. A slice that shares prefixes may always add half the budget to its first sequence, or each
    reply to a long prompt would take a pass of its own. Each sequence costs `room` tokens more.
    """
    start, longest, tree = 0, 0, PrefixTree()
    for index, sequence in enumerate(sequences):
        longest = max(longest, len(sequence))
        tree.add(sequence)
        rows = index - start + 1
        cost = (len(tree) if shared else longest * rows) + room * rows
        limit = max(budget, len(sequences[start]) + budget // 2) if shared else budget
        if cost > limit and index > start:
            yield slice(start, index)
            start, longest, tree = index, len(sequence), PrefixTree()
            tree.add(sequence)
    if sequences:
        yield slice(start, len(sequences))
