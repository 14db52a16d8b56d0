"""Whether this machine can run a spec: the checks that need torch or TRL."""

import logging
from pathlib import Path

import torch

from rollboard.backend.config.checks import (
    bitsandbytes_settings,
    check_runnable,
    loads_a_model,
    require_gpu_for,
)
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.trl_fields import CLIPPING_FIELDS
from rollboard.backend.core.errors import BadInput
from rollboard.backend.training.models.hardware import Hardware, detect_hardware

logger = logging.getLogger(__name__)

_PLACEHOLDER_STEPS = 1000  # A length in epochs is not known before the task is.


def require_support(spec: RunSpec) -> None:
    """Raise `BadInput` unless the device, bitsandbytes and TRL all accept the spec."""
    check_runnable(spec)
    if not loads_a_model(spec):
        return
    hardware = detect_hardware(spec.compute)
    if hardware.device == "cpu":
        require_gpu_for(spec, "torch finds none")
    if settings := bitsandbytes_settings(spec):
        _try_bitsandbytes(settings[0], hardware)
    if spec.kind == "train" and spec.trl:
        _try_trl_fields(spec, hardware)


def _try_bitsandbytes(setting: str, hardware: Hardware) -> None:
    try:
        from bitsandbytes.functional import quantize_4bit

        quantize_4bit(torch.ones(64, 64, device=hardware.device), quant_type="nf4")
    except Exception as error:
        raise BadInput(
            f"{setting}: bitsandbytes is installed, but fails on this machine's {hardware.device}. "
            f"Run python -m bitsandbytes to see why. {type(error).__name__}: {error}"
        ) from error


def _try_trl_fields(spec: RunSpec, hardware: Hardware) -> None:
    # Imported late: an evaluation never needs TRL.
    from transformers import get_scheduler

    from rollboard.backend.training.trl_config import grpo_config

    steps = spec.steps or _PLACEHOLDER_STEPS
    try:
        config = grpo_config(spec, hardware, steps, Path("unused"))
    except ValueError as error:
        raise BadInput(f"{', '.join(f'trl.{name}' for name in spec.trl)}: TRL refuses. {error}") from error
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=config.learning_rate)
    try:
        schedule = get_scheduler(
            config.lr_scheduler_type,
            optimizer,
            config.get_warmup_steps(steps),
            steps,
            config.lr_scheduler_kwargs,
        )
        for step in (steps // 2, steps - 1):  # Some values are first used after the warm-up.
            schedule.lr_lambdas[0](step)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise BadInput(f"trl.lr_scheduler_kwargs: they do not suit trl.lr_scheduler_type. {error}") from error
    for name in sorted(CLIPPING_FIELDS & spec.trl.keys()):
        logger.warning(
            "trl.%s will change little or nothing: each batch is trained on once, so the policy ratio is 1.",
            name,
        )
