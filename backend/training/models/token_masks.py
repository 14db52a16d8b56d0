"""Holding a model to a `Constraint`, token by token.

A listed reply is followed through a trie of its usual tokenisation, so each has exactly one path. A schema is
followed by llguidance. Where only one token can come next it is *forced*: it is never sampled or scored.
"""

from collections.abc import Generator, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.reasoning import THINK_END, THINK_START
from rollboard.backend.training.models.chat_template import open_reasoning
from rollboard.backend.training.models.loading import LoadedModel

# It yields a forced token, or the mask to sample the next one under, and is sent the token that was taken.
# It returns when the reply is complete. A mask has a bit for each token of the vocabulary, lowest first.
Guide = Generator[int | bytes, int, None]
_Trie = dict[int, "_Trie"]

# Far below any logit, but finite: with -inf, a masked token's term in the entropy would be NaN.
_MASKED_LOGIT = -1e30
REASONING_TAG_TOKENS = 24  # Room for both tags and the blank line after them, in any tokenizer.


class UnenforceableSchema(Exception):
    """Raised by a `Guide`. It fails that one reply, since a server may send another schema with each turn."""


def allows(mask: bytes, token: int) -> bool:
    return bool(mask[token // 8] >> token % 8 & 1)


def allowed_tokens(mask: bytes, width: int) -> np.ndarray:
    """Return, for each token of a vocabulary this wide, whether the mask allows it."""
    return np.unpackbits(np.frombuffer(mask, np.uint8), count=width, bitorder="little").astype(bool)


def apply_masks(logits: torch.Tensor, masks: Sequence[bytes | None]) -> torch.Tensor:
    """Rule out the tokens that each row's mask does not allow. A row whose mask is None stays as it is."""
    if not any(masks):
        return logits
    width = logits.shape[-1]
    banned = torch.stack([_banned_tokens(mask, width) for mask in masks]).to(logits.device)
    return logits.float().masked_fill(banned, _MASKED_LOGIT)


@lru_cache(maxsize=256)
def _banned_tokens(mask: bytes | None, width: int) -> torch.Tensor:
    if mask is None:
        return torch.zeros(width, dtype=torch.bool)
    return torch.from_numpy(~allowed_tokens(mask, width))


@lru_cache(maxsize=2)
def _llguidance_tokenizer(tokenizer: Any, width: int, end_token: int) -> Any:
    from llguidance.hf import from_tokenizer  # Building it takes a second.

    return from_tokenizer(tokenizer, n_vocab=max(width, len(tokenizer)), eos_token=end_token)


class Guides:
    """Makes a `Guide` for each reply of one model. Equal constraints share their work and their masks."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._width: int = model.network.get_output_embeddings().weight.shape[0]
        self._tries: dict[tuple[str, ...], _Trie] = {}
        self._matchers: dict[Constraint, Any] = {}
        self._masks: dict[bytes, bytes] = {}

    def start(self, constraint: Constraint, prompt_ids: list[int]) -> Guide:
        if constraint.reasoning_tokens:
            yield from self._reason(constraint.reasoning_tokens, prompt_ids)
        yield from self._choose(constraint.choices) if constraint.choices else self._fit_schema(constraint)

    def _choose(self, choices: tuple[str, ...]) -> Guide:
        if choices not in self._tries:
            self._tries[choices] = self._build_trie(choices)
        node = self._tries[choices]
        while node and node.keys() != {self._model.end_of_turn_id}:
            node = node[(yield next(iter(node)) if len(node) == 1 else self._mask(node))]

    def _build_trie(self, choices: tuple[str, ...]) -> _Trie:
        root: _Trie = {}
        # An environment's text must not turn into special tokens.
        encoded = self._model.tokenizer(list(choices), add_special_tokens=False, split_special_tokens=True)
        for ids in encoded["input_ids"]:
            node = root
            for token in [*ids, self._model.end_of_turn_id]:  # The end tells "1" from the start of "12".
                node = node.setdefault(token, {})
        return root

    def _fit_schema(self, constraint: Constraint) -> Guide:
        if constraint not in self._matchers:
            from llguidance import LLMatcher

            if problem := constraint.find_problem():
                raise UnenforceableSchema(problem)
            tokenizer = _llguidance_tokenizer(self._model.tokenizer, self._width, self._model.end_of_turn_id)
            self._matchers[constraint] = LLMatcher(tokenizer, constraint.grammar(), log_level=0)
        matcher = self._matchers[constraint].deep_copy()
        while not matcher.is_stopped():
            if forced := matcher.compute_ff_tokens():
                yield from _force(forced)
                matcher.consume_tokens(forced)
                continue
            mask = matcher.compute_bitmask()
            if not matcher.is_stopped():
                matcher.consume_token((yield self._masks.setdefault(mask, mask)))
        if matcher.is_error():
            raise UnenforceableSchema(matcher.get_error().partition("\n")[0][:300])

    def _reason(self, budget: int, prompt_ids: list[int]) -> Guide:
        """Let the model write freely until it closes its reasoning, or close it when the budget is spent."""
        tokenizer, ids = self._model.tokenizer, list[int]()
        if not open_reasoning(tokenizer, prompt_ids):
            yield from _force(tokenizer.encode(THINK_START, add_special_tokens=False))
        # The tag's last character is forced, since a token such as ">." would spill into the action.
        almost, text = THINK_END[:-1], ""
        while len(ids) < budget and not text.endswith((almost, THINK_END)):
            ids.append((yield self._no_end_mask))
            text = tokenizer.decode(ids[-len(THINK_END) :])
        rest = "" if text.endswith(THINK_END) else ">" if text.endswith(almost) else THINK_END
        # At the end of a text, a blank line may be other tokens than those that a warm start taught.
        yield from _force(tokenizer.encode(f"{rest}\n\nA", add_special_tokens=False)[:-1])

    @cached_property
    def _no_end_mask(self) -> bytes:
        return self._mask(set(range(self._width)) - self._model.end_token_ids)

    def _mask(self, tokens: Iterable[int]) -> bytes:
        allowed = np.zeros(self._width, bool)
        allowed[list(tokens)] = True
        mask = np.packbits(allowed, bitorder="little").tobytes()
        return self._masks.setdefault(mask, mask)


def _force(tokens: list[int]) -> Guide:
    for token in tokens:  # noqa: UP028 - a list cannot be sent values.
        yield token
