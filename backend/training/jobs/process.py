"""Setting up a child process that may load a model."""

import ctypes
import logging
import os
import platform
import resource
import sys
import threading
import time
from typing import NoReturn, TextIO

_OPEN_FILES = 2048
_EXIT_SECONDS = 5.0
_M_MMAP_THRESHOLD, _MAPPED_BYTES = -3, 32 * 2**20
_M_TRIM_THRESHOLD, _UNTRIMMED_BYTES = -1, 2**30
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES")  # All that the job was given.


def gpu_for_rank(rank: int) -> str:
    """Return the `CUDA_VISIBLE_DEVICES` of one rank: a single GPU of those that the job was given."""
    return str(rank) if _GPUS is None else "".join(_GPUS.split(",")[rank : rank + 1])


def end_with_parent() -> None:
    """Exit this process as soon as its parent is gone.

    Without its watchdog a job counts as lost, and must not go on writing.
    """
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, name="parent", daemon=True).start()


def exit_soon(code: int) -> NoReturn:
    """Exit as usual, but within a few seconds, whatever threads or exit handlers users' code has left."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [code])
    timer.daemon = True
    timer.start()
    sys.exit(code)


def reserve_stdout() -> TextIO:
    """Return stdout for answers alone. Whatever a library prints goes to stderr from now on."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return answers


def prepare_process() -> None:
    """Set this process's limits, allocator, library variables and logging. Call it before importing torch."""
    # Each session takes a socket and a lock file, and macOS allows 256 files by default.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
        )
    if _GLIBC is not None:
        # By default glibc keeps large tensors on its heap, which their changing sizes fragment.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        # Memory that is handed back between layers has to be faulted in again, page by page.
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _UNTRIMMED_BYTES)
    # The libraries read these as they are imported.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors on huge pages, where Linux has them.
    # By default a waiting thread spins for so long that, beside other work, it starves the one it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # oneDNN would keep a kernel for each of 1,024 shapes, and batches seldom have the same shape twice.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    # As it is imported, bitsandbytes would fetch a compiled kernel from the Hub, and run it.
    os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    # TRL refuses several GPUs in one process.
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu_for_rank(0)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("rollboard").setLevel(logging.INFO)
