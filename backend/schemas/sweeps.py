"""Sweeps, as the API has them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from rollboard.backend.schemas.runs import UNFINISHED, Status

RankedBy = Literal["validation", "held_out"]


class Spread(BaseModel):
    """Over the `n` seeds that have a score. One seed has no standard deviation."""

    n: int
    mean: float
    std: float | None
    low: float
    high: float


class SweepRun(BaseModel):
    id: str
    name: str
    status: Status
    seed: int
    validation: float | None
    held_out: float | None
    unscored: int


class SweepCell(BaseModel):
    rank: int | None  # None until it has a score. Equal means share a rank.
    settings: dict[str, JsonValue]
    validation: Spread | None
    held_out: Spread | None
    runs: list[SweepRun]


class SweepSummary(BaseModel):
    id: str
    name: str
    seeds: list[int]
    statuses: dict[Status, int]  # How many of its runs have each.
    created_at: datetime

    @property
    def is_finished(self) -> bool:
        return not self.statuses.keys() & set(UNFINISHED)


class Sweep(SweepSummary):
    policy: str  # The one that is scored in each run.
    measure: Literal["success", "reward"]
    ranked_by: RankedBy
    cells: list[SweepCell]  # Best first.
    verdict: str
    cautions: list[str]
