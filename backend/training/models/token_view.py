"""What a model makes of a stored reply: each token's probability, and each legal reply's."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import FORCED, Message, Reply
from rollboard.backend.schemas.tokens import Alternative, Token
from rollboard.backend.training.models.chat_template import fit_reply, open_reasoning, prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.token_masks import Guides, UnenforceableSchema, allows, apply_masks

ALTERNATIVES = 5
_ROWS_AT_ONCE = 128


class _Written(NamedTuple):
    """A prompt and a reply as tokens. Each of the reply's has the mask that it was chosen under, if any."""

    prompt: list[int]
    ids: list[int]
    masks: list[bytes | None]


class TokenReader:
    """Scores replies by one model, at a temperature of 1. Prompts that begin alike share their work."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self._cache, self._guides = model, PrefixCache(model), Guides(model)

    def read(self, messages: list[Message], reply: Reply, constraint: Constraint | None) -> list[Token]:
        written = self._tokenize(messages, reply, constraint)
        tokens = []
        for number, mask, text, logits in zip(
            written.ids, written.masks, self._texts(written.ids), self._logits(written), strict=True
        ):
            free = logits.log_softmax(-1)
            held = apply_masks(logits[None], [mask])[0].log_softmax(-1) if mask else free
            likeliest = held.exp().topk(ALTERNATIVES)
            alternatives = [
                Alternative(text=self._model.tokenizer.decode([other]), probability=probability)
                for probability, other in zip(
                    likeliest.values.tolist(), likeliest.indices.tolist(), strict=True
                )
                if probability > 0
            ]
            is_forced = mask == FORCED
            tokens.append(
                Token(
                    id=number,
                    text=text,
                    forced=is_forced,
                    log_probability=0.0 if is_forced else float(held[number]),
                    unconstrained_log_probability=float(free[number]),
                    entropy=0.0 if is_forced else max(0.0, float(-(held.exp() * held).sum())),
                    alternatives=[] if is_forced else alternatives,
                )
            )
        return tokens

    def probability(self, messages: list[Message], reply: str, constraint: Constraint | None) -> float:
        """Return the chance that the model writes this reply, or without a constraint that it begins so."""
        tokens = self.read(messages, Reply(text=reply), constraint)
        return math.exp(sum(each.log_probability for each in tokens))

    def _tokenize(self, messages: list[Message], reply: Reply, constraint: Constraint | None) -> _Written:
        """Tokens are not stored, so the text is split again, as the policy and the constraint would."""
        model = self._model
        prompt = prompt_ids(model.tokenizer, messages)
        closing, text = fit_reply(opening := open_reasoning(model.tokenizer, prompt), reply.text)
        if opening and reply.text.startswith(opening):
            text = reply.text.removeprefix(opening)
        prompt += model.encode(closing)
        if problem := model.context_problem(len(prompt), len(model.encode(text))):
            raise ValueError(problem)
        if constraint is not None and (held := self._follow(prompt, text, constraint)):
            return held
        ids = model.encode(text) + [model.end_of_turn_id] * (reply.finish_reason == "end_token")
        return _Written(prompt, ids, [None] * len(ids))

    def _follow(self, prompt: list[int], text: str, constraint: Constraint) -> _Written | None:
        """Walk the constraint along the text. Returns None if it does not allow that text."""
        model, written = self._model, _Written(prompt, [], [])
        guide, waiting = self._guides.start(constraint, prompt), model.encode(text)
        try:
            step = next(guide)
            while waiting or (isinstance(step, bytes) and allows(step, model.end_of_turn_id)):
                usual = waiting[0] if waiting else model.end_of_turn_id
                if (token := step if isinstance(step, int) else self._allowed_start(usual, step)) is None:
                    return None
                written.ids.append(token)
                written.masks.append(FORCED if isinstance(step, int) else step)
                if token == usual:
                    waiting = waiting[1:]
                elif text.startswith(done := model.decode(written.ids)):
                    waiting = model.encode(text[len(done) :])
                else:
                    return None
                step = guide.send(token)
        except StopIteration:
            return None if waiting else written
        except UnenforceableSchema:
            return None
        return written  # It was cut off.

    def _allowed_start(self, token: int, mask: bytes) -> int | None:
        """Return the token, or else the longest start of it that the mask allows."""
        text = self._model.decode([token])
        shorter = (self._model.encode(text[:length])[0] for length in range(len(text) - 1, 0, -1))
        return next((each for each in (token, *shorter) if allows(mask, each)), None)

    def _texts(self, ids: Sequence[int]) -> Iterator[str]:
        """Yield what each token adds to the text. A character that spans tokens goes to the last of them."""
        decode, start, shown = self._model.tokenizer.decode, 0, 0
        for end in range(1, len(ids) + 1):
            # With a token before it, since some tokenizers drop a text's leading space.
            before, text = decode(ids[start:shown]), decode(ids[start:end])
            if text.endswith("\N{REPLACEMENT CHARACTER}") and end - shown < 4 and end < len(ids):
                yield ""
            else:
                yield text[len(before) :]
                start, shown = shown, end

    def _logits(self, written: _Written) -> Iterator[torch.Tensor]:
        """Yield the logits from which each token of the reply was chosen."""
        model, sequence, first = self._model, written.prompt + written.ids[:-1], len(written.prompt) - 1
        if not written.ids:
            return
        with model.eval_mode():
            if not model.shares_prefixes:
                logits = model.network(torch.tensor([sequence], device=model.device)).logits[0, first:]
                yield from logits.float()
                return
            next(self._cache.add_in_chunks([sequence]))
            hidden = self._cache.hidden_states(self._cache.tree.add(sequence)[first:])
            for rows in hidden.split(_ROWS_AT_ONCE):
                yield from model.output_layer(rows).float()
