"""What every environment offers, and the ways in which a step can go wrong."""

from dataclasses import dataclass
from typing import Protocol

from rollboard.backend.episodes import JsonObject, Scenario


class InvalidAction(Exception):
    """The policy's fault: the reply holds no action."""


class EnvironmentFailure(Exception):
    """The network's or the server's fault. It never becomes a reward."""


class ActionRefused(EnvironmentFailure):
    """The policy's fault only if the action is illegal: a server reports its own bad observation alike."""


@dataclass(frozen=True)
class StepResult:
    observation: JsonObject
    reward: float | None = None
    done: bool = False


class Environment(Protocol):
    """One instance plays one episode."""

    def reset(self, scenario: Scenario) -> StepResult: ...

    def step(self, action: JsonObject) -> StepResult: ...

    def close(self) -> None: ...


class EnvironmentSource(Protocol):
    """Hands out environments, at most `capacity` at a time."""

    @property
    def capacity(self) -> int: ...

    def open(self) -> Environment: ...
