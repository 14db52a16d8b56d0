"""The `evaluation` section of a spec."""

from pydantic import Field, field_validator

from rollboard.backend.config.base import MAX_STEPS, Line, Settings

# Ends the name under which a training run that samples also reports each model's greedy episodes.
GREEDY_SUFFIX = "+greedy"
_MIN_TEMPERATURE = 0.01


class EvaluationSettings(Settings):
    """Validation during training, the held-out evaluation, and the policies that it compares."""

    episodes: int | None = Field(
        None, ge=1, le=1_000_000, description="Most held-out cases for each policy to play. Empty means all."
    )
    samples: int = Field(
        1,
        ge=1,
        le=256,
        description="Episodes that each policy plays of each held-out case. More than one gives pass@k.",
    )
    temperature: float | None = Field(
        None,
        ge=0,
        le=10,
        description="For models on held-out cases; 0 is greedy. "
        "Empty means 0 for one sample, and 1 for more. Validation is always greedy.",
    )
    validate_every: int = Field(
        10,
        ge=0,
        le=MAX_STEPS,
        description="Steps between checks on the validation split. The best check becomes the trained "
        "policy; at 0 the last step does.",
    )
    patience: int | None = Field(
        None,
        ge=1,
        le=MAX_STEPS,
        description="Stop when validation has improved, and then not for this many checks. "
        "One is enough once it solves all of 32 or more cases. Empty runs every step.",
    )
    validation_episodes: int | None = Field(
        None, ge=1, le=1_000_000, description="Most validation cases in a check. Empty means all."
    )
    held_out_curve: bool = Field(
        False, description="Play the held-out cases at each check too. They never pick the checkpoint."
    )
    policies: list[Line] = Field(
        [],
        max_length=32,
        description="What an evaluation compares: expert, random, base, a model, a run, "
        "a Python function or an OpenAI-compatible server.",
    )
    fallback: Line | None = Field(
        None,
        description="Who moves after an invalid action: expert, random or a Python function. "
        "The result goes under its own name, with those turns marked and counted.",
    )
    api_key_variable: Line | None = Field(
        None, description="Name of the runner's environment variable that holds a policy server's API key."
    )

    @field_validator("temperature")
    @classmethod
    def _check_temperature(cls, value: float | None) -> float | None:
        if value and value < _MIN_TEMPERATURE:
            raise ValueError(f"must be 0, which is greedy, or at least {_MIN_TEMPERATURE}")
        return value

    @property
    def effective_temperature(self) -> float:
        """The temperature of models on held-out cases, with the default filled in. 0 is greedy."""
        return float(self.samples > 1) if self.temperature is None else self.temperature
