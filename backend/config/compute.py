"""The `compute` section of a spec."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.core.urls import http_url


class ComputeSettings(Settings):
    """How a run uses the hardware: device, precision, memory, and the engine that samples."""

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="auto takes a CUDA GPU if there is one."
    )
    dtype: Literal["auto", "bf16", "fp16", "float32"] = Field(
        "auto",
        description="auto is bf16 on a GPU that has it, and otherwise fp16. On a CPU it is float32, "
        "with bf16 products where the CPU is faster at those.",
    )
    processes: int = Field(
        1, ge=1, le=16, description="GPUs, or CPU processes, that share each training step's groups."
    )
    shared_prefixes: bool = Field(
        True, description="Compute each distinct prompt prefix once. The update is the same, and much faster."
    )
    batch_tokens: int = Field(
        1024, ge=16, le=131072, description="Tokens in one pass through the model. Lower it to save memory."
    )
    quantization: Literal["none", "4bit"] = Field(
        "none", description="Hold the base model in 4 bits (NF4), in training and evaluation. For LoRA only."
    )
    optimizer: Literal["adamw", "adamw_8bit", "paged_adamw_8bit"] = Field(
        "adamw",
        description="8-bit state takes a quarter of the memory. Paged state can move from the GPU to RAM.",
    )
    activation_checkpointing: bool = Field(
        False, description="Compute each layer again in the backward pass: less memory, more time."
    )
    vllm: Literal["off", "colocate", "server"] = Field(
        "off", description="Sample training replies with vLLM, on the training GPU or on a server."
    )
    vllm_url: Line | None = Field(None, description="The vLLM server's address, when vllm is server.")
    vllm_memory_share: float = Field(
        0.3, gt=0, lt=1, description="Share of the GPU's memory that vLLM takes, when vllm is colocate."
    )
    trust_remote_code: bool = Field(
        False, description="Run Python files that come with the model. The runner's settings must allow it."
    )

    @field_validator("vllm", mode="before")
    @classmethod
    def _read_false_as_off(cls, value: object) -> object:
        return "off" if value is False else value  # YAML reads a bare `off` as False.

    @field_validator("vllm_url")
    @classmethod
    def _normalise_url(cls, url: str | None) -> str | None:
        try:
            return url and http_url(url)
        except ValueError:
            raise ValueError(
                "expected an address such as http://127.0.0.1:8000, with no password, query or fragment"
            ) from None

    @model_validator(mode="after")
    def _check_dtype_suits_device(self) -> Self:
        if (self.device, self.dtype) == ("cpu", "fp16"):
            raise ValueError("dtype fp16 needs a GPU, but device is cpu")
        return self
