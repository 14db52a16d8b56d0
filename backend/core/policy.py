"""The policy interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import JsonObject, Message, Reply
from rollboard.backend.core.text import valid_utf8


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    observation: JsonObject
    seed: int = 0  # Follows from the case and the turn alone, whatever became of other episodes.
    turn: int = 0  # How many came before.
    # Limits for a model, on top of the run's own.
    max_tokens: int | None = None
    token_budget: int | None = None  # For the prompt and the reply together.
    stop: Sequence[str] = ()  # Sampling ends once the text holds one of these.


@dataclass(frozen=True)
class PolicyFailure:
    """No reply could be had, which is not the same as a bad one: the episode is left unscored."""

    cause: str


@dataclass(frozen=True)
class OutOfTokens(PolicyFailure):
    """The prompt leaves no room for a reply. An episode that has had a turn ends, and is graded as it is."""


class Policy(Protocol):
    @property
    def gains_from_batches(self) -> bool: ...

    def reply(self, requests: Sequence[Request]) -> Sequence[Reply | PolicyFailure]:
        """One reply a request, in order. Taking many at once lets a model share their work."""
        ...


Deliver = Callable[[int, Reply | PolicyFailure], None]  # With the place of its request.


@runtime_checkable
class _Streaming(Protocol):
    def stream(self, requests: Sequence[Request], deliver: Deliver) -> None: ...


def deliver_replies(policy: Policy, requests: Sequence[Request], deliver: Deliver) -> None:
    """Each as soon as the policy has it, so that its environment can work while the policy still does."""
    if isinstance(policy, _Streaming):
        policy.stream(requests, deliver)
    else:
        for place, reply in zip(range(len(requests)), policy.reply(requests), strict=True):
            deliver(place, reply)


@dataclass(frozen=True)
class FunctionPolicy:
    function: Callable[[Request], str]
    gains_from_batches = False

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self._reply_to(request) for request in requests]

    def _reply_to(self, request: Request) -> Reply | PolicyFailure:
        try:
            text = self.function(request)
        except USER_ERRORS as error:
            return PolicyFailure(crash_report("The policy", error))
        if not isinstance(text, str):
            return PolicyFailure(f"The policy returned {type(text).__name__}, and must return text.")
        return Reply(text=valid_utf8(text))
