"""The `warm_start` section of a spec."""

from typing import Literal

from pydantic import Field

from rollboard.backend.config.base import MAX_REPLIES_PER_STEP, MAX_STEPS, Settings


class WarmStartSettings(Settings):
    """Supervised fine-tuning on a scripted policy's turns, before GRPO begins."""

    source: Literal["none", "random", "expert"] = Field(
        "none",
        description="Supervised steps before GRPO. Random legal actions teach the format and not the answer; "
        "the expert teaches both.",
    )
    steps: int = Field(8, ge=1, le=MAX_STEPS, description="Supervised steps.")
    examples_per_step: int | None = Field(
        None,
        ge=1,
        le=MAX_REPLIES_PER_STEP,
        description="Turns in a step. Empty means a GRPO step's episodes.",
    )
    learning_rate: float = Field(3e-4, gt=0, le=1, description="AdamW's first step size. It falls to 0.")
