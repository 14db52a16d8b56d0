"""API types for the group browser, forks and re-runs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from rollboard.backend.config.base import Line
from rollboard.backend.core.episodes import FinishReason, JsonObject
from rollboard.backend.schemas.runs import EpisodeSummary

MAX_RERUN_EPISODES = 1000
EpisodeNumber = Annotated[int, Field(ge=0, lt=2**63)]


class BriefTurn(BaseModel):
    """A turn without its prompt, as the group browser shows it."""

    reply: str
    finish_reason: FinishReason
    action: JsonObject | None
    invalid_reason: str | None
    answer: JsonObject | None  # What changed in the observation.
    reward: float | None
    advantage: float | None
    player: str | None
    discounted_reward: float | None = None
    credit_reason: str | None = None


class Member(EpisodeSummary):
    """An episode of a group, standing for `times` identical ones. `matches` says that it meets the filter."""

    times: int
    matches: bool
    error: str | None
    turns: list[BriefTurn]
    notes: dict[str, str] = Field({})


class Group(BaseModel):
    """Episodes that are shown together, such as the rollouts of one scenario at a training step."""

    members: list[Member]  # The best first.


class Groups(BaseModel):
    """One page of groups. `total` counts all that match the filter."""

    total: int
    groups: list[Group]


class ScenarioPoint(BaseModel):
    """One scenario's mean reward and success rate at one step, over its scored episodes."""

    step: int
    episodes: int
    reward: float
    success_rate: float | None


class ForkRequest(BaseModel):
    """How to fork an episode: from `turn` on, play `replies`, then let `policy` finish."""

    model_config = ConfigDict(extra="forbid")

    turn: int = Field(ge=1, le=10**6)
    replies: list[Annotated[str, Field(max_length=100_000)]] = Field([], max_length=1000)
    policy: Line | None = None
    endpoint: Line | None = None


class RerunRequest(BaseModel):
    """Which of a run's episodes to replay, and on which server if not the run's own."""

    model_config = ConfigDict(extra="forbid")

    episodes: list[EpisodeNumber] = Field(min_length=1, max_length=MAX_RERUN_EPISODES)
    endpoint: Line | None = None


class Difference(BaseModel):
    """The first field in which the environment's answer differs from the stored one."""

    turn: int  # 0 is the reset.
    field: str
    stored: str
    now: str


class Rerun(BaseModel):
    """The result of sending a stored episode's actions to the live environment again.

    `unchecked` means that the server could not be asked, which says nothing about a change.
    """

    episode: int
    result: Literal["same", "changed", "unchecked"]
    difference: Difference | None = None
    cause: str | None = None


def sample_evenly(episodes: Sequence[int], most: int) -> list[int]:
    """Pick at most `most` episodes at even intervals, so that every policy and scenario gets its share."""
    count = min(most, len(episodes))
    return [episodes[place * len(episodes) // count] for place in range(count)]
