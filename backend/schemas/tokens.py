"""The token view: what policies make of the replies of stored episodes."""

import math

from pydantic import BaseModel, Field, computed_field

from rollboard.backend.config.base import Line

MAX_EPISODES, MAX_TURNS = 16, 64


class TokensRequest(BaseModel):
    """A request for the tokens of episodes of one run. A policy is a checkpoint's name, or base."""

    episodes: list[int] = Field(min_length=1, max_length=MAX_EPISODES)
    policy: Line | None = None  # None is the one that played, or else the run's trained one.
    against: Line | None = None  # None is the run's warm start, or else its base.
    turn: int | None = Field(None, ge=1)  # None is the first `MAX_TURNS` of all the episodes together.


class Alternative(BaseModel):
    text: str
    probability: float


class Token(BaseModel):
    """One token of a reply. Its figures are at a temperature of 1, and among what the constraint allowed."""

    id: int
    text: str
    forced: bool
    log_probability: float
    unconstrained_log_probability: float
    entropy: float  # In nats.
    alternatives: list[Alternative]  # The likeliest tokens in its place, which may include itself.
    log_probability_against: float | None = None  # None if the other policy splits the text otherwise.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def change(self) -> float | None:
        """The log-probability less that under the other policy."""
        against = self.log_probability_against
        return None if against is None else self.log_probability - against


class ActionOdds(BaseModel):
    """Each policy's probability for each legal reply of a turn."""

    replies: list[str]
    probabilities: dict[str, list[float]]


class TurnTokens(BaseModel):
    episode: int
    turn: int
    asked: str  # The prompt's last message.
    tokens: list[Token]
    actions: ActionOdds | None  # Where the legal replies are few.


class TokenView(BaseModel):
    policy: str
    against: str | None
    turns: list[TurnTokens]
    turns_left_out: int = 0


class FollowRequest(BaseModel):
    """A request for one turn's `ActionOdds` under the base and each of the run's checkpoints."""

    episode: int
    turn: int = Field(1, ge=1)
