"""One episode's calls, on their way between the server's threads and the thread that runs the policy."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from rollboard.backend.core.episodes import Episode, Reply, StopReason, Turn
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.rollouts.agents.chat_request import ChatError, ChatRequest
from rollboard.backend.rollouts.runner import tokens_left

NO_EPISODE = "No episode is running at this address."
MAX_WAITING_CALLS = 256
MAX_UNREAD_REPLIES = 256  # In a row. Without it, a client that always gives up could call for ever.
GAVE_UP = "The agent stopped waiting for the policy's reply. Give its client a longer time-out, or none."

_REFUSALS: dict[StopReason, tuple[str, int]] = {
    "token_limit": ("context_length_exceeded", 400),
    "turn_limit": ("turn_limit_exceeded", 400),
    "agent_error": ("invalid_request", 400),
    "policy_error": ("policy_error", 502),
}


@dataclass(frozen=True)
class Halt:
    """Why an episode gets no more replies."""

    reason: StopReason
    cause: str


@dataclass
class _Call:
    chat: ChatRequest
    key: str
    arrived_at: float = field(default_factory=time.monotonic)
    answered_at: float = 0.0
    reply: Future[Reply] = field(default_factory=Future)


class Conversation:
    """The queue of one episode's calls, and the turns that they become.

    A server thread calls `ask`, then `confirm_delivery`. The policy's thread calls `next_request`, then
    `answer`. Calls are served one at a time, so each one's token budget is exact even if they came in
    parallel.

    `ask` and `confirm_delivery` take the lock of `changed`; the caller of any other method must hold it.
    """

    def __init__(
        self, episode: Episode, repeat: int, max_turns: int, max_tokens: int, changed: threading.Condition
    ) -> None:
        self.episode, self._repeat, self._changed = episode, repeat, changed
        self._max_turns, self._max_tokens = max_turns, max_tokens
        self._waiting: list[_Call] = []
        self._serving: _Call | None = None  # From the policy's start on it until the client's receipt.
        self._unread: _Call | None = None  # Kept for the client's retry.
        self._unread_count = 0
        self._last_asked_at = self._last_received_at = 0.0
        self.idle_since = time.monotonic()
        self.is_open = True
        self.halt: Halt | None = None
        self.last_refusal: str | None = None
        self.was_last_call_refused = False  # As malformed, and not for passing a limit.

    @property
    def is_ready(self) -> bool:
        """Whether a call waits and none is being served."""
        return bool(self._waiting) and self._serving is None

    @property
    def is_serving(self) -> bool:
        return self._serving is not None

    @property
    def is_idle(self) -> bool:
        return not self._waiting and self._serving is None

    @property
    def is_owed_a_reply(self) -> bool:
        """Whether the agent has called since the last reply that it received."""
        return self._last_asked_at > self._last_received_at

    def ask(self, chat: ChatRequest) -> tuple[Reply, int]:
        """Wait for the policy's reply, and return it with its turn's number.

        `confirm_delivery` must follow, unless this raises `ChatError`.
        """
        call = _Call(chat, chat.key)
        with self._changed:
            if not self.is_open or self.halt is not None:
                raise self._refusal()
            if len(self._waiting) >= MAX_WAITING_CALLS:
                raise ChatError(f"At most {MAX_WAITING_CALLS} calls may wait at once.", "too_many_calls", 429)
            self._waiting.append(call)
            self._last_asked_at = max(self._last_asked_at, call.arrived_at)
            self._changed.notify()
        return call.reply.result(), len(self.episode.turns)

    def confirm_delivery(self, was_received: bool) -> None:
        """Record the reply as a turn if the agent read it, and otherwise keep it for the agent's retry."""
        with self._changed:
            call, self._serving = self._serving, None
            assert call is not None
            if was_received:
                reply, seconds = call.reply.result(), call.answered_at - call.arrived_at
                turn = Turn(prompt=call.chat.messages, reply=reply, observation={}, latency_seconds=seconds)
                self.episode.turns.append(turn)
                self._unread, self._unread_count, self._last_received_at = None, 0, call.answered_at
            else:
                self._unread, self._unread_count = call, self._unread_count + 1
            self.idle_since = time.monotonic()
            self._changed.notify()

    def answer_without_policy(self) -> None:
        """Refuse a call that is past a limit, or answer a retry whose reply is already there."""
        if not self.is_ready:
            return
        if len(self.episode.turns) >= self._max_turns:
            self._stop(Halt("turn_limit", f"An episode may make at most {self._max_turns} calls."))
        elif self._unread_count >= MAX_UNREAD_REPLIES:
            self._stop(Halt("agent_error", GAVE_UP))
        elif (unread := self._unread) and (retries := [c for c in self._waiting if c.key == unread.key]):
            self._take(retries[0])
            self.answer(unread.reply.result())

    def next_request(self) -> Request:
        """Take a waiting call, and return it as a request to the policy."""
        # By content, since the order in which parallel calls arrive is chance.
        chat = self._take(min(self._waiting, key=lambda each: each.key))
        scenario, turn = self.episode.scenario, len(self.episode.turns)
        return Request(
            chat.messages,
            scenario.reset_arguments,
            derive_seed(self._repeat, scenario.key, turn),
            turn,
            max_tokens=chat.max_tokens,
            token_budget=tokens_left(self.episode, self._max_tokens),
            stop=chat.stop,
        )

    def answer(self, reply: Reply | PolicyFailure) -> None:
        """Answer the call that `next_request` took. A failure halts the episode."""
        if (call := self._serving) is None:  # The agent has returned meanwhile.
            return
        if isinstance(reply, PolicyFailure):
            self._stop(Halt("token_limit" if isinstance(reply, OutOfTokens) else "policy_error", reply.cause))
            return
        call.answered_at = time.monotonic()
        # A lone surrogate could not be stored.
        call.reply.set_result(reply.model_copy(update={"text": valid_utf8(reply.text)}))

    def close(self) -> None:
        """Refuse every call that still waits, and all later ones."""
        self.is_open = False
        self._fail_pending_calls()

    def _take(self, call: _Call) -> ChatRequest:
        self._waiting.remove(call)
        self._serving = call
        return call.chat

    def _stop(self, halt: Halt) -> None:
        """Halt the episode. Refusals do not restart the clock, so an agent that keeps trying times out."""
        self.halt, self.idle_since = halt, time.monotonic()
        self._fail_pending_calls()

    def _fail_pending_calls(self) -> None:
        if self._serving is not None and not self._serving.reply.done():
            self._waiting.append(self._serving)
            self._serving = None
        while self._waiting:
            self._waiting.pop().reply.set_exception(self._refusal())

    def _refusal(self) -> ChatError:
        if self.halt is None:
            return ChatError(NO_EPISODE, "not_found", 404)
        return ChatError(self.halt.cause, *_REFUSALS[self.halt.reason])
