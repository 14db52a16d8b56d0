"""The `Sampler` interface, and the sampler that runs the model in this process."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import torch
from transformers import GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import split_by_tokens
from rollboard.backend.training.models.scoring import PROJECTION_ROWS

Draw = tuple[int, float]  # A token and its log-probability.


@dataclass(frozen=True)
class Prompt:
    """A tokenized prompt, and the limits on its reply."""

    ids: list[int]
    max_tokens: int
    is_finished: Callable[[list[int]], bool]  # Of the reply so far. True at `max_tokens` at the latest.


@dataclass(frozen=True)
class Sample:
    """One reply, as it was drawn."""

    token_ids: list[int]
    # Under the distribution that was sampled from: 0 for a greedy token, NaN where the sampler gave none.
    log_probs: list[float]
    policy_version: int | None  # How many updates the weights had had. None outside training.

    def append(self, token: int, log_prob: float) -> None:
        self.token_ids.append(token)
        self.log_probs.append(log_prob)


OnSample = Callable[[int, Sample], None]  # With the index of its prompt.


class Sampler(Protocol):
    """Draws replies from one version of a model's weights: token ids in, token ids out.

    Chat templates and text are the business of `ModelPolicy`. Make a new sampler when the weights change.
    """

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        """Draw a reply to each prompt, and hand each over when it is done, so its environment can start."""


@dataclass(frozen=True)
class Decoding:
    """How a token is chosen from logits: greedily, or with the settings' temperature, top-k and top-p."""

    settings: SamplingSettings
    greedy: bool

    def pick(self, logits: torch.Tensor, rows: list[int]) -> list[Draw]:
        """Draw once, independently, for each listed row of `logits`. A row may be listed many times."""
        if logits.isnan().any():
            raise RollboardError(
                "The model's output is not a number: training has diverged. "
                "Lower the learning rate, or use a wider compute.dtype."
            )
        if self.greedy:
            return [(token, 0.0) for token in logits.argmax(-1)[rows].tolist()]
        logits = logits.float() / self.settings.temperature
        if self.settings.top_k:
            logits = TopKLogitsWarper(self.settings.top_k)(None, logits)
        if self.settings.top_p < 1:
            logits = TopPLogitsWarper(self.settings.top_p)(None, logits)
        # One random number a draw, where torch.multinomial makes one for each token in the vocabulary.
        probabilities = logits.softmax(-1)
        cumulative = probabilities.cumsum(-1, dtype=torch.float64)
        # They are drawn on the CPU, so that a seed means the same on every device.
        draws = torch.zeros(len(logits), max(Counter(rows).values()), dtype=torch.float64)
        numbers = defaultdict[int, Iterator[int]](count)
        columns = [next(numbers[row]) for row in rows]
        draws[rows, columns] = torch.rand(len(rows), dtype=torch.float64)
        picks = torch.searchsorted(cumulative, draws.to(logits.device) * cumulative[:, -1:], right=True)
        tokens = picks[rows, columns]
        return list(zip(tokens.tolist(), probabilities[rows, tokens].log().tolist(), strict=True))


@dataclass(frozen=True)
class LocalSampler:
    """Samples in this process, from torch's global generator.

    Replies grow on a prefix tree where the model allows it, and otherwise come from `generate`. The cache
    holds what the model has read, so that a later turn reads only what is new.
    """

    model: LoadedModel
    decoding: Decoding
    cache: PrefixCache
    policy_version: int | None = None

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        model, samples = self.model, [Sample([], [], self.policy_version) for _ in prompts]
        with model.eval_mode():
            if model.shares_prefixes:
                for index in _sample_shared(model, prompts, self.decoding, self.cache, samples):
                    on_sample(index, samples[index])
                return
            for part in split_by_tokens([each.ids for each in prompts], model.batch_tokens, shared=False):
                _sample_plain(model, prompts[part], self.decoding, samples[part])
                for index, sample in enumerate(samples[part], part.start):
                    on_sample(index, sample)


def _sample_shared(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    cache: PrefixCache,
    samples: list[Sample],
) -> Iterator[int]:
    """Fill `samples`, yielding each one's index as it finishes.

    Replies grow as branches of the prompts' tree, so equal replies share their work too.
    """
    head = model.network.get_output_embeddings()
    for places in cache.add_in_chunks([prompt.ids for prompt in prompts]):
        # The node at which each unfinished reply ends.
        tips = {place: cache.tree.add(prompts[place].ids)[-1] for place in places}
        while tips:
            rows = {node: row for row, node in enumerate(dict.fromkeys(tips.values()))}
            draws = _pick(
                head, cache.hidden_states(list(rows)), [rows[tip] for tip in tips.values()], decoding
            )
            for (place, tip), (token, log_prob) in zip(list(tips.items()), draws, strict=True):
                samples[place].append(token, log_prob)
                if prompts[place].is_finished(samples[place].token_ids):
                    del tips[place]
                    yield place
                else:
                    tips[place] = cache.tree.child(tip, token)


def _pick(head: torch.nn.Module, hidden: torch.Tensor, rows: list[int], decoding: Decoding) -> list[Draw]:
    draws: dict[int, Draw] = {}
    height = PROJECTION_ROWS[hidden.device.type]
    for start in range(0, len(hidden), height):
        inside = {place: row - start for place, row in enumerate(rows) if 0 <= row - start < height}
        logits = head(hidden[start : start + height])
        draws.update(zip(inside, decoding.pick(logits, list(inside.values())), strict=True))
    return [draws[place] for place in range(len(rows))]


def _sample_plain(
    model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding, samples: list[Sample]
) -> None:
    """Fill `samples`. `generate` runs the model, but tokens are picked here, so both paths decode alike."""
    finished = [False] * len(prompts)

    def force_pick(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(logits, -torch.inf)
        for index, (token, log_prob) in enumerate(decoding.pick(logits, list(range(len(prompts))))):
            forced[index, token] = 0
            if not finished[index]:
                samples[index].append(token, log_prob)
                finished[index] = prompts[index].is_finished(samples[index].token_ids)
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
