"""Attention over a prefix tree: each node attends to itself and its ancestors.

The nodes go through the model as one sequence, each with the position that it has in its own sequence. One
mask over all of them would be quadratic in the tree's size and nearly empty. So neighbouring nodes form a
block, and each block makes one SDPA call over only its own ancestors' keys and values. A `KVSource`
supplies those of ancestors that an earlier pass computed.

`enable_tree_attention` installs this in a transformers model, and `tree_hidden_states` runs a pass.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rollboard.backend.training.models.architectures import sliding_window
from rollboard.backend.training.models.prefix_tree import PrefixTree

_NAME = "sdpa_over_trees"
# Rows in a block, and the masked pairs that cost as much as one more block. A GPU pays for each launch.
_BLOCK_LIMITS = {"cpu": (96, 2048), "cuda": (2048, 1 << 20)}
# Not cuDNN's, which builds a plan for every new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Columns = slice | torch.Tensor


class KVSource(Protocol):
    """Where a pass finds keys and values: its own nodes', and those of ancestors computed earlier.

    Each layer has a table of shape (rows, 2, key heads, head width). A row, or entry, is one node's key and
    value.
    """

    def rows_of(self, nodes: list[int]) -> list[int]:
        """Return each node's row in the tables."""

    def with_entries(self, layer: int, entries: torch.Tensor) -> torch.Tensor:
        """Return the layer's whole table, given the entries that this pass has just computed."""


class Block(NamedTuple):
    """The table rows that some nodes read, and a boolean mask of which node may attend to which row."""

    columns: Columns
    visible: torch.Tensor
    in_window: torch.Tensor | None = None  # The mask for sliding-window layers, where that differs.


class TreePass:
    """One forward pass over some of a tree's nodes, which `blocks` covers in order."""

    def __init__(self, blocks: Sequence[Block], source: KVSource) -> None:
        self._blocks, self._source = blocks, source
        self._has_window = any(each.in_window is not None for each in blocks)
        self._masks: dict[bool, list[torch.Tensor]] = {}

    def run(self, network: Any, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Run transformers' decoder, whose layers call `attend`, and return each node's hidden state."""
        with sdpa_kernel(_KERNELS):
            output = network.get_decoder()(
                input_ids=tokens[None],
                position_ids=positions[None],
                # It is never read. Given one of four dimensions, transformers does not build its own.
                attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=tokens.device),
                use_cache=False,
                tree_pass=self,
            )
        hidden: torch.Tensor = output.last_hidden_state.squeeze(0)
        return hidden

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        slides: bool,
        **options: Any,
    ) -> torch.Tensor:
        """Compute one layer's attention, from (1, heads, nodes, width) to (1, nodes, heads, width)."""
        entries = torch.stack([each.squeeze(0).transpose(0, 1) for each in (key.to(value.dtype), value)], 1)
        table = self._source.with_entries(layer, entries)
        # Query heads that share a key head become rows of one head, so that keys are not repeated.
        group_size = query.size(1) // key.size(1)
        queries = query.unflatten(1, (-1, group_size)).split([len(e.visible) for e in self._blocks], dim=3)
        if (slides := slides and self._has_window) not in self._masks:
            chosen = (e.in_window if slides and e.in_window is not None else e.visible for e in self._blocks)
            self._masks[slides] = [_float_mask(each, group_size, value.dtype) for each in chosen]
        outputs = []
        for rows, (columns, *_), mask in zip(queries, self._blocks, self._masks[slides], strict=True):
            read = table[columns] if isinstance(columns, slice) else table.index_select(0, columns)
            keys, values = read.permute(1, 2, 0, 3)[:, None].unbind()
            output = torch.nn.functional.scaled_dot_product_attention(
                rows.flatten(2, 3), keys, values, mask, **options
            )
            outputs.append(output.unflatten(2, (group_size, -1)).permute(0, 3, 1, 2, 4))
        return (torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]).flatten(2, 3)


def tree_hidden_states(
    network: Any, tree: PrefixTree, nodes: Sequence[int], source: KVSource
) -> torch.Tensor:
    """Return a final hidden state for each of `nodes`, whose ancestors are among them or in `source`."""
    tree_pass, tokens, positions = plan_pass(
        tree, nodes, source, network.device, sliding_window(network.config)
    )
    return tree_pass.run(network, tokens, positions)


def plan_pass(
    tree: PrefixTree, nodes: Sequence[int], source: KVSource, device: torch.device, window: int | None
) -> tuple[TreePass, torch.Tensor, torch.Tensor]:
    """Group `nodes` into blocks. Return the pass, the nodes' tokens and their positions."""
    blocks = [
        as_block(_masks(tree, rows, columns, window), torch.tensor(source.rows_of(columns), device=device))
        for rows, columns in split_into_blocks(tree, nodes, device)
    ]
    return TreePass(blocks, source), *pass_inputs(tree, nodes, device)


def pass_inputs(
    tree: PrefixTree, nodes: Sequence[int], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the nodes' tokens and their positions."""
    inputs = torch.tensor([[tree.tokens[node], tree.positions[node]] for node in nodes], device=device)
    tokens, positions = inputs.t().contiguous()
    return tokens, positions


def _masks(tree: PrefixTree, rows: list[int], columns: list[int], window: int | None) -> list[torch.Tensor]:
    visible = tree.visibility(rows, columns)
    if window is None or max(tree.positions[node] for node in rows) < window:
        return [visible]
    of_rows, of_columns = (torch.tensor([tree.positions[node] for node in each]) for each in (rows, columns))
    return [visible, visible & (of_rows[:, None] - of_columns < window)]


def as_block(masks: list[torch.Tensor], indices: torch.Tensor) -> Block:
    """Columns that lie close together in the table are read in place, with those between them masked."""
    first, end = int(indices.min()), int(indices.max()) + 1
    masks = [each.to(indices.device) for each in masks]
    if end - first > len(indices) * 1.25:
        return Block(indices, *masks)
    spread = (each.new_zeros(len(each), end - first).index_copy_(1, indices - first, each) for each in masks)
    return Block(slice(first, end), *spread)


def _float_mask(visible: torch.Tensor, repeats: int, dtype: torch.dtype) -> torch.Tensor:
    """Turn a boolean mask into an additive one, which all layers share.

    Given booleans, each layer would keep a float copy for its backward pass.
    """
    rows, columns = visible.shape
    # CUDA's kernel would copy a mask whose rows are not aligned.
    mask = visible.new_zeros((repeats, rows, columns + -columns % 16), dtype=dtype)[..., :columns]
    return mask.masked_fill_(~visible, -torch.inf).flatten(0, 1)


def split_into_blocks(
    tree: PrefixTree, nodes: Sequence[int], device: torch.device
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield each block's nodes (its rows), and those nodes with all their ancestors (its columns)."""
    max_rows, max_waste = _BLOCK_LIMITS[device.type]
    rows: list[int] = []
    columns: set[int] = set()
    for node in nodes:
        new_columns = tree.unseen_path(node, columns)
        # Blocks grow with their columns, so that a long prompt's copies of its keys stay few.
        if len(rows) >= max(max_rows, len(columns) // 3) or len(rows) * (len(new_columns) - 1) > max_waste:
            yield rows, sorted(columns)
            rows, columns, new_columns = [], set(), tree.unseen_path(node, ())
        rows.append(node)
        columns.update(new_columns)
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
    slides = options.get("sliding_window") is not None
    return tree_pass.attend(module.layer_idx, query, key, value, slides, **settings), None


def enable_tree_attention(network: Any) -> None:
    """Let the network run a `TreePass`. Any other input is still served by transformers' own SDPA."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    network.config.get_text_config()._attn_implementation = _NAME
