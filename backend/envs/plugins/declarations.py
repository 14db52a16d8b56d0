"""What a file in the tasks folder declares. These classes are public."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    description: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # On top of both presets.


@dataclass(frozen=True, kw_only=True)
class DatasetTask(Declaration):
    """Rows with a `prompt`, graded by TRL reward functions. `success` is called as they are."""

    rows: Iterable[Row]
    held_out: Iterable[Row] | None = None
    reward_funcs: Callable[..., Any] | Sequence[Callable[..., Any]]
    reward_weights: Sequence[float] | None = None
    success: Callable[..., Any] | None = None


@dataclass(frozen=True, kw_only=True)
class AgentTask(Declaration):
    """`agent(base_url, row)` calls the policy as an OpenAI-compatible server, and returns a reward."""

    rows: Iterable[Row]
    held_out: Iterable[Row] | None = None
    agent: Callable[[str, Row], Any]
    max_turns: int = 32


@dataclass(frozen=True)
class Step:
    """An environment's answer to a reply."""

    observation: str
    reward: float = 0.0
    done: bool = False
    success: bool = False


@dataclass(frozen=True, kw_only=True)
class EnvironmentTask(Declaration):
    """`environment()` has `reset(seed) -> str` and `step(reply) -> Step`, and plays one episode."""

    environment: Callable[[], Any]
    system: str = ""
    max_turns: int = 10
    train_seeds: Iterable[int] = range(256)
    validation_seeds: Iterable[int] = range(1_000_000, 1_000_016)
    held_out_seeds: Iterable[int] = range(2_000_000, 2_000_064)
    invalid_penalty: float = 1.0
    has_success: bool = True
    expert: Callable[..., str] | None = None
