"""Many token sequences packed as one, with each distinct prefix held once."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

ROOT = -1


class PrefixTree:
    """Nodes are numbered in the order added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def branch(self, parent: int, token: int) -> int:
        """A new node for `token` after `parent`."""
        self.tokens.append(token)
        self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
        self._parents.append(parent)
        return len(self) - 1

    def add(self, sequence: Sequence[int]) -> list[int]:
        """The node of each token, reusing the nodes of sequences added before."""
        path, node = [], ROOT
        for token in sequence:
            if (node, token) not in self._children:
                self._children[node, token] = self.branch(node, token)
            node = self._children[node, token]
            path.append(node)
        return path

    def visibility(self) -> torch.Tensor:
        """The attention mask: row i is true at node i and its ancestors."""
        mask = np.eye(len(self), dtype=bool)
        for node, parent in enumerate(self._parents):
            if parent != ROOT:
                mask[node, : parent + 1] = mask[parent, : parent + 1]
        return torch.from_numpy(mask)


def split_by_tokens(sequences: Sequence[Sequence[int]], budget: int, shared: bool) -> Iterator[slice]:
    """Consecutive runs of sequences that each cost at most `budget` tokens. A longer one goes alone."""
    start, longest, tree = 0, 0, PrefixTree()
    for index, sequence in enumerate(sequences):
        longest = max(longest, len(sequence))
        size_before = len(tree)
        tree.add(sequence)
        cost = len(tree) if shared else longest * (index - start + 1)
        is_free = shared and len(tree) == size_before
        if cost > budget and index > start and not is_free:
            yield slice(start, index)
            start, longest, tree = index, len(sequence), PrefixTree()
            tree.add(sequence)
    if sequences:
        yield slice(start, len(sequences))
