"""Sampling replies: over a prefix tree where the model allows it, else with `generate`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from transformers import GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import split_by_tokens
from rollboard.backend.training.models.scoring import PROJECTION_ROWS

OnReply = Callable[[int, list[int]], None]  # With the place of its prompt.


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    max_tokens: int
    is_finished: Callable[[list[int]], bool]  # Of the reply so far. True at `max_tokens` at the latest.


@dataclass(frozen=True)
class Decoding:
    settings: SamplingSettings
    greedy: bool

    def pick(self, logits: torch.Tensor, rows: list[int]) -> list[int]:
        """An independent draw from each listed row of `logits`."""
        if logits.isnan().any():
            raise RollboardError(
                "The model's output is not a number: training has diverged. "
                "Lower the learning rate, or use a wider compute.dtype."
            )
        if self.greedy:
            return logits.argmax(-1)[rows].tolist()
        logits = logits.float() / self.settings.temperature
        if self.settings.top_k:
            logits = TopKLogitsWarper(self.settings.top_k)(None, logits)
        if self.settings.top_p < 1:
            logits = TopPLogitsWarper(self.settings.top_p)(None, logits)
        # One random number a draw, where torch.multinomial makes one for each token in the vocabulary.
        cumulative = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
        # They are drawn on the CPU, so that a seed means the same on every device.
        draws = torch.zeros(len(logits), max(Counter(rows).values()), dtype=torch.float64)
        numbers = defaultdict[int, Iterator[int]](count)
        columns = [next(numbers[row]) for row in rows]
        draws[rows, columns] = torch.rand(len(rows), dtype=torch.float64)
        picks = torch.searchsorted(cumulative, draws.to(logits.device) * cumulative[:, -1:], right=True)
        return picks.cpu()[rows, columns].tolist()


def sample(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    cache: PrefixCache | None = None,
    on_reply: OnReply = lambda *_: None,
) -> list[list[int]]:
    """The sampled token ids for each prompt, drawn from torch's global generator.

    `on_reply` is told of each as soon as it is known, while the others are still being sampled.
    """
    replies: list[list[int]] = [[] for _ in prompts]

    def take(finished: Iterable[tuple[int, list[int]]]) -> None:
        for place, ids in finished:
            replies[place] = ids
            on_reply(place, ids)

    if model.engine is not None and not decoding.greedy:
        take(enumerate(model.engine(prompts)))
    elif model.shares_prefixes:
        cache = cache or PrefixCache(model)
        with model.inferring():
            take(_sample_shared(model, prompts, decoding, cache))
    else:
        with model.inferring():
            for part in split_by_tokens([each.ids for each in prompts], model.batch_tokens, shared=False):
                take(enumerate(_sample_plain(model, prompts[part], decoding), part.start))
    return replies


def _sample_shared(
    model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding, cache: PrefixCache
) -> Iterator[tuple[int, list[int]]]:
    """Replies grow as branches of the prompts' tree, so equal replies share their work too."""
    head = model.network.get_output_embeddings()
    replies: list[list[int]] = [[] for _ in prompts]
    for places in cache.parts([prompt.ids for prompt in prompts]):
        # The node at which each unfinished reply ends.
        tips = {place: cache.tree.add(prompts[place].ids)[-1] for place in places}
        while tips:
            rows = {node: row for row, node in enumerate(dict.fromkeys(tips.values()))}
            tokens = _pick(
                head, cache.hidden_states(list(rows)), [rows[tip] for tip in tips.values()], decoding
            )
            for (place, tip), token in zip(list(tips.items()), tokens, strict=True):
                replies[place].append(token)
                if prompts[place].is_finished(replies[place]):
                    del tips[place]
                    yield place, replies[place]
                else:
                    tips[place] = cache.tree.child(tip, token)


def _pick(head: torch.nn.Module, hidden: torch.Tensor, rows: list[int], decoding: Decoding) -> list[int]:
    tokens: dict[int, int] = {}
    height = PROJECTION_ROWS[hidden.device.type]
    for start in range(0, len(hidden), height):
        inside = {place: row - start for place, row in enumerate(rows) if 0 <= row - start < height}
        logits = head(hidden[start : start + height])
        tokens.update(zip(inside, decoding.pick(logits, list(inside.values())), strict=True))
    return [tokens[place] for place in range(len(rows))]


def _sample_plain(model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding) -> list[list[int]]:
    """`generate` runs the model; the tokens are picked here, so both paths decode alike."""
    replies: list[list[int]] = [[] for _ in prompts]
    finished = [False] * len(prompts)

    def force_pick(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(logits, -torch.inf)
        for index, token in enumerate(decoding.pick(logits, list(range(len(prompts))))):
            forced[index, token] = 0
            if not finished[index]:
                replies[index].append(token)
                finished[index] = prompts[index].is_finished(replies[index])
        return forced

    rows = [prompt.ids for prompt in prompts]
    padded = model.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
    # Set outright, or the model's own generation defaults would change the distribution.
    config = GenerationConfig(
        max_new_tokens=max(prompt.max_tokens for prompt in prompts),
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        no_repeat_ngram_size=0,
        pad_token_id=model.tokenizer.pad_token_id,
        use_cache=True,
    )
    model.network.generate(
        **padded.to(model.device),
        generation_config=config,
        logits_processor=[force_pick],
        stopping_criteria=[lambda *_, **__: torch.tensor(finished, device=model.device)],
    )
    return replies
