"""Keys and values that are kept between passes, without gradients."""

from dataclasses import dataclass

import torch


class KeyValueStore:
    """A table for each layer, with a row for each node. The last row is spare, for padding to write to."""

    def __init__(self, least_growth: int) -> None:
        self.rows = 0
        self._least_growth = least_growth
        self._tables: dict[int, torch.Tensor] = {}

    def make_room(self, nodes: int) -> None:
        if nodes >= self.rows:
            self._resize(nodes + max(nodes // 2, self._least_growth), kept=self.rows)

    def keep_first(self, nodes: int) -> None:
        self._resize(nodes, kept=nodes)

    def tables(self) -> dict[int, torch.Tensor]:
        return self._tables

    def write(self, layer: int, nodes: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
        if layer not in self._tables:
            # Zeros, because a masked NaN would still spread.
            self._tables[layer] = entries.new_zeros((self.rows, *entries.shape[1:]))
        return self._tables[layer].index_copy_(0, nodes, entries)

    def _resize(self, rows: int, kept: int) -> None:
        for layer, old in self._tables.items():
            table = self._tables[layer] = old.new_zeros((rows, *old.shape[1:]))
            table[:kept] = old[:kept]
        self.rows = rows


@dataclass(frozen=True)
class StoreWriter:
    """The memory of a pass over `nodes`."""

    store: KeyValueStore
    nodes: torch.Tensor

    def rows_of(self, nodes: list[int]) -> list[int]:
        return nodes

    def with_entries(self, layer: int, entries: torch.Tensor) -> torch.Tensor:
        return self.store.write(layer, self.nodes, entries)
