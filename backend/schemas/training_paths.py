"""The ways of computing a training step that `rollboard doctor --train` tries, and what it finds."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

ROWS_FILE = "rows.jsonl"
_GPU, _BITS = "a CUDA GPU", "bitsandbytes"


class TrainingPath(NamedTuple):
    name: str
    compute: dict[str, Any]  # Its settings, beside float32.
    needs: tuple[str, ...] = ()  # Hardware, in words, or a package.
    against: str | None = "plain"
    rounds: bool = False  # It works in fewer bits, and so can only come close.
    uses_graphs: bool = False


_PLAIN = {"shared_prefixes": False}
PATHS = (
    TrainingPath("plain", _PLAIN, against=None),
    TrainingPath("fast", {}),
    TrainingPath("fast, one pass", {"batch_tokens": 1024}),
    TrainingPath("activation checkpointing", {"activation_checkpointing": True}),
    TrainingPath(
        "bf16 products",
        {"device": "cpu", "dtype": "auto", "batch_tokens": 1024},
        ("a CPU with fast bf16",),
        rounds=True,
    ),
    TrainingPath("bf16, plain", {**_PLAIN, "dtype": "bf16"}, ("a GPU with bf16, or none",), rounds=True),
    TrainingPath("bf16, fast", {"dtype": "bf16"}, ("a GPU with bf16, or none",), rounds=True),
    TrainingPath("fp16, plain", {**_PLAIN, "dtype": "fp16"}, (_GPU,), rounds=True),
    TrainingPath("fp16, fast", {"dtype": "fp16"}, (_GPU,), rounds=True),
    TrainingPath("CUDA graphs", {"dtype": "auto"}, (_GPU,), rounds=True, uses_graphs=True),
    TrainingPath("4-bit, plain", {**_PLAIN, "quantization": "4bit"}, (_BITS,), against=None, rounds=True),
    TrainingPath("4-bit, fast", {"quantization": "4bit"}, (_BITS,), against="4-bit, plain", rounds=True),
    TrainingPath("8-bit AdamW", {"optimizer": "adamw_8bit"}, (_BITS,), rounds=True),
    TrainingPath("paged 8-bit AdamW", {"optimizer": "paged_adamw_8bit"}, (_GPU, _BITS), rounds=True),
    TrainingPath("two CPU processes", {"device": "cpu", "processes": 2}),
    TrainingPath("two GPUs", {"processes": 2}, ("two GPUs",)),
    TrainingPath("vLLM", {"dtype": "auto", "vllm": "colocate"}, (_GPU, "vllm"), rounds=True),
)


class PathResult(BaseModel):
    """`sampling` is a gap in log-probability. `gradient` and `update` are relative errors."""

    path: str
    status: Literal["ok", "differs", "failed", "not tried"]
    detail: str = ""
    sampling: float | None = None
    gradient: float | None = None
    update: float | None = None
