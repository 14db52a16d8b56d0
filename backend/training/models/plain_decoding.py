"""Decoding a padded batch with the model's own forward pass and cache, for any architecture.

Equal prompts are read once. A run of forced tokens is read together with the token before it, so every pass
ends in a draw.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from rollboard.backend.training.models.architectures import architecture_of, sliding_window
from rollboard.backend.training.models.loading import LoadedModel

# Draws for the listed rows of the logits. Returns, for each, the token that was drawn and those that are
# forced after it, or no tokens once the row is finished.
Choose = Callable[[torch.Tensor, list[int]], list[list[int]]]


class PlainBatch:
    """Rows of token ids, which `decode` extends until `choose` has finished them all."""

    def __init__(self, model: LoadedModel, rows: list[list[int]], max_tokens: int, choose: Choose) -> None:
        self._model, self._max_tokens, self._choose = model, max_tokens, choose
        self._rows = [list(row) for row in rows]
        # For each unfinished row, its last tokens that the model has yet to read.
        self._unread: dict[int, list[int]] = {row: [] for row in range(len(rows))}

    def decode(self) -> None:
        distinct = {row: place for place, row in enumerate(dict.fromkeys(map(tuple, self._rows)))}
        loop = partial(self._read_in_runs, [distinct[tuple(row)] for row in self._rows])
        network = self._model.network.get_base_model() if self._model.has_adapter else self._model.network
        if type(network).__module__.startswith("transformers."):  # Not the model's own code.
            self._generate(list(map(list, distinct)), custom_generate=loop, cache_implementation="dynamic")
        # A cache that takes only one token a pass gets past a forced run by starting again.
        while self._unread:
            self._generate(self._rows, logits_processor=[self._force_next], stopping_criteria=[self._stops])

    def _generate(
        self, rows: list[list[int]], cache_implementation: str | None = None, **options: Any
    ) -> None:
        """Have `generate` start on the whole rows, with a new cache."""
        model = self._model
        self._unread = {row: [] for row in self._unread}
        padded = model.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
        # Set outright, or the model's own generation defaults would change the distribution.
        config = GenerationConfig(
            max_new_tokens=self._max_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            pad_token_id=model.tokenizer.pad_token_id,
            use_cache=True,
            cache_implementation=cache_implementation,
        )
        model.network.generate(**padded.to(model.device), generation_config=config, **options)

    def _draw(self, logits: torch.Tensor, rows: list[int]) -> None:
        for row, tokens in zip(rows, self._choose(logits, rows) if rows else [], strict=True):
            self._rows[row] += tokens
            self._unread[row] = tokens
            if not tokens:
                del self._unread[row]

    def _force_next(self, _: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Draw here, and leave `generate` one token to take in each row."""
        rows = range(len(self._rows))
        self._draw(logits, [row for row in rows if not self._unread.get(row)])
        tokens = [self._unread[row].pop(0) if row in self._unread else self._rows[row][-1] for row in rows]
        forced = torch.full_like(logits, -torch.inf)
        forced[rows, tokens] = 0
        return forced

    def _stops(self, *_: object, **__: object) -> torch.Tensor:
        has_no_draw_next = all(self._unread.values())
        stops = [has_no_draw_next or row not in self._unread for row in range(len(self._rows))]
        return torch.tensor(stops, device=self._model.device)

    def _read_in_runs(
        self,
        copies: list[int],
        network: Any,
        input_ids: torch.Tensor,
        logits_processor: object,
        stopping_criteria: object,
        generation_config: object,
        **inputs: Any,
    ) -> None:
        """Stand in for `generate`'s loop, with several tokens a pass. Does nothing if the cache cannot.

        `input_ids` are the distinct prompts, and `copies` says which of them each row begins with.
        """
        if not _reads_runs(network, inputs.get("cache")):
            return
        if (mask := inputs.pop("attention_mask", None)) is None:
            mask = torch.ones_like(input_ids)
        gap_limit, width = _widest_with_gaps(network.config), None
        while True:
            prepared = network.prepare_inputs_for_generation(
                input_ids,
                next_sequence_length=width,
                attention_mask=mask,
                is_first_iteration=width is None,
                **inputs,
            )
            output = network(**prepared, return_dict=True)
            inputs["cache"] = output.cache
            logits = output.logits[:, -1].float()
            if width is None and len(copies) > len(input_ids):
                index = torch.tensor(copies, device=input_ids.device)
                output.cache.reorder_cache(index)
                input_ids, mask, logits = input_ids[index], mask[index], logits[index]
                if (positions := inputs.get("position_ids")) is not None:
                    inputs["position_ids"] = positions[..., index, :]
            self._draw(logits, [row for row, rest in self._unread.items() if not rest])
            if not self._unread:
                return
            ids, is_read = self._next_block(gap_limit - mask.shape[1] - self._max_tokens)
            input_ids, mask = torch.cat([input_ids, ids], -1), torch.cat([mask, is_read], -1)
            width = ids.shape[1]
            if (positions := inputs.get("position_ids")) is not None:
                inputs["position_ids"] = torch.cat([positions, positions[..., -1:] + is_read.cumsum(-1)], -1)

    def _next_block(self, room_for_gaps: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Take the next pass's tokens, and their attention mask.

        With room for gaps, every row reads up to its next choice. Otherwise all stop at the nearest one.
        """
        lengths, pad = [len(rest) for rest in self._unread.values()], self._model.tokenizer.pad_token_id
        has_gaps = max(lengths) <= room_for_gaps
        width = max(lengths) if has_gaps else min(lengths)
        taken = [self._unread.get(row, [])[:width] for row in range(len(self._rows))]
        self._unread = {row: rest[width:] for row, rest in self._unread.items()}
        ids = [[pad] * (width - len(tokens)) + tokens for tokens in taken]
        mask = [[0] * (width - len(tokens)) + [1] * len(tokens) for tokens in taken]
        return torch.tensor(ids, device=self._model.device), torch.tensor(mask, device=self._model.device)


def _reads_runs(network: Any, cache: Any) -> bool:
    """Return whether a pass of several tokens is known to go on correctly from this cache."""
    if type(cache) is not DynamicCache:
        return False
    only_attends = {type(layer) for layer in cache.layers} <= {DynamicLayer, DynamicSlidingWindowLayer}
    return only_attends or architecture_of(network.config).resumes


def _widest_with_gaps(config: Any) -> int:
    """Return how wide a batch with gaps may grow. A gap would take up places in a sliding window."""
    if not architecture_of(config).allows_gaps:
        return 0
    return int(sliding_window(config) or config.get_text_config().max_position_embeddings)
