"""What the group browser, forks and re-runs ask for and get."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from rollboard.backend.config.base import Line
from rollboard.backend.core.episodes import FinishReason, JsonObject
from rollboard.backend.schemas.runs import EpisodeSummary

MAX_RERUN_EPISODES = 1000
EpisodeNumber = Annotated[int, Field(ge=0, lt=2**63)]


class BriefTurn(BaseModel):
    reply: str
    finish_reason: FinishReason
    action: JsonObject | None
    invalid_reason: str | None
    answer: JsonObject | None  # What changed in the observation.
    reward: float | None
    advantage: float | None
    player: str | None


class Member(EpisodeSummary):
    """It stands for `times` episodes of its group that went alike."""

    times: int
    matches: bool
    error: str | None
    turns: list[BriefTurn]


class Group(BaseModel):
    members: list[Member]  # The best first.


class Groups(BaseModel):
    total: int
    groups: list[Group]


class ScenarioPoint(BaseModel):
    step: int
    episodes: int
    reward: float
    success_rate: float | None


class ForkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    turn: int = Field(ge=1, le=10**6)
    replies: list[Annotated[str, Field(max_length=100_000)]] = Field([], max_length=1000)
    policy: Line | None = None
    endpoint: Line | None = None


class RerunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    episodes: list[EpisodeNumber] = Field(min_length=1, max_length=MAX_RERUN_EPISODES)
    endpoint: Line | None = None


class Difference(BaseModel):
    turn: int  # 0 is the reset.
    field: str
    stored: str
    now: str


class Rerun(BaseModel):
    """`unchecked` means that the server could not be asked, which says nothing about a change."""

    episode: int
    result: Literal["same", "changed", "unchecked"]
    difference: Difference | None = None
    cause: str | None = None


def evenly(episodes: Sequence[int], most: int) -> list[int]:
    """Spread over the whole list, so that every policy and scenario gets its share."""
    count = min(most, len(episodes))
    return [episodes[place * len(episodes) // count] for place in range(count)]
