"""What differs between families of models, by transformers' `model_type`.

A model that is not in the table gets the defaults, which are slow and safe.
"""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Architecture:
    # Only plain or sliding-window attention, so that it can run on a prefix tree. Tests hold each to TRL.
    runs_on_trees: bool = False
    has_llama_layers: bool = False  # `cpu_decoder` can run it.
    # It places a token by its position id alone, so padding may stand in the middle of a row.
    allows_gaps: bool = False
    # It carries its recurrent state into a pass of several tokens. Others, such as Mamba 1, silently drop it.
    resumes: bool = False
    overflows_in_fp16: bool = False
    unadapted_layers: tuple[str, ...] = ()  # Its kernels read their weights directly, past any adapter.
    # They end a reply where the tokenizer has them, even if the model's settings leave them out.
    stop_tokens: tuple[str, ...] = ()
    reasoning_tokens: tuple[str, str] | None = None  # Its own in place of <think> and </think>.
    reply_opening: str = ""  # What its template writes before an answer, but not at the end of a prompt.
    # Of a multimodal checkpoint only the text model is loaded. Its own class has that under this name.
    text_model_name: str | None = None

    @property
    def continues_from_cache(self) -> bool:
        """Whether it cannot run on trees, but is known to read several tokens on from its own cache."""
        return not self.runs_on_trees and (self.resumes or self.allows_gaps)


_CHATML = ("<|im_end|>",)
_PLAIN = Architecture(runs_on_trees=True, allows_gaps=True)
_LLAMA_LIKE = replace(_PLAIN, has_llama_layers=True, stop_tokens=_CHATML)
_MISTRAL = replace(_LLAMA_LIKE, reasoning_tokens=("[THINK]", "[/THINK]"))
_GEMMA = replace(_PLAIN, overflows_in_fp16=True, stop_tokens=("<end_of_turn>",))
_EXPERTS = Architecture(allows_gaps=True, stop_tokens=_CHATML)  # The tree has no loss for their routers.
_RECURRENT = Architecture(resumes=True, stop_tokens=_CHATML)
_MAMBA = replace(_RECURRENT, unadapted_layers=("out_proj",))

ARCHITECTURES: dict[str, Architecture] = {
    "llama": replace(_LLAMA_LIKE, stop_tokens=("<|eot_id|>", "<|eom_id|>", *_CHATML)),
    "qwen2": _LLAMA_LIKE,
    "qwen3": _LLAMA_LIKE,
    "smollm3": _LLAMA_LIKE,
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "gemma": _GEMMA,
    "gemma2": replace(_GEMMA, runs_on_trees=False),  # It caps its attention scores.
    "gemma3_text": _GEMMA,
    "gemma4_text": replace(
        _GEMMA,
        allows_gaps=False,
        stop_tokens=("<turn|>", "<|tool_response>"),
        reasoning_tokens=("<|channel>", "<channel|>"),
    ),
    "phi": Architecture(runs_on_trees=True),
    "phi3": Architecture(runs_on_trees=True, stop_tokens=("<|end|>", *_CHATML)),
    "granite": _PLAIN,
    "olmo2": _PLAIN,
    "mixtral": _EXPERTS,
    "qwen2_moe": _EXPERTS,
    "qwen3_moe": _EXPERTS,
    "gpt_oss": Architecture(
        overflows_in_fp16=True,
        stop_tokens=("<|return|>", "<|call|>", "<|end|>"),
        reply_opening="<|channel|>final<|message|>",
    ),
    "qwen3_5_text": replace(_RECURRENT, text_model_name="language_model"),
    "qwen3_5_moe_text": Architecture(stop_tokens=_CHATML, text_model_name="language_model"),
    "qwen3_next": _RECURRENT,
    "lfm2": _RECURRENT,
    "olmo_hybrid": _RECURRENT,
    "bamba": _MAMBA,
    "granitemoehybrid": _MAMBA,
    "mamba2": _MAMBA,
    "falcon_h1": _MAMBA,
    "nemotron_h": _MAMBA,
    "mamba": replace(_MAMBA, resumes=False),
    "falcon_mamba": replace(_MAMBA, resumes=False),
}


def architecture_of(config: Any) -> Architecture:
    """Look up a transformers configuration. A multimodal model goes by its text model."""
    return ARCHITECTURES.get(config.get_text_config().model_type, Architecture())


def sliding_window(config: Any) -> int | None:
    """Return how many tokens the model's sliding-window layers see, or None if it has no such layer."""
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None) or ["sliding_attention"]
    window: int | None = getattr(text, "sliding_window", None)
    return window if "sliding_attention" in kinds else None
