"""Which of a run's groups to show. It is the query of the group browser's link and of its route."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Kind = Literal["invalid", "cut_off", "unscored", "success", "failure", "tied"]
LAST_STEP = 10**9
_Step = Annotated[int, Field(ge=0, le=LAST_STEP)]


class GroupFilter(BaseModel):
    """A group is shown if one of its episodes meets every condition."""

    model_config = ConfigDict(allow_inf_nan=False)

    split: Literal["train", "validation", "held_out"] = "train"
    step: _Step | None = None
    last_step: _Step | None = None  # With `step`, a range.
    scenario: list[str] = Field([], max_length=100)
    only: list[Kind] = Field([], max_length=10)
    text: str = Field("", max_length=500)
    min_reward: float | None = None
    max_reward: float | None = None

    @property
    def steps(self) -> tuple[int, int]:
        ends = (self.last_step, self.step, LAST_STEP)
        return self.step or 0, next(each for each in ends if each is not None)

    def as_query(self) -> dict[str, str | list[str]]:
        given = self.model_dump(exclude_defaults=True)
        return {name: value if isinstance(value, list) else str(value) for name, value in given.items()}
