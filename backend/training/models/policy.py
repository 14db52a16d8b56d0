"""A language model as a policy: messages in, text out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jinja2 import TemplateError

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import FinishReason, Reply
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, ReplyCallback, Request, find_overflow
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.training.models.chat_template import fit_reply, open_reasoning, prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.reply_end import ReplyEnd
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Prompt, Sample, Sampler
from rollboard.backend.training.models.token_masks import REASONING_TAG_TOKENS, Guides

# Work on a turn's replies that needs no reward, done while the environments answer them.
ReadAhead = Callable[[Sequence[Reply]], None]


@dataclass(frozen=True)
class _Plan:
    """A request that fits the limits, tokenized."""

    ids: list[int]
    max_tokens: int
    opening: str  # The `<think>` tag that the prompt ends in, if any. The reply's text begins with it.
    end: ReplyEnd
    constraint: Constraint | None
    given: str | None


@dataclass(frozen=True)
class ModelPolicy:
    """Applies the chat template, the token limits and any constraint, and has a `Sampler` draw the replies.

    It stands for one version of the weights, since its sampler caches what the model has read. Make another
    when they change.
    """

    model: LoadedModel
    settings: SamplingSettings
    is_complete: Callable[[str], bool]
    greedy: bool = False
    read_ahead: ReadAhead = lambda _: None
    sampler: Sampler | None = None  # By default the model itself, decoding as `settings` and `greedy` say.
    explore: Callable[[Request], str | None] = lambda _: None  # A reply to give in place of the model's own.
    # Is given a request's index and its reply so far, which only ever grows. If it raises, sampling ends.
    on_text: Callable[[int, str], None] | None = None
    gains_from_batches = True

    @cached_property
    def _sampler(self) -> Sampler:
        decoding = Decoding(self.settings, self.greedy)
        return self.sampler or LocalSampler(self.model, decoding, PrefixCache(self.model))

    @cached_property
    def _guides(self) -> Guides:
        return Guides(self.model)

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        replies: dict[int, Reply | PolicyFailure] = {}
        self.stream(requests, replies.__setitem__)
        return [replies[place] for place in range(len(requests))]

    def stream(self, requests: Sequence[Request], deliver: ReplyCallback) -> None:
        """Deliver each reply as soon as it is finished."""
        fitting: list[tuple[int, _Plan]] = []
        for place, plan in enumerate(map(self._plan, requests, self._tokenize(requests))):
            if not isinstance(plan, _Plan):
                deliver(place, plan)
            elif plan.given and plan.constraint is None:  # Under a constraint, the sampler finds its masks.
                deliver(place, self._given_reply(plan))
            else:
                fitting.append((place, plan))
        replies: list[Reply] = []

        def on_sample(index: int, sample: Sample) -> None:
            place, plan = fitting[index]
            if sample.problem is not None:
                deliver(place, PolicyFailure(f"The action's schema cannot be enforced: {sample.problem}"))
                return
            replies.append(self._sampled_reply(plan, sample))
            deliver(place, replies[-1])

        self._sampler.sample([self._prompt(*each) for each in fitting], on_sample)
        self.read_ahead(replies)

    def _tokenize(self, requests: Sequence[Request]) -> list[list[int] | PolicyFailure]:
        """Apply the chat template, once for each distinct prompt."""
        keys = [repr(request.messages) for request in requests]
        distinct = dict(zip(keys, requests, strict=True))
        ids = {key: self._prompt_ids(each) for key, each in distinct.items()}
        return [ids[key] for key in keys]

    def _prompt_ids(self, request: Request) -> list[int] | PolicyFailure:
        try:
            return prompt_ids(self.model.tokenizer, request.messages)
        except TemplateError as error:
            return PolicyFailure(f"The model's chat template refuses the prompt: {error}")

    def _plan(self, request: Request, ids: list[int] | PolicyFailure) -> _Plan | PolicyFailure:
        """Work out how long the reply may be. A prompt that is too long is refused, never truncated."""
        if isinstance(ids, PolicyFailure):
            return ids
        constraint, given = request.constraint, self.explore(request)
        opening = open_reasoning(self.model.tokenizer, ids)
        if given or (constraint is not None and not constraint.reasoning_tokens):
            # The model gets no chance to close the reasoning that its template opens, so the prompt does.
            closing, given = fit_reply(opening, given or "")
            ids, opening = (ids + self.model.encode(closing), "") if closing else (ids, opening)
        room = min(self.settings.max_reply_tokens, request.max_tokens or self.settings.max_reply_tokens)
        if constraint is not None and constraint.reasoning_tokens:
            room += constraint.reasoning_tokens + REASONING_TAG_TOKENS
        if overflow := find_overflow(len(ids), self.settings.max_prompt_tokens, request.token_budget):
            return overflow
        if request.token_budget is not None:
            room = min(room, request.token_budget - len(ids))
        if problem := self.model.context_problem(len(ids), room):
            return OutOfTokens(problem)
        end = ReplyEnd(self.model, partial(self._may_stop, opening, request.stop), room)
        return _Plan(ids, room, opening, end, constraint, given or None)

    def _may_stop(self, opening: str, stops: Sequence[str], text: str) -> bool:
        return self.is_complete(strip_thinking(opening + text)) or any(stop in text for stop in stops)

    def _prompt(self, place: int, plan: _Plan) -> Prompt:
        guide = None if plan.constraint is None else self._guides.start(plan.constraint, plan.ids)
        given = self.model.encode(plan.given) if plan.given else []
        on_draw = None if self.on_text is None else partial(self._report_text, self.on_text, place, plan)
        return Prompt(plan.ids, plan.max_tokens, plan.end.is_reached, guide, given, on_draw)

    def _report_text(
        self, on_text: Callable[[int, str], None], place: int, plan: _Plan, ids: list[int]
    ) -> None:
        sure = ids if plan.constraint else ids[: plan.end.sure_length(ids)]
        # The last tokens may be only the first bytes of a character.
        on_text(place, plan.opening + self.model.decode(sure).rstrip("\N{REPLACEMENT CHARACTER}"))

    def _given_reply(self, plan: _Plan) -> Reply:
        """End it as a sampled reply would end: at its complete action, or else with the end token."""
        ids = self.model.encode(text := plan.given or "")
        is_complete = self._may_stop(plan.opening, (), text)
        ids += [] if is_complete else [self.model.end_of_turn_id]
        reason: FinishReason = "complete_action" if is_complete else "end_token"
        if len(ids) > plan.max_tokens:
            ids, reason = ids[: plan.max_tokens], "length"
        return self._reply(plan, Sample(ids, [math.nan] * len(ids), None), len(ids), reason)

    def _sampled_reply(self, plan: _Plan, sample: Sample) -> Reply:
        if plan.constraint is None:
            return self._reply(plan, sample, *plan.end.find(sample.token_ids))
        reason: FinishReason = "complete_action" if sample.meets_constraint else "length"
        return self._reply(plan, sample, len(sample.token_ids), reason)

    def _reply(self, plan: _Plan, sample: Sample, length: int, reason: FinishReason) -> Reply:
        text = self.model.decode(sample.token_ids[:length])
        return Reply(
            text=plan.opening + text,
            finish_reason=reason,
            prompt_ids=plan.ids,
            token_ids=sample.token_ids[:length],
            log_probs=sample.log_probs[:length],
            policy_version=sample.policy_version,
            token_masks=sample.token_masks,
            is_exploration=text == plan.given,
        )
