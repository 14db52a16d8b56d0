"""The tensors behind `PrefixCache`: keys and values that are kept between passes, without gradients."""

from dataclasses import dataclass

import torch


class KeyValueStore:
    """A table of keys and values for each layer, indexed by node.

    After `reserve` the last row is spare, for a CUDA graph's padding to write to.
    """

    def __init__(self, min_growth: int) -> None:
        self.rows = 0
        self._min_growth = min_growth
        self.tables: dict[int, torch.Tensor] = {}

    def reserve(self, nodes: int) -> None:
        """Grow the tables if they cannot hold this many nodes and a spare row."""
        if nodes >= self.rows:
            self._resize(nodes + max(nodes // 2, self._min_growth), kept=self.rows)

    def truncate(self, nodes: int) -> None:
        """Resize the tables to exactly the first `nodes` rows, freeing the rest."""
        self._resize(nodes, kept=nodes)

    def write(self, layer: int, nodes: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
        """Write the nodes' entries, and return the layer's whole table."""
        if layer not in self.tables:
            # Zeros, because a masked NaN would still spread.
            self.tables[layer] = entries.new_zeros((self.rows, *entries.shape[1:]))
        return self.tables[layer].index_copy_(0, nodes, entries)

    def _resize(self, rows: int, kept: int) -> None:
        for layer, old in self.tables.items():
            table = self.tables[layer] = old.new_zeros((rows, *old.shape[1:]))
            table[:kept] = old[:kept]
        self.rows = rows


@dataclass(frozen=True)
class StoreWriter:
    """The `KVSource` of a pass over `nodes`, which leaves their keys and values in the store."""

    store: KeyValueStore
    nodes: torch.Tensor

    def rows_of(self, nodes: list[int]) -> list[int]:
        return nodes

    def with_entries(self, layer: int, entries: torch.Tensor) -> torch.Tensor:
        return self.store.write(layer, self.nodes, entries)
