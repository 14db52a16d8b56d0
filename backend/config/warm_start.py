"""The `warm_start` section of a spec."""

import re
from typing import Literal

from pydantic import Field, field_validator

from rollboard.backend.config.base import MAX_REPLIES_PER_STEP, MAX_STEPS, Line, Settings
from rollboard.backend.config.dataset import is_path
from rollboard.backend.config.references import is_user_reference

NAMED_SOURCES = ("none", "random", "expert")
TRANSCRIPT_SUFFIXES = (".jsonl", ".ndjson", ".json")
_RUN_ID = re.compile(r"[a-z][a-z0-9]{7}")


class WarmStartSettings(Settings):
    """Supervised fine-tuning before GRPO begins, on a policy's turns or on stored transcripts."""

    source: Line = Field(
        "none",
        description="What to imitate before GRPO: none; random legal actions, which teach only the format; "
        "expert; FILE:FUNCTION from the tasks folder; the absolute path of a file of transcripts on the "
        "runner; or an earlier run's id, for its successful training episodes.",
    )
    steps: int = Field(8, ge=1, le=MAX_STEPS, description="Supervised steps.")
    examples_per_step: int | None = Field(
        None,
        ge=1,
        le=MAX_REPLIES_PER_STEP,
        description="Turns in a step. Empty means a GRPO step's episodes.",
    )
    learning_rate: float = Field(3e-4, gt=0, le=1, description="AdamW's first step size. It falls to 0.")

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str) -> str:
        if not (
            source in NAMED_SOURCES
            or is_path(source)
            or is_user_reference(source)
            or _RUN_ID.fullmatch(source)
        ):
            raise ValueError(
                "must be none, random, expert, FILE:FUNCTION from the tasks folder, "
                "a file's absolute path on the runner, or a run's id or name"
            )
        return source

    @property
    def kind(self) -> Literal["named", "function", "file", "run"]:
        """What `source` is. "named" stands for none, random and expert."""
        if self.source in NAMED_SOURCES:
            return "named"
        if is_path(self.source):
            return "file"
        return "function" if is_user_reference(self.source) else "run"

    @property
    def reads_transcripts(self) -> bool:
        """Whether the examples exist already, so that nothing is played for them."""
        return self.kind in ("file", "run")
