"""The interface of an environment, and the exceptions that a reset or a step can raise.

The exception decides the episode's outcome. `InvalidAction` is the policy's fault: the episode is invalid,
and is still graded. `EnvironmentFailure` and its subclasses are not: the episode is unscored, and training
leaves it out.
"""

from dataclasses import dataclass, field
from typing import Protocol

from rollboard.backend.core.episodes import JsonObject, Scenario


class InvalidAction(Exception):
    """The reply holds no action, or the environment rejects it.

    This is the policy's fault, so the episode is invalid. The message is recorded as the reason.
    """


class EnvironmentFailure(Exception):
    """The network or the server failed.

    The episode is unscored: a failure never becomes a reward.
    """


class Refusal(EnvironmentFailure):
    """The server answered with an error frame.

    A server reports a bad action and its own bad observation with the same `code`, so a refusal becomes an
    `InvalidAction` only once it has been classified (see `Task.suspicion`). `names_action` means that the
    error points at the action. `cites_schema` means that it complains only of what a JSON Schema would have
    caught too.
    """

    def __init__(
        self, message: str, code: str, names_action: bool = False, cites_schema: bool = False
    ) -> None:
        super().__init__(message)
        self.code, self.names_action = code, names_action
        self.cites_schema = cites_schema


class NotOpenEnv(EnvironmentFailure):
    """Something answered at the address, but not in the OpenEnv protocol."""


class OutOfTime(EnvironmentFailure):
    """The caller's deadline has passed, so nothing is retried."""


class ConnectionTrouble(EnvironmentFailure):
    """The connection dropped, timed out or was refused.

    These are the transient failures that an outage is made of.
    """


class TimedOut(ConnectionTrouble):
    """The server did not answer within the timeout."""


class HungUp(ConnectionTrouble):
    """The server closed the session on purpose.

    Some servers reject an action this way. `names_action` means that the close code objects to what was sent.
    """

    def __init__(self, message: str, names_action: bool) -> None:
        super().__init__(message)
        self.names_action = names_action


class HandshakeRefused(ConnectionTrouble):
    """The server answered the websocket handshake with an HTTP error `status`."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ServerFull(ConnectionTrouble):
    """The server has no free session. `max_sessions` is its limit, if it gave one."""

    def __init__(self, message: str, max_sessions: int | None) -> None:
        super().__init__(message)
        self.max_sessions = max_sessions


@dataclass(frozen=True)
class StepResult:
    """What a reset or a step returns.

    A `reward` of None means that none was sent, which is not 0. `done` ends the episode and says nothing
    about success. `seconds` is the request's latency, if it was measured.
    """

    observation: JsonObject
    reward: float | None = None
    done: bool = False
    seconds: float | None = field(default=None, compare=False)


class Environment(Protocol):
    """The client's view of an environment. One instance plays one episode.

    The rollout runner calls `reset` once, `step` for each turn, then `close`. Both `reset` and `step` may
    raise `EnvironmentFailure`, and `step` raises `InvalidAction` for a rejected action. To write an
    environment, implement the server's side instead: `openenv.server.Simulator`.
    """

    def reset(self, scenario: Scenario) -> StepResult: ...

    def step(self, action: JsonObject) -> StepResult: ...

    def close(self) -> None: ...
