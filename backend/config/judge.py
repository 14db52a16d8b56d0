"""The `judge` section of a spec."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rollboard.backend.config.base import Line, Settings


class JudgeSettings(Settings):
    """A model that scores replies or whole episodes by a rubric. Its score, from 0 to 1, is a reward."""

    model: Line | None = Field(
        None, description="An OpenAI-compatible server as http://host:8000/v1#MODEL, a Hub name, or a folder."
    )
    rubric: str | None = Field(None, max_length=20_000, description="What a good reply or episode is like.")
    mode: Literal["score", "rank"] = Field(
        "score", description="Whether a training group's tries are judged each alone, or against each other."
    )
    weight: float = Field(1.0, gt=0, le=1e6, description="Multiplies the judge's score.")
    max_reply_tokens: int = Field(
        512,
        ge=16,
        le=32768,
        description="The most that the judge may write for each try, reasoning included.",
    )
    api_key_variable: Line | None = Field(
        None, description="Name of the runner's environment variable that holds the judge's API key."
    )

    @property
    def is_on(self) -> bool:
        return self.model is not None

    @field_validator("rubric")
    @classmethod
    def _blank_to_none(cls, rubric: str | None) -> str | None:
        return rubric if rubric and rubric.strip() else None

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if (self.model is None) != (self.rubric is None):
            raise ValueError("a model and a rubric go together: set both or neither")
        return self
