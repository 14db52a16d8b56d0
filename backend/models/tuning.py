"""Choosing the weights that train, and telling whether they moved."""

import logging
from collections.abc import Sequence

import torch

from rollboard.backend.errors import RollboardError
from rollboard.backend.models.adapters import add_adapter
from rollboard.backend.models.loading import LoadedModel
from rollboard.backend.spec import RunSpec

logger = logging.getLogger(__name__)


def prepare_to_train(model: LoadedModel, spec: RunSpec) -> None:
    if spec.tuning == "full":
        _unfreeze(model)
    elif model.has_adapter:
        logger.info("Training the given adapter further, so the lora settings are not used")
    else:
        add_adapter(model, spec.lora, spec.seed)
    for weight in trainable_weights(model):
        # In 16 bits, a small update would be rounded away. Fused optimisers need the usual layout.
        weight.data = weight.data.float().contiguous()
    if spec.compute.activation_checkpointing:
        # Each layer does it for itself, and only in a pass that needs gradients.
        model.network.activation_checkpointing_enable({"use_reentrant": False})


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
