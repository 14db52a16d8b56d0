"""The settings for the hardware: precision, memory and the engine that samples."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rollboard.backend.spec_base import Settings


class ComputeSettings(Settings):
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="auto takes a CUDA GPU if there is one."
    )
    dtype: Literal["auto", "bf16", "fp16", "float32"] = Field(
        "auto", description="auto is float32 on a CPU, bf16 on a GPU that has it, and otherwise fp16."
    )
    shared_prefixes: bool = Field(
        True, description="Compute each distinct prompt prefix once. The update is the same, and much faster."
    )
    batch_tokens: int = Field(
        1024, ge=16, le=131072, description="Tokens in one pass through the model. Lower it to save memory."
    )

    @model_validator(mode="after")
    def _precision_suits_device(self) -> Self:
        if (self.device, self.dtype) == ("cpu", "fp16"):
            raise ValueError("dtype fp16 needs a GPU, but device is cpu")
        return self
