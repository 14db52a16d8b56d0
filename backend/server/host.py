"""The runner's machine: its cores, memory, disk and GPUs, and how much of each is in use."""

import os
import shutil
import socket
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil

from rollboard.backend.core.home import Home
from rollboard.backend.schemas.queue import Gpu, Host

_CPU_SAMPLE_SECONDS = 0.2


def host_usage(home: Home) -> Host:
    """Measure the machine's present load. It blocks for a moment, to sample the CPU."""
    memory, disk = psutil.virtual_memory(), runs_disk_usage(home)
    return Host(
        name=socket.gethostname(),
        cores=usable_cores(),
        cpu_percent=psutil.cpu_percent(_CPU_SAMPLE_SECONDS),
        memory_used=memory.total - memory.available,
        memory_total=memory.total,
        disk_free=disk.free,
        disk_total=disk.total,
        gpus=[_gpu(index) for index in range(_gpu_count())],
    )


def runs_disk_usage(home: Home) -> Any:
    """Return `shutil.disk_usage` of the disk that holds the runs' folders."""
    return shutil.disk_usage(home.runs if home.runs.exists() else home.path)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    every, chosen = [str(index) for index in range(_gpu_count())], os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not every:
        return every
    return [
        each for each in chosen.replace(",", " ").split() if each in every or each[:4] in ("GPU-", "MIG-")
    ]


@cache
def _gpu_count() -> int:
    import pynvml  # Slow to import.

    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return 0


def _gpu(index: int) -> Gpu:
    import pynvml

    def ask(question: Callable[[Any], Any]) -> Any:
        """Return None if the card does not support the query, or has dropped off the bus."""
        try:
            return question(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError:
            return None

    rates, memory = ask(pynvml.nvmlDeviceGetUtilizationRates), ask(pynvml.nvmlDeviceGetMemoryInfo)
    return Gpu(
        index=index,
        name=ask(pynvml.nvmlDeviceGetName) or "No answer",
        percent=None if rates is None else rates.gpu,
        memory_used=None if memory is None else memory.used,
        memory_total=None if memory is None else memory.total,
    )
