"""The warm start's optimiser. TRL builds the one for GRPO."""

from collections.abc import Sequence

import torch

from rollboard.backend.config.spec import RunSpec


def warm_start_optimizer(parameters: Sequence[torch.Tensor], spec: RunSpec) -> torch.optim.Optimizer:
    """AdamW, with its state held as `compute.optimizer` says."""
    rate, name = spec.warm_start.learning_rate, spec.compute.optimizer
    if name == "adamw":
        return torch.optim.AdamW(parameters, lr=rate, weight_decay=0.0)
    from bitsandbytes.optim.adamw import AdamW8bit, PagedAdamW8bit

    kind = PagedAdamW8bit if name == "paged_adamw_8bit" else AdamW8bit
    return kind(parameters, lr=rate, weight_decay=0.0)
