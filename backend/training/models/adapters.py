"""Adding, saving and restoring what a run trains: a LoRA adapter, or the whole model."""

import logging
import re
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, load_peft_weights, set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTunerLayer

from rollboard.backend.config.spec import LoraSettings, RunSpec
from rollboard.backend.core import files
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.loading import LoadedModel, adapter_key_mapping

logger = logging.getLogger(__name__)


def add_adapter(model: LoadedModel, settings: LoraSettings, seed: int) -> None:
    """Wrap the network in a new LoRA adapter, initialised from `seed`."""
    torch.manual_seed(seed)
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=_choose_targets(model, settings.target_modules),
        task_type="CAUSAL_LM",
    )
    model.network = get_peft_model(model.network, config, revision=model.files.revision)
    model.speed_up_layers()


def _choose_targets(model: LoadedModel, named: list[str]) -> list[str] | str:
    """Return PEFT's `target_modules` for the text model's named layers, or else its linear ones."""
    network = model.network
    layers = dict(network.named_modules())
    is_multimodal = network.config.get_text_config() is not network.config
    decoder = network.get_decoder()
    prefix = next(f"{name}." for name, each in layers.items() if each is decoder) if is_multimodal else ""
    own = {f".{name}": layer for name, layer in layers.items() if name.startswith(prefix)}
    for target in named:  # PEFT ignores a misspelt name so long as another one matches.
        if not any(name.endswith(f".{target}") for name in own):
            raise RollboardError(f"lora.target_modules: the model has no layer named {target}.")
    if not (named or is_multimodal or model.architecture.unadapted_layers):
        return "all-linear"
    head = network.get_output_embeddings()
    linear = {
        name.rpartition(".")[2] for name, e in own.items() if isinstance(e, torch.nn.Linear) and e is not head
    }
    targets = named or sorted(linear - set(model.architecture.unadapted_layers))
    # A vision tower's layers often have the same names. PEFT reads a string as a pattern.
    return rf"{re.escape(prefix)}(.*\.)?({'|'.join(map(re.escape, targets))})" if is_multimodal else targets


def load_named_adapter(model: LoadedModel, folder: Path, name: str) -> None:
    """Add a saved adapter to the network under `name`, beside any others."""
    with warnings.catch_warnings():
        # PEFT only warns, and fresh weights would then play under the adapter's name.
        warnings.filterwarnings("error", "Found missing adapter keys")
        options: dict[str, Any] = {"adapter_name": name, "key_mapping": adapter_key_mapping(model.network)}
        if not model.has_adapter:
            model.network = PeftModel.from_pretrained(model.network, folder, **options)
        elif missing := model.network.load_adapter(folder, **options).missing_keys:
            model.network.delete_adapter(name)
            raise RollboardError(f"The adapter in {folder} lacks weights, such as {missing[0]}.")
    model.speed_up_layers()


def write_weights(model: LoadedModel, folder: Path) -> None:
    """Write the adapter if the model has one, else a folder that transformers loads by itself."""
    if model.has_adapter:
        # Left at "auto", PEFT asks the Hub on every save whether the vocabulary has changed.
        model.network.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)
        if model.files.adapter_tokenizer:
            model.tokenizer.save_pretrained(folder)
        return
    config = model.network.config
    # The trainer turns the cache off, which would slow down whoever generates from this folder.
    in_training, config.use_cache = getattr(config, "use_cache", True), True
    model.network.save_pretrained(folder)
    config.use_cache = in_training
    model.tokenizer.save_pretrained(folder)


def save_weights(model: LoadedModel, folder: Path) -> None:
    """Do `write_weights` atomically: the folder appears complete or not at all."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    write_weights(model, partial)
    files.fsync(*partial.iterdir())
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


def restore_adapter(model: LoadedModel, folder: Path) -> None:
    """Load a saved adapter's weights into the adapter that the model already has."""
    saved = load_peft_weights(str(folder), model.device, adapter_key_mapping(model.network))
    set_peft_model_state_dict(model.network, saved)


def restore_weights(model: LoadedModel, folder: Path) -> None:
    """Load what `write_weights` wrote for this same model."""
    if model.has_adapter:
        restore_adapter(model, folder)
        return
    # transformers may rename weights as it saves, so it is asked to read them too.
    saved = type(model.network).from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, use_kernels=False
    )
    model.network.load_state_dict(saved.state_dict())


def prepare_to_train(model: LoadedModel, spec: RunSpec) -> None:
    """Make the weights that the spec tunes trainable, and hold them in float32.

    Those are all of the model's, those of the adapter that it came with, or a new adapter's. Raises
    RollboardError for a combination that cannot train.
    """
    if spec.tuning == "full":
        _unfreeze(model)
    elif model.has_adapter:
        logger.info("Training the given adapter further, so the lora settings are not used")
        _require_trainable_adapter(model, spec, "model", "Set tuning to full, or choose another adapter.")
    else:
        add_adapter(model, spec.lora, spec.seed)
        _require_trainable_adapter(model, spec, "lora.target_modules", "Leave that layer out.")
    for weight in trainable_weights(model):
        # In 16 bits, a small update would be rounded away. Fused optimisers need the usual layout.
        weight.data = weight.data.float().contiguous()
    if spec.compute.activation_checkpointing:
        # Each layer does it for itself, and only in a pass that needs gradients.
        model.network.activation_checkpointing_enable({"use_reentrant": False})


def _require_trainable_adapter(model: LoadedModel, spec: RunSpec, setting: str, advice: str) -> None:
    """Refuse early what TRL and PEFT would refuse only once the warm start is over."""
    if isinstance(model.network.get_output_embeddings(), BaseTunerLayer):
        raise RollboardError(f"{setting}: TRL cannot train an adapter on the output layer. {advice}")
    if spec.grpo.beta and getattr(model.network.active_peft_config, "bias", "none") != "none":
        raise RollboardError(
            f"{setting}: the adapter trains its base's biases, so it can have no frozen copy for KL. "
            "Set grpo.beta to 0, or tuning to full."
        )


def _unfreeze(model: LoadedModel) -> None:
    if getattr(model.network, "is_quantized", False):
        raise RollboardError(
            f"tuning: {model.files.name} is stored quantised, so its weights cannot train. "
            "Set tuning to lora, or choose the unquantised model."
        )
    if model.has_adapter:
        logger.info("Merging the given adapter into its base, since every weight trains")
        model.network = model.network.merge_and_unload(safe_merge=True)
    model.network.requires_grad_(True)


def trainable_weights(model: LoadedModel) -> list[torch.nn.Parameter]:
    return [weight for weight in model.network.parameters() if weight.requires_grad]


def fingerprint(weights: Sequence[torch.Tensor]) -> list[int]:
    """Return a checksum of each tensor, to tell whether training changed it.

    The bits are summed as integers, which is exact: a change in one last digit shows.
    """
    return [int(weight.detach().float().view(torch.int32).sum()) for weight in weights]
