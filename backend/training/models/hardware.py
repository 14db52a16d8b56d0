"""Choosing the device and the precision."""

from dataclasses import dataclass, replace

import torch

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.training.models.cpu_linear import has_fast_bf16
from rollboard.backend.training.models.driver import find_unusable_gpu

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "float32": torch.float32}


@dataclass(frozen=True)
class Hardware:
    """The device (cpu or cuda) and the precision (float32, bf16 or fp16) that passes run in."""

    device: str
    precision: str
    may_multiply_in_bf16: bool = False  # Whether a float32 CPU may run frozen layers in bf16.

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]


def choose_hardware(settings: ComputeSettings, has_cuda: bool, has_bf16: bool) -> Hardware:
    """Resolve the `auto` settings. Raises BadInput for a device or precision that the machine lacks."""
    if settings.device == "cuda" and not has_cuda:
        raise BadInput("compute.device is cuda, but torch finds no CUDA GPU. Set it to auto or cpu.")
    device = "cuda" if has_cuda and settings.device != "cpu" else "cpu"
    if settings.dtype == "auto":
        return Hardware(device, "float32" if device == "cpu" else "bf16" if has_bf16 else "fp16")
    if settings.dtype == "fp16" and device == "cpu":
        raise BadInput("compute.dtype is fp16, which needs a GPU. Set it to auto.")
    if settings.dtype == "bf16" and device == "cuda" and not has_bf16:
        raise BadInput("compute.dtype is bf16, which this GPU lacks. Set it to auto.")
    return Hardware(device, settings.dtype)


def detect_hardware(settings: ComputeSettings) -> Hardware:
    """Resolve the settings for this machine. Raises BadInput sooner than leave a GPU idle unasked."""
    if settings.device != "cpu" and (problem := find_unusable_gpu()):
        raise BadInput(f"{problem}\nTo use the CPU instead, set compute.device to cpu.")
    has_cuda = torch.cuda.is_available()
    has_bf16 = has_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    hardware = choose_hardware(settings, has_cuda, has_bf16)
    is_automatic_cpu = hardware.device == "cpu" and settings.dtype == "auto"
    return replace(hardware, may_multiply_in_bf16=is_automatic_cpu and has_fast_bf16())
