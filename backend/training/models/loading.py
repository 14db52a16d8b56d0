"""Loading a model and its tokenizer onto a device."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.reasoning import THINK_END, THINK_START
from rollboard.backend.training.models.architectures import ARCHITECTURES, Architecture, architecture_of
from rollboard.backend.training.models.chat_template import open_replies_with, turn_closing_ids
from rollboard.backend.training.models.cpu_linear import speed_up_cpu_layers, store_in_bf16
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.hardware import Hardware
from rollboard.backend.training.models.tree_attention import enable_tree_attention

logger = logging.getLogger(__name__)


@dataclass
class LoadedModel:
    """A model ready to sample from or train, which is what the rest of this package takes.

    `load_model` makes one. `network` is the transformers model, or a `PeftModel` around it once it has an
    adapter; training replaces it, so do not hold on to it. `shares_prefixes` says whether sampling and
    scoring use the prefix-tree path, and `batch_tokens` is the token budget of one forward pass.
    """

    network: Any
    tokenizer: Any
    files: ModelFiles
    hardware: Hardware
    shares_prefixes: bool
    batch_tokens: int
    multiplies_in_bf16: bool = False  # In its frozen layers, though all else is float32.
    replaces_layers: bool = False  # It takes the faster CPU layers, though it cannot share prefixes.

    @cached_property
    def architecture(self) -> Architecture:
        return architecture_of(self.network.config)

    @property
    def output_layer(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """From final hidden states to logits: the layer itself, unless the model scales or caps them."""
        head: Callable[[torch.Tensor], torch.Tensor] = self.network.get_output_embeddings()
        config = self.network.config.get_text_config()
        if cap := getattr(config, "final_logit_softcapping", None):
            return lambda hidden: (head(hidden).float() / float(cap)).tanh() * float(cap)
        if divisor := getattr(config, "logits_scaling", None):
            return lambda hidden: head(hidden).float() / float(divisor)
        return head

    @property
    def has_adapter(self) -> bool:
        return isinstance(self.network, PeftModel)

    @property
    def is_4bit(self) -> bool:
        return bool(getattr(self.network, "is_loaded_in_4bit", False))

    @property
    def device(self) -> str:
        return self.hardware.device

    @cached_property
    def end_token_ids(self) -> frozenset[int]:
        """The tokens that end a reply.

        As in TRL, they include the chat template's end of a turn, which a model's settings may leave out.
        """
        added = self.tokenizer.get_added_vocab()
        of_family = [added[each] for each in self.architecture.stop_tokens if each in added]
        return self._configured_end_ids.union(turn_closing_ids(self.tokenizer)[-1:], of_family)

    @cached_property
    def end_of_turn_id(self) -> int:
        """The token that a reply should end in: the template's if `generate` stops there too, else EOS."""
        usable = (each for each in turn_closing_ids(self.tokenizer) if each in self._configured_end_ids)
        return next(usable, self.tokenizer.eos_token_id)

    @property
    def _configured_end_ids(self) -> frozenset[int]:
        configured = self.network.generation_config.eos_token_id
        ids = [*(configured if isinstance(configured, list) else [configured]), self.tokenizer.eos_token_id]
        return frozenset(each for each in ids if each is not None)

    @property
    def has_cpu_layers(self) -> bool:
        """Whether the layers of `cpu_linear` apply."""
        is_wanted = self.shares_prefixes or self.replaces_layers
        return is_wanted and (self.device, self.hardware.precision) == ("cpu", "float32")

    def speed_up_layers(self) -> None:
        """Swap in the faster CPU layers where they apply. Call it again after adding an adapter."""
        if self.has_cpu_layers:
            speed_up_cpu_layers(self.network)

    def autocast(self, caches_casts: bool = True) -> torch.autocast:
        dtype = self.hardware.dtype
        return torch.autocast(self.device, dtype, dtype != torch.float32, caches_casts)

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        """Run without gradients or dropout, in the hardware's precision."""
        # `eval` and `train` take longer than a turn whose prompt is cached.
        training = [vars(module) for module in self.network.modules()] if self.network.training else []
        for each in training:
            each["training"] = False
        try:
            with torch.no_grad(), self.autocast():
                yield
        finally:
            for each in training:
                each["training"] = True

    @property
    def context(self) -> int | None:
        """The most tokens that a prompt and its reply may have, if the model says."""
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", None)

    def context_problem(self, prompt_tokens: int, reply_tokens: int) -> str | None:
        """Return a message for the user if a prompt and its reply would not fit the model's context."""
        if (limit := self.context) is None or prompt_tokens + reply_tokens <= limit:
            return None
        return (
            f"A prompt of {prompt_tokens} tokens and a reply of {reply_tokens} exceed the model's {limit}. "
            "Lower sampling.max_reply_tokens, shorten the prompt, or choose a model with a longer context."
        )

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, token_ids: list[int]) -> str:
        """Return a reply's text without special tokens. Reasoning tags stay, though some are special."""
        hidden, tags = self._hidden_ids, self._own_tags
        runs = groupby((each for each in token_ids if each in tags or each not in hidden), tags.get)
        return "".join(tag or str(self.tokenizer.decode(list(run))) for tag, run in runs)

    @cached_property
    def _own_tags(self) -> dict[int, str]:
        """The family's own tokens around reasoning, each with the usual tag that it stands for."""
        added = self.tokenizer.get_added_vocab()
        pairs = zip(self.architecture.reasoning_tokens or (), (THINK_START, THINK_END), strict=False)
        return {added[own]: usual for own, usual in pairs if own in added}

    @cached_property
    def _hidden_ids(self) -> frozenset[int]:
        added = self.tokenizer.added_tokens_decoder
        tags = {number for number, token in added.items() if token.content in (THINK_START, THINK_END)}
        special = {number for number, token in added.items() if token.special}
        return frozenset(special.union(self.tokenizer.all_special_ids) - tags)


def _can_share_prefixes(network: Any) -> bool:
    text = network.config.get_text_config()
    kinds = set(getattr(text, "layer_types", None) or ["full_attention"])
    return (
        architecture_of(text).runs_on_trees
        and kinds <= {"full_attention", "sliding_attention"}
        and not getattr(text, "enable_moe_block", False)
        and text._attn_implementation == "sdpa"
        and type(network).__module__.startswith("transformers.")  # Not the model's own code.
    )


def _with_safe_precision(config: Any, hardware: Hardware, settings: ComputeSettings) -> Hardware:
    if hardware.precision != "fp16" or not architecture_of(config).overflows_in_fp16:
        return hardware
    if settings.dtype == "fp16":
        raise ValueError(f"{config.model_type} models overflow in fp16; set compute.dtype to auto")
    logger.warning("This GPU lacks bf16, and %s overflows in fp16. It runs in float32.", config.model_type)
    return replace(hardware, precision="float32")


def whole_class(network: Any, files: ModelFiles) -> str | None:
    """Name the class of a multimodal checkpoint, if only its text model was loaded."""
    if adapter_key_mapping(network) is None:
        return None
    config = json.loads((files.folder / "config.json").read_bytes())
    return (
        str(config["architectures"][0]) if "text_config" in config and config.get("architectures") else None
    )


def adapter_key_mapping(network: Any) -> dict[str, str] | None:
    """Return PEFT's `key_mapping`, which fits a multimodal checkpoint's adapter to its text model."""
    name = architecture_of(network.config).text_model_name
    return {rf"^model\.{name}\.": "model."} if name else None


def load_tokenizer(files: ModelFiles, trusts_code: bool = False) -> Any:
    """Load the adapter's tokenizer if it has one, else the base model's.

    Raises FileNotFoundError if the folder is not a transformers model, and ValueError without a chat
    template.
    """
    if not (files.folder / "config.json").is_file():
        raise FileNotFoundError(f"{files.name} has no config.json, so it is not a transformers model")
    tokenizer = AutoTokenizer.from_pretrained(
        files.adapter_tokenizer or files.folder, trust_remote_code=trusts_code
    )
    if not tokenizer.chat_template and files.adapter_tokenizer:
        tokenizer.chat_template = AutoTokenizer.from_pretrained(
            files.folder, trust_remote_code=trusts_code
        ).chat_template
    if not tokenizer.chat_template:
        raise ValueError("its tokenizer has no chat template; choose an instruction-tuned model")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    # Read as a plain file: a model's own code is not needed for it.
    model_type = json.loads((files.folder / "config.json").read_bytes()).get("model_type")
    open_replies_with(tokenizer, ARCHITECTURES.get(model_type, Architecture()).reply_opening)
    return tokenizer


def _four_bit_options(hardware: Hardware) -> dict[str, Any]:
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=hardware.dtype,
    )
    return {"quantization_config": config, "device_map": {"": hardware.device}}


def _keep_four_bit_layers_trainable(network: Any) -> None:
    """Stop sampling from repacking layers, on a CPU with bf16 units, into a form with no backward pass."""
    for layer in network.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False


def load_model(
    files: ModelFiles, hardware: Hardware, settings: ComputeSettings, in_float32: bool = False
) -> LoadedModel:
    """Load a model, with its adapter if it has one, and enable prefix sharing where possible.

    `in_float32` holds the weights in float32, while passes still run in the hardware's precision; it is
    for weights that will train. Weights that the files lack are an error, never filled in at random.
    """
    tokenizer = load_tokenizer(files, settings.trust_remote_code)
    config = AutoConfig.from_pretrained(files.folder, trust_remote_code=settings.trust_remote_code)
    hardware = _with_safe_precision(config, hardware, settings)
    network, report = AutoModelForCausalLM.from_pretrained(
        files.folder,
        dtype=torch.float32 if in_float32 else hardware.dtype,
        trust_remote_code=settings.trust_remote_code,
        use_safetensors=True,
        use_kernels=False,  # Or compiled code would be fetched from the Hub.
        output_loading_info=True,
        **(_four_bit_options(hardware) if settings.quantization == "4bit" else {}),
    )
    _keep_four_bit_layers_trainable(network)
    if missing := sorted(report["missing_keys"]):
        # transformers fills these with random numbers, and only warns.
        raise ValueError(f"its files lack {len(missing)} of its weights, such as {missing[0]}")
    network.name_or_path = network.config.name_or_path = files.name
    shares = _can_share_prefixes(network)
    if settings.shared_prefixes and not shares:
        logger.warning(
            "Prefixes cannot be shared for this %s model: steps will be slower.", network.config.model_type
        )
    shares = shares and settings.shared_prefixes
    if shares:
        enable_tree_attention(network)
    if files.adapter is not None:
        keys = adapter_key_mapping(network)
        with warnings.catch_warnings():
            # PEFT only warns, and fresh weights would then play under the adapter's name.
            warnings.filterwarnings("error", "Found missing adapter keys")
            network = PeftModel.from_pretrained(network, files.adapter, is_trainable=True, key_mapping=keys)
    network = network.to(hardware.device)
    model = LoadedModel(network, tokenizer, files, hardware, shares, settings.batch_tokens)
    model.replaces_layers = settings.shared_prefixes and model.architecture.continues_from_cache
    model.speed_up_layers()
    if hardware.may_multiply_in_bf16 and not in_float32 and model.architecture.has_llama_layers:
        model.multiplies_in_bf16 = store_in_bf16(network)
    return model
