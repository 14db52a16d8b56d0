"""What a process that may load a model sets up first."""

import ctypes
import logging
import os
import platform
import resource

_OPEN_FILES = 2048
_M_MMAP_THRESHOLD, _MAPPED_BYTES = -3, 32 * 2**20
_M_TRIM_THRESHOLD, _UNTRIMMED_BYTES = -1, 2**30
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def prepare_process() -> None:
    # Each session takes a socket and a lock file, and macOS allows 256 files by default.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
        )
    if _GLIBC is not None:
        # Left to itself it keeps large tensors on its heap, which their changing sizes tear into holes.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        # Memory that is handed back between layers has to be faulted in again, page by page.
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _UNTRIMMED_BYTES)
    # The libraries read these as they are imported.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors on huge pages, where Linux has them.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # oneDNN would keep a kernel for each of 1,024 shapes, and batches seldom have the same shape twice.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    # TRL refuses several GPUs in one process.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("rollboard").setLevel(logging.INFO)
