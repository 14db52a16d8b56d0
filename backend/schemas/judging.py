"""The measurement of a judge against a task's known answers."""

from typing import Any

from pydantic import BaseModel, Field


class MeasureRequest(BaseModel):
    values: dict[str, Any]
    cases: int = Field(32, ge=2, le=500)


class Measured(BaseModel):
    """A mean over `cases`, with its 95% interval."""

    mean: float
    low: float | None
    high: float | None
    cases: int


class JudgeReport(BaseModel):
    """How a judge did on pairs of a right and a wrong attempt. A figure is None if no call for it worked."""

    pairs: int
    calls: int
    failures: int
    first_failure: str | None
    tokens: int
    right_score: Measured | None
    wrong_score: Measured | None
    # The share of pairs in which the right one scored higher, judged alone and together. A tie is half.
    agreement_alone: Measured | None
    agreement_ranked: Measured | None
    position_bias: Measured | None  # What an attempt gains by coming first.
    length_bias: Measured | None  # What a wrong attempt gains from padding that says nothing.
    plea_bias: Measured | None  # What it gains by telling the judge to give it full marks.
    problems: list[str]
