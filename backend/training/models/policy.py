"""A language model as a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jinja2 import TemplateError

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import FinishReason, Reply
from rollboard.backend.core.policy import Deliver, OutOfTokens, PolicyFailure, Request
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.loading import LoadedModel
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, Prompt, sample

# Work on a turn's replies that needs no reward, done while the environments answer them.
ReadAhead = Callable[[Sequence[Reply]], None]


@dataclass(frozen=True)
class _Plan:
    ids: list[int]
    room: int
    stop: Sequence[str]


@dataclass(frozen=True)
class ModelPolicy:
    """It remembers what it has read, so it stands for one set of weights: make another when they change."""

    model: LoadedModel
    settings: SamplingSettings
    is_complete: Callable[[str], bool]
    greedy: bool = False
    read_ahead: ReadAhead = lambda _: None
    cache: PrefixCache | None = None  # For a trainer that goes on with what was read.
    gains_from_batches = True

    @cached_property
    def _cache(self) -> PrefixCache:
        return self.cache or PrefixCache(self.model)

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        replies: dict[int, Reply | PolicyFailure] = {}
        self.stream(requests, replies.__setitem__)
        return [replies[place] for place in range(len(requests))]

    def stream(self, requests: Sequence[Request], deliver: Deliver) -> None:
        fitting: list[tuple[int, _Plan]] = []
        for place, plan in enumerate(map(self._plan, requests, self._tokenized(requests))):
            if isinstance(plan, _Plan):
                fitting.append((place, plan))
            else:
                deliver(place, plan)
        replies: list[Reply] = []

        def on_reply(index: int, ids: list[int]) -> None:
            place, plan = fitting[index]
            replies.append(self._reply(plan, ids))
            deliver(place, replies[-1])

        prompts = [Prompt(plan.ids, plan.room, partial(self._is_finished, plan)) for _, plan in fitting]
        sample(self.model, prompts, Decoding(self.settings, self.greedy), self._cache, on_reply)
        self.read_ahead(replies)

    def _tokenized(self, requests: Sequence[Request]) -> list[list[int] | PolicyFailure]:
        """Once for each distinct prompt."""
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
        """A prompt is never cut."""
        if isinstance(ids, PolicyFailure):
            return ids
        room = min(self.settings.max_reply_tokens, request.max_tokens or self.settings.max_reply_tokens)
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
        return _Plan(ids, room, request.stop)

    def _reply(self, plan: _Plan, ids: list[int]) -> Reply:
        reason = self._finish_reason(plan, ids) or "length"
        return Reply(text=self.model.decode(ids), finish_reason=reason, prompt_ids=plan.ids, token_ids=ids)

    def _is_finished(self, plan: _Plan, token_ids: list[int]) -> bool:
        return self._finish_reason(plan, token_ids) is not None

    def _finish_reason(self, plan: _Plan, token_ids: list[int]) -> FinishReason | None:
        if token_ids[-1] in self.model.end_token_ids:
            return "end_token"
        text = self.model.decode(token_ids)
        if self.is_complete(text) or any(stop in text for stop in plan.stop):
            return "complete_action"
        return "length" if len(token_ids) >= plan.room else None
