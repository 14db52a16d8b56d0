"""A tiny random model of each popular family, with the chat template that TRL ships for it."""

import re
from importlib.resources import files

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from support.tiny_model import TEMPLATE, build_tokenizer, save_tiny_model

_MIXED = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
SHAPES = {
    "qwen2": {**_MIXED, "use_sliding_window": True},
    "qwen3": {**_MIXED, "use_sliding_window": True},
    "smollm3": {**_MIXED, "use_sliding_window": True, "no_rope_layers": [0, 1]},
    "mistral": {"sliding_window": 6},
    "ministral": _MIXED,
    "gemma3_text": _MIXED,
    "gemma4_text": {
        **_MIXED,
        **{"global_head_dim": 32, "vocab_size_per_layer_input": 700, "hidden_size_per_layer_input": 8},
        **{"num_hidden_layers": 4, "layer_types": _MIXED["layer_types"] * 2, "num_kv_shared_layers": 2},
        "final_logit_softcapping": 3.0,
    },
    "phi3": {"sliding_window": 6},
    "granite": {"logits_scaling": 2.0},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": {**_MIXED, "num_local_experts": 2, "num_experts_per_tok": 1},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        **{f"linear_{each}_head_dim": 8 for each in ("key", "value")},
        **{f"linear_num_{each}_heads": 2 for each in ("key", "value")},
    },
}
# Each family's architecture, its template, and the token that ends its replies.
FAMILIES = {
    "Llama": ("llama", "llama3_2", "<|eot_id|>"),
    "Qwen2": ("qwen2", "qwen2_5", "<|im_end|>"),
    "Qwen3": ("qwen3", "qwen3", "<|im_end|>"),
    "Qwen3.5": ("qwen3_5_text", "qwen3_5_nothink", "<|im_end|>"),
    "Mistral": ("mistral", "mistral_v3", "</s>"),
    "Gemma 3": ("gemma3_text", "gemma3", "<end_of_turn>"),
    "Gemma 4": ("gemma4_text", "gemma4", "<turn|>"),
    "Phi": ("phi3", "phi4_mini", "<|end|>"),
    "SmolLM3": ("smollm3", "smollm2", "<|im_end|>"),
    "LFM2": ("lfm2", "lfm2_2_5", "<|im_end|>"),
    "gpt-oss": ("gpt_oss", "gptoss", "<|return|>"),
    "unknown": ("starcoder2", None, "</s>"),
}
_VISION = {"hidden_size": 16, "intermediate_size": 16}
_MULTIMODAL = {
    "qwen3_5_text": ("qwen3_5", {**_VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 64}),
    "gemma3_text": ("gemma3", {**_VISION, "num_hidden_layers": 1, "num_attention_heads": 2}),
    "gemma4_text": ("gemma4", {**_VISION, "num_hidden_layers": 1, "position_embedding_size": 16}),
}
_SPECIAL = re.compile(r"<\|[a-z_]+\|?>|<[a-z_]+\|>|<(?:start|end)_of_turn>|\[/?INST\]")


def save_family(folder, family):
    """Save the family's model. Where its checkpoints have a vision tower, so does this one."""
    architecture, name, _ = FAMILIES[family]
    tokenizer = build_tokenizer()
    tokenizer.bos_token = "<s>"
    tokenizer.chat_template = (
        (files("trl") / f"chat_templates/{name}.jinja").read_text() if name else TEMPLATE
    )
    tokenizer.add_tokens(sorted(set(_SPECIAL.findall(tokenizer.chat_template))), special_tokens=True)
    save_tiny_model(folder, architecture, tokenizer, **SHAPES.get(architecture, {}))
    if architecture in _MULTIMODAL:
        kind, vision = _MULTIMODAL[architecture]
        text = AutoConfig.from_pretrained(folder).to_dict()
        torch.manual_seed(0)
        whole = AutoConfig.for_model(kind, text_config=text, vision_config=vision)
        AutoModelForImageTextToText.from_config(whole).save_pretrained(folder)
    return folder
