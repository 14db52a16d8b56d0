"""Choosing the weights that train, and telling whether they moved."""

import logging
from collections.abc import Sequence

import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.adapters import add_adapter
from rollboard.backend.training.models.loading import LoadedModel

logger = logging.getLogger(__name__)


def prepare_to_train(model: LoadedModel, spec: RunSpec) -> None:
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
    """TRL and PEFT refuse these too, but only once the warm start is over."""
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
    """Each tensor's bits summed as integers, which is exact: a change in one last digit shows."""
    return [int(weight.detach().float().view(torch.int32).sum()) for weight in weights]
