"""Decoding on a GPU by replaying a CUDA graph, since launching kernels takes longer than running them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

import torch

from rollboard.backend.training.models.architectures import sliding_window
from rollboard.backend.training.models.key_value_store import KeyValueStore, StoreWriter
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_tree import PrefixTree
from rollboard.backend.training.models.tree_attention import Block, TreePass

logger = logging.getLogger(__name__)

# Every row is masked against the whole store. Beyond this many pairs, blocks are faster.
_MAX_PAIRS = 2**24


@dataclass
class _Recorder:
    stream: torch.cuda.Stream = field(default_factory=torch.cuda.Stream)
    # Each graph takes over the memory of the one before, which would otherwise stay reserved.
    latest: torch.cuda.CUDAGraph | None = None
    has_failed: bool = False

    def record(self, work: Callable[[], torch.Tensor]) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if self.latest is None:
                work()  # Libraries set themselves up on first use, which cannot be recorded.
            pool = None if self.latest is None else self.latest.pool()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = work()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.latest = graph
        return graph, output


_recorder = cache(_Recorder)
_is_enabled = ContextVar("uses_graphs", default=True)


@contextmanager
def without_graphs() -> Iterator[None]:
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def has_replayed_graphs() -> bool:
    return _recorder().latest is not None and not _recorder().has_failed


class _RecordedPass:
    """A decoding step captured for a fixed number of rows.

    Unused rows write to the store's spare row, and read only that.
    """

    def __init__(self, model: LoadedModel, store: KeyValueStore, rows: int) -> None:
        self.rows, self.columns = rows, store.rows
        self._padding = (0, 0, store.rows - 1)
        self._inputs = torch.tensor([self._padding] * rows, device=model.device).t().contiguous()
        self._visible = torch.ones(rows, store.rows, dtype=torch.bool, device=model.device)
        self._row_of: dict[int, int] = {}
        tokens, positions, nodes = self._inputs

        def work() -> torch.Tensor:
            # A cached cast of a weight would be freed while the graph still reads it.
            with model.autocast(caches_casts=False):
                tree_pass = TreePass([Block(slice(None), self._visible)], StoreWriter(store, nodes))
                return tree_pass.run(model.network, tokens, positions)

        self._graph, self._hidden = _recorder().record(work)

    def replay(self, tree: PrefixTree, nodes: list[int]) -> torch.Tensor:
        inputs = [(tree.tokens[node], tree.positions[node], node) for node in nodes]
        self._inputs.copy_(torch.tensor(inputs + [self._padding] * (self.rows - len(nodes))).t())
        self._visible[: len(nodes)] = self._ancestors(tree, nodes)
        self._visible[len(nodes) :] = False
        self._visible.scatter_(1, self._inputs[2, :, None], True)
        self._row_of = {node: row for row, node in enumerate(nodes)}
        self._graph.replay()
        return self._hidden[: len(nodes)].clone()

    def _ancestors(self, tree: PrefixTree, nodes: list[int]) -> torch.Tensor:
        parents = [tree.parents[node] for node in nodes]
        if all(parent in self._row_of for parent in parents):
            return self._visible[[self._row_of[parent] for parent in parents]]
        visible = torch.zeros(len(nodes), self.columns, dtype=torch.bool)
        for row, parent in zip(visible, parents, strict=True):
            row[tree.unseen_path(parent, ())] = True
        return visible


class GraphDecoder:
    """Runs a `PrefixCache`'s decoding steps as a CUDA graph, recording a new one when the sizes change.

    Like its store, it is valid for one set of weights.
    """

    def __init__(self, model: LoadedModel, store: KeyValueStore) -> None:
        self._model, self._store = model, store
        self._recorded: _RecordedPass | None = None

    def reset(self) -> None:
        """Drop the graph. Call it whenever the store is truncated, since the graph points into its tables."""
        self._recorded = None

    def hidden_states(self, tree: PrefixTree, nodes: list[int]) -> torch.Tensor | None:
        """Return the hidden states of nodes whose parents are in the store.

        Return None on a CPU, for a step too large to gain from a graph or past a sliding window, or once
        recording has failed.
        """
        rows = max(32, 1 << (len(nodes) - 1).bit_length())
        if self._model.device != "cuda" or not _is_enabled.get():
            return None
        if rows * self._store.rows > _MAX_PAIRS or _recorder().has_failed:
            return None
        window = sliding_window(self._model.network.config)
        if window is not None and max(tree.positions[node] for node in nodes) >= window:
            return None
        recorded = self._recorded
        if recorded is None or recorded.rows < rows or recorded.columns != self._store.rows:
            try:
                recorded = self._recorded = _RecordedPass(self._model, self._store, rows)
            except RuntimeError as error:
                logger.warning("No CUDA graph could be recorded, so sampling will be slower: %s", error)
                _recorder().has_failed = True
                return None
        return recorded.replay(tree, nodes)
