"""The `Sampler` interface, and the sampler that runs the model in this process."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from typing import Protocol

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import FORCED
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.memory import KEY_VALUE_CAPACITY, retry_in_smaller_passes
from rollboard.backend.training.models.plain_decoding import PlainBatch
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import split_by_tokens
from rollboard.backend.training.models.scoring import PROJECTION_ROWS
from rollboard.backend.training.models.token_masks import Guide, UnenforceableSchema, allows, apply_masks

Draw = tuple[int, float]  # A token and its log-probability.


@dataclass(frozen=True)
class Prompt:
    """A tokenized prompt, and the limits on its reply."""

    ids: list[int]
    max_tokens: int
    is_finished: Callable[[list[int]], bool]  # Of the reply so far. True at `max_tokens` at the latest.
    guide: Guide | None = None  # Under a constraint. It then decides when the reply is finished.
    given: Sequence[int] = ()  # Tokens to take instead of sampling, for as long as the guide allows them.
    on_draw: Callable[[list[int]], None] | None = None  # Is given the reply so far, after each draw.


@dataclass
class Sample:
    """One reply, as it was drawn."""

    token_ids: list[int]
    # Under the distribution that was sampled from: 0 if greedy or forced, NaN if the sampler gave none.
    log_probs: list[float]
    policy_version: int | None  # How many updates the weights had had. None outside training.
    token_masks: list[bytes] = field(default_factory=list)  # As in `Reply`.
    meets_constraint: bool = False  # There was a constraint, and the reply was not cut off.
    problem: str | None = None  # Why the constraint could not be enforced. The reply is then of no use.

    def append(self, token: int, log_prob: float, mask: bytes | None) -> None:
        self.token_ids.append(token)
        self.log_probs.append(log_prob)
        if mask is not None:
            self.token_masks.append(mask)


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
        if not logits.amax(-1).isfinite().all():
            raise RollboardError(
                "The model's output is infinite or not a number: it overflowed, or training has diverged. "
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


class Draft:
    """A reply that is being sampled. Forced tokens are appended as soon as they are known."""

    def __init__(self, prompt: Prompt, policy_version: int | None) -> None:
        self.prompt, self.sample = prompt, Sample([], [], policy_version)
        self.mask: bytes | None = None  # For the next token.
        self.is_finished = False
        if prompt.guide is not None:
            self._follow(prompt.guide, None)

    @property
    def ids(self) -> list[int]:
        return self.prompt.ids + self.sample.token_ids

    @property
    def room(self) -> int:
        return self.prompt.max_tokens - len(self.sample.token_ids)

    def append(self, token: int, log_prob: float) -> list[int]:
        """Take a draw. Returns the tokens that the model must read before the next one, if there is one."""
        length = len(self.sample.token_ids)
        self.sample.append(token, log_prob, self.mask)
        if self.prompt.guide is None:
            self.is_finished = self.prompt.is_finished(self.sample.token_ids)
        else:
            self._follow(self.prompt.guide, token)
        if self.prompt.on_draw is not None:
            self.prompt.on_draw(self.sample.token_ids)
        return [] if self.is_finished else self.sample.token_ids[length:]

    def _follow(self, guide: Guide, token: int | None) -> None:
        """Go on to the next token that the model must choose, or to the end."""
        try:
            step = next(guide) if token is None else guide.send(token)
            while len(self.sample.token_ids) < self.prompt.max_tokens:
                if isinstance(step, int):
                    self.sample.append(step, 0.0, FORCED)
                elif (given := self._next_given()) is not None and allows(step, given):
                    self.sample.append(given, math.nan, step)
                else:
                    self.mask = step
                    return
                step = guide.send(self.sample.token_ids[-1])
        except StopIteration:
            self.sample.meets_constraint = True
        except UnenforceableSchema as error:
            self.sample.problem = str(error)
        self.is_finished = True

    def _next_given(self) -> int | None:
        given, taken = self.prompt.given, self.sample.token_ids
        return given[len(taken)] if len(given) > len(taken) and list(given[: len(taken)]) == taken else None


@dataclass(frozen=True)
class LocalSampler:
    """Samples in this process, from torch's global generator.

    Replies grow on a prefix tree where the model allows it, and otherwise in a padded batch. The cache
    holds what the model has read, so that a later turn reads only what is new.
    """

    model: LoadedModel
    decoding: Decoding
    cache: PrefixCache
    policy_version: int | None = None

    def sample(self, prompts: Sequence[Prompt], on_sample: OnSample) -> None:
        sequences = [Draft(prompt, self.policy_version) for prompt in prompts]
        waiting = dict(enumerate(sequences))
        decode = self._decode_on_tree if self.model.shares_prefixes else self._decode_plainly

        def finish() -> None:
            # Where only one reply is legal, the model is not asked.
            for index in [index for index, each in waiting.items() if each.is_finished]:
                on_sample(index, waiting.pop(index).sample)
            if pending := list(waiting):
                with self.model.eval_mode():
                    for place in decode([waiting[index] for index in pending]):
                        on_sample(pending[place], waiting.pop(pending[place]).sample)

        # A reply keeps the tokens that it has drawn, so a retry leaves the distribution as it is.
        retry_in_smaller_passes(self.model, finish, self.cache.clear)

    def _decode_on_tree(self, sequences: list[Draft]) -> Iterator[int]:
        """Yield each sequence's index as it finishes.

        Replies grow as branches of the prompts' tree, so equal replies share their work too. A run of forced
        tokens is read in one pass, with the token before it.
        """
        head, cache = self.model.output_layer, self.cache
        for indices in cache.add_in_chunks([each.ids for each in sequences], self._room(sequences)):
            # The node at which each unfinished reply ends.
            tips = {index: cache.tree.add(sequences[index].ids)[-1] for index in indices}
            while tips:
                # Equal prompts may still have different legal replies.
                keys = [(tip, sequences[index].mask) for index, tip in tips.items()]
                rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
                hidden, masks = cache.hidden_states([tip for tip, _ in rows]), [mask for _, mask in rows]
                draws = _pick(head, hidden, masks, [rows[key] for key in keys], self.decoding)
                for index, draw in zip(list(tips), draws, strict=True):
                    if unread := sequences[index].append(*draw):
                        tips[index] = reduce(cache.tree.child, unread, tips[index])
                    else:
                        del tips[index]
                        yield index

    def _decode_plainly(self, sequences: list[Draft]) -> Iterator[int]:
        """Yield the sequences' indices, a batch at a time."""
        order = sorted(range(len(sequences)), key=lambda index: sequences[index].ids)
        rows, room = [sequences[index].ids for index in order], max(each.room for each in sequences)
        for part in split_by_tokens(rows, KEY_VALUE_CAPACITY * self.model.batch_tokens, False, room):
            _generate(self.model, [sequences[index] for index in order[part]], self.decoding)
            yield from order[part]

    def _room(self, sequences: list[Draft]) -> int:
        """Return how many tokens to set aside for each reply. A CPU has memory to spare."""
        return max(each.room for each in sequences) if self.model.device == "cuda" else 0


def _pick(
    head: Callable[[torch.Tensor], torch.Tensor],
    hidden: torch.Tensor,
    masks: list[bytes | None],
    rows: list[int],
    decoding: Decoding,
) -> list[Draw]:
    draws: dict[int, Draw] = {}
    height = PROJECTION_ROWS[hidden.device.type]
    for start in range(0, len(hidden), height):
        inside = {place: row - start for place, row in enumerate(rows) if 0 <= row - start < height}
        logits = apply_masks(head(hidden[start : start + height]), masks[start : start + height])
        draws.update(zip(inside, decoding.pick(logits, list(inside.values())), strict=True))
    return [draws[place] for place in range(len(rows))]


def _generate(model: LoadedModel, sequences: list[Draft], decoding: Decoding) -> None:
    """Finish the sequences. The model runs by its own forward pass, but tokens are picked as on the tree."""

    def choose(logits: torch.Tensor, rows: list[int]) -> list[list[int]]:
        chosen = [sequences[row] for row in rows]
        masked = apply_masks(logits[rows], [each.mask for each in chosen])
        draws = decoding.pick(masked, list(range(len(rows))))
        return [
            [] if each.is_finished else each.append(*draw) for each, draw in zip(chosen, draws, strict=True)
        ]

    limit = max(each.prompt.max_tokens for each in sequences)
    PlainBatch(model, [each.ids for each in sequences], limit, choose).decode()
