"""The policy interface: requests in, replies out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.crashes import USER_ERRORS, crash_report
from rollboard.backend.core.episodes import JsonObject, Message, Reply
from rollboard.backend.core.text import valid_utf8


@dataclass(frozen=True)
class Request:
    """What a policy is asked in one turn of one episode.

    A model reads `messages`, the chat prompt that the task built. A scripted policy may read the raw
    `observation` instead, and should take any randomness from `seed`, so that the episode can be repeated.
    """

    messages: list[Message]
    observation: JsonObject
    seed: int = 0  # Derived from the case, its rollout's number and the turn, never from other episodes.
    turn: int = 0  # How many turns came before.
    # Limits for a model, on top of the run's own.
    max_tokens: int | None = None
    token_budget: int | None = None  # For the prompt and the reply together.
    stop: Sequence[str] = ()  # Sampling ends once the text holds one of these.
    constraint: Constraint | None = None  # The replies that a model may give.
    repeat: int = 0  # Its rollout's index in its group.


@dataclass(frozen=True)
class PolicyFailure:
    """Stands in for a reply that could not be had. Unlike a bad reply, it leaves the episode unscored."""

    cause: str


@dataclass(frozen=True)
class OutOfTokens(PolicyFailure):
    """The prompt leaves no room for a reply. An episode that has had a turn ends, and is graded as it is."""


def find_overflow(prompt_tokens: int, limit: int | None, budget: int | None) -> OutOfTokens | None:
    """Hold a prompt to `sampling.max_prompt_tokens`, and to what remains of its episode's tokens."""
    if limit is not None and prompt_tokens > limit:
        return OutOfTokens(f"A prompt of {prompt_tokens} tokens exceeds sampling.max_prompt_tokens, {limit}.")
    if budget is not None and prompt_tokens >= budget:
        return OutOfTokens(
            f"A prompt of {prompt_tokens} tokens leaves no room for a reply in the "
            f"{max(0, budget)} that remain of rollouts.max_trajectory_tokens."
        )
    return None


class Policy(Protocol):
    """Whatever chooses replies: a model, an OpenAI-compatible server, or a function such as a task's expert.

    Rollout runners call `reply` with one request for each episode that awaits a turn. A request that cannot
    be answered gets a `PolicyFailure` instead of an exception, so that the other episodes go on. A policy
    that has some replies before others may also define `stream(requests, deliver)`, which `stream_replies`
    then uses.
    """

    @property
    def gains_from_batches(self) -> bool:
        """Whether one large batch is much cheaper than several small ones, as for a local model."""
        ...

    def reply(self, requests: Sequence[Request]) -> Sequence[Reply | PolicyFailure]:
        """Return one result for each request, in order. Taking many at once lets a model batch them."""
        ...


ReplyCallback = Callable[[int, Reply | PolicyFailure], None]  # Takes the request's index and its result.


@runtime_checkable
class _StreamingPolicy(Protocol):
    def stream(self, requests: Sequence[Request], deliver: ReplyCallback) -> None: ...


def stream_replies(policy: Policy, requests: Sequence[Request], deliver: ReplyCallback) -> None:
    """Pass each reply to `deliver` as soon as the policy has it.

    One episode's environment can then step while the policy is still sampling for the others.
    """
    if isinstance(policy, _StreamingPolicy):
        policy.stream(requests, deliver)
    else:
        for index, reply in zip(range(len(requests)), policy.reply(requests), strict=True):
            deliver(index, reply)


@dataclass(frozen=True)
class FunctionPolicy:
    """A policy made from a function that returns a reply's text. If it raises, that is a `PolicyFailure`."""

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
