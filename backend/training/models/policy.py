"""A language model as a policy: messages in, text out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jinja2 import TemplateError

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import FinishReason, Reply
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, ReplyCallback, Request
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Prompt, Sample, Sampler
from rollboard.backend.training.models.token_masks import REASONING_TAG_TOKENS, Guides

# Work on a turn's replies that needs no reward, done while the environments answer them.
ReadAhead = Callable[[Sequence[Reply]], None]


@dataclass(frozen=True)
class _Plan:
    """A request that fits the limits, tokenized."""

    ids: list[int]
    max_tokens: int
    stop: Sequence[str]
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
            replies.append(self._reply(plan, sample))
            deliver(place, replies[-1])

        self._sampler.sample([self._prompt(plan) for _, plan in fitting], on_sample)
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
        room = min(self.settings.max_reply_tokens, request.max_tokens or self.settings.max_reply_tokens)
        if request.constraint is not None and request.constraint.reasoning_tokens:
            room += request.constraint.reasoning_tokens + REASONING_TAG_TOKENS
        if len(ids) > (limit := self.settings.max_prompt_tokens or len(ids)):
            return OutOfTokens(f"A prompt of {len(ids)} tokens exceeds sampling.max_prompt_tokens, {limit}.")
        if request.token_budget is not None:
            if len(ids) >= request.token_budget:
                return OutOfTokens(
                    f"A prompt of {len(ids)} tokens leaves no room for a reply in the "
                    f"{max(0, request.token_budget)} that remain of rollouts.max_trajectory_tokens."
                )
            room = min(room, request.token_budget - len(ids))
        if problem := self.model.context_problem(len(ids), room):
            return OutOfTokens(problem)
        return _Plan(ids, room, request.stop, request.constraint, self.explore(request))

    def _prompt(self, plan: _Plan) -> Prompt:
        guide = None if plan.constraint is None else self._guides.start(plan.constraint, plan.ids)
        given = self.model.tokenizer.encode(plan.given, add_special_tokens=False) if plan.given else []
        return Prompt(plan.ids, plan.max_tokens, partial(self._is_finished, plan), guide, given)

    def _given_reply(self, plan: _Plan) -> Reply:
        """End it as a sampled reply would end: at its complete action, or else with the end token."""
        ids = self.model.tokenizer.encode(plan.given, add_special_tokens=False)
        if not self.is_complete(plan.given or ""):
            ids.append(self.model.end_of_turn_id)
        ids = ids[: plan.max_tokens]
        return self._reply(plan, Sample(ids, [math.nan] * len(ids), None))

    def _reply(self, plan: _Plan, sample: Sample) -> Reply:
        reason: FinishReason | None = "complete_action" if sample.meets_constraint else None
        if plan.constraint is None:
            reason = self._finish_reason(plan, sample.token_ids)
        text = self.model.decode(sample.token_ids)
        return Reply(
            text=text,
            finish_reason=reason or "length",
            prompt_ids=plan.ids,
            token_ids=sample.token_ids,
            log_probs=sample.log_probs,
            policy_version=sample.policy_version,
            token_masks=sample.token_masks,
            is_exploration=text == plan.given,
        )

    def _is_finished(self, plan: _Plan, token_ids: list[int]) -> bool:
        return self._finish_reason(plan, token_ids) is not None

    def _finish_reason(self, plan: _Plan, token_ids: list[int]) -> FinishReason | None:
        if token_ids[-1] in self.model.end_token_ids:
            return "end_token"
        text = self.model.decode(token_ids)
        if self.is_complete(text) or any(stop in text for stop in plan.stop):
            return "complete_action"
        return "length" if len(token_ids) >= plan.max_tokens else None
