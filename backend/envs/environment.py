"""What every environment offers, and the ways in which a step can go wrong."""

from dataclasses import dataclass, field
from typing import Protocol

from rollboard.backend.core.episodes import JsonObject, Scenario


class InvalidAction(Exception):
    """The policy's fault: the reply holds no action, or the server rejects it."""


class EnvironmentFailure(Exception):
    """The network's or the server's fault. It never becomes a reward."""


class Refusal(EnvironmentFailure):
    """An error frame. A server reports a bad action and its own bad observation with the same codes."""

    def __init__(
        self, message: str, code: str, names_action: bool = False, cites_schema: bool = False
    ) -> None:
        super().__init__(message)
        self.code, self.names_action = code, names_action
        self.cites_schema = cites_schema  # It complains only of what a JSON Schema would have said too.


class NotOpenEnv(EnvironmentFailure):
    """Something answers, in another protocol."""


class OutOfTime(EnvironmentFailure):
    """The caller will wait no longer, so nothing is tried again."""


class ConnectionTrouble(EnvironmentFailure):
    """A drop, a time-out or a refused connection: the failures that an outage is made of."""


class TimedOut(ConnectionTrouble):
    pass


class HungUp(ConnectionTrouble):
    """The server closed the session on purpose."""

    def __init__(self, message: str, names_action: bool) -> None:
        super().__init__(message)
        self.names_action = names_action


class HandshakeRefused(ConnectionTrouble):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ServerFull(ConnectionTrouble):
    def __init__(self, message: str, max_sessions: int | None) -> None:
        super().__init__(message)
        self.max_sessions = max_sessions


@dataclass(frozen=True)
class StepResult:
    observation: JsonObject
    reward: float | None = None
    done: bool = False
    seconds: float | None = field(default=None, compare=False)


class Environment(Protocol):
    """One instance plays one episode."""

    def reset(self, scenario: Scenario) -> StepResult: ...

    def step(self, action: JsonObject) -> StepResult: ...

    def close(self) -> None: ...
