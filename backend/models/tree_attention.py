"""Attention over a prefix tree. Neighbouring nodes form a block, which reads only its own ancestors."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rollboard.backend.models.prefix_tree import PrefixTree

_NAME = "sdpa_over_trees"
# Rows in a block, and the masked pairs that cost as much as one more block. A GPU pays for each launch.
_BLOCK_LIMITS = {"cpu": (96, 2048), "cuda": (1024, 1 << 18)}


class KeyValueStore:
    """Each layer's keys and values, by node."""

    def __init__(self) -> None:
        self._layers: dict[int, torch.Tensor] = {}

    def write(self, layer: int, nodes: torch.Tensor, entries: torch.Tensor, size: int) -> torch.Tensor:
        stored = self._layers.get(layer, entries[:0])
        if len(stored) < size:
            grown = self._layers[layer] = entries.new_empty((size + max(size // 2, 256), *entries.shape[1:]))
            grown[: len(stored)] = stored
        return self._layers[layer].index_copy_(0, nodes, entries)


class TreePass:
    """One pass over `nodes`. Their ancestors are among them, or in `store`."""

    def __init__(
        self, tree: PrefixTree, nodes: Sequence[int], device: str, store: KeyValueStore | None = None
    ) -> None:
        self._nodes, self._store, self._size = torch.tensor(nodes, device=device), store, len(tree)
        blocks = list(_blocks(tree, nodes, *_BLOCK_LIMITS[device]))
        self._heights = [len(rows) for rows, _ in blocks]
        self._columns = [torch.tensor(columns, device=device) for _, columns in blocks]
        self._visible = [tree.visibility(rows, columns).to(device) for rows, columns in blocks]
        self._masks: list[torch.Tensor] = []

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any
    ) -> torch.Tensor:
        """From (1, heads, nodes, width) to (1, nodes, heads, width)."""
        entries = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1).to(key.dtype)], dim=1)
        if self._store is not None:
            entries = self._store.write(layer, self._nodes, entries, self._size)
        # Query heads that share a key head become rows of one head, so that keys are not repeated.
        sharing = query.size(1) // key.size(1)
        queries = query.unflatten(1, (-1, sharing)).split(self._heights, dim=3)
        self._masks = self._masks or [_additive(each, sharing, value.dtype) for each in self._visible]
        outputs = []
        for rows, columns, mask in zip(queries, self._columns, self._masks, strict=True):
            keys, values = entries.index_select(0, columns).permute(1, 2, 0, 3)[:, None].unbind()
            output = torch.nn.functional.scaled_dot_product_attention(
                rows.flatten(2, 3), keys, values, mask, **options
            )
            outputs.append(output.unflatten(2, (sharing, -1)).permute(0, 3, 1, 2, 4))
        return torch.cat(outputs, dim=1).flatten(2, 3)


def _additive(visible: torch.Tensor, repeats: int, dtype: torch.dtype) -> torch.Tensor:
    """Made once for all layers. Given booleans, each layer would keep a float copy for its backward pass."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf).repeat(repeats, 1)


def _blocks(
    tree: PrefixTree, nodes: Sequence[int], most_rows: int, most_waste: int
) -> Iterator[tuple[list[int], list[int]]]:
    rows: list[int] = []
    columns: set[int] = set()
    for node in nodes:
        more = tree.unseen_path(node, columns)
        # Blocks grow with their columns, so that a long prompt's copies of its keys stay few.
        if len(rows) >= max(most_rows, len(columns) // 3) or len(rows) * (len(more) - 1) > most_waste:
            yield rows, sorted(columns)
            rows, columns, more = [], set(), tree.unseen_path(node, ())
        rows.append(node)
        columns.update(more)
    yield rows, sorted(columns)


def _attention(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    tree_pass: TreePass | None = None,
    **options: Any,
) -> Any:
    if tree_pass is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    settings = {"dropout_p": options["dropout"], "scale": options["scaling"]}
    return tree_pass.attend(module.layer_idx, query, key, value, **settings), None


def accept_trees(network: Any) -> None:
    """Any other input is still served by transformers' own SDPA."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    network.config._attn_implementation = _NAME
