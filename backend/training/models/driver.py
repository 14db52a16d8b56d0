"""Noticing an NVIDIA GPU that torch cannot use, and saying which build of torch could."""

import os

import torch

# PyTorch's wheel indexes, each with the oldest driver that runs it, as NVML numbers CUDA's versions.
_BUILDS = {"cu130": 13000, "cu126": 12000}


def find_unusable_gpu() -> str | None:
    """Return what to do if this process was given a GPU and torch cannot use it, or else None."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    import pynvml  # Slow to import.

    try:
        pynvml.nvmlInit()
        if not pynvml.nvmlDeviceGetCount():
            return None
        driver, newest_cuda = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion()
    except pynvml.NVMLError:
        return None
    return explain_mismatch(driver, newest_cuda, torch.__version__, torch.version.cuda)


def explain_mismatch(driver: str, newest_cuda: int, version: str, built_for: str | None) -> str:
    """`newest_cuda` is the newest version that the driver runs, such as 12040 for 12.4."""
    build = f"is built for CUDA {built_for}" if built_for else "is a build for CPUs"
    runs = f"{newest_cuda // 1000}.{newest_cuda % 1000 // 10}"
    problem = (
        f"There is a GPU, but torch {version} cannot use it. It {build}, and driver {driver} runs {runs}."
    )
    if built_for and int(built_for.partition(".")[0]) <= newest_cuda // 1000:
        return f"{problem} Those fit, so see whether nvidia-smi reports a fault."
    if (index := next((name for name, oldest in _BUILDS.items() if newest_cuda >= oldest), None)) is None:
        return f"{problem} Update the driver to 525 or later."
    wanted = f"torch=={version.partition('+')[0]}"
    return f"{problem} Run: pip install --force-reinstall {wanted} --index-url https://download.pytorch.org/whl/{index}"
