"""The filter on a run's groups. It is the query string of the group browser's link and of its route."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

EpisodeKind = Literal["invalid", "cut_off", "unscored", "success", "failure", "tied"]
MAX_STEP = 10**9
StepNumber = Annotated[int, Field(ge=0, le=MAX_STEP)]


class GroupFilter(BaseModel):
    """Conditions on episodes. A group is shown if one of its episodes meets them all."""

    model_config = ConfigDict(allow_inf_nan=False)

    split: Literal["train", "validation", "held_out"] = "train"
    step: StepNumber | None = None
    last_step: StepNumber | None = None  # With `step`, a range.
    scenario: list[str] = Field([], max_length=100)
    only: list[EpisodeKind] = Field([], max_length=10)
    text: str = Field("", max_length=500)
    min_reward: float | None = None
    max_reward: float | None = None

    @property
    def steps(self) -> tuple[int, int]:
        """The first and last step that match, inclusive."""
        ends = (self.last_step, self.step, MAX_STEP)
        return self.step or 0, next(each for each in ends if each is not None)

    def as_query(self) -> dict[str, str | list[str]]:
        """Return the fields that are not at their defaults, as URL parameters."""
        given = self.model_dump(exclude_defaults=True)
        return {name: value if isinstance(value, list) else str(value) for name, value in given.items()}
