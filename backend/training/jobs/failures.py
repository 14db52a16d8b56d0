"""Why a job failed, in words that say what to do."""

import errno
import re
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.secrets import without_secrets

_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


def cause_of(error: Exception, folder: Path) -> str:
    text = str(error) if isinstance(error, RollboardError) else f"{type(error).__name__}: {error}"
    if files.is_full(folder) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        text = f"{files.DISK_IS_FULL}\n{text}"
    elif isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        where = "The GPU" if "CUDA" in text or "CUBLAS" in text else "The machine"
        text = (
            f"{where} ran out of memory. Clone the run with a lower compute.batch_tokens, with "
            f"compute.activation_checkpointing or with a smaller model.\n{text}"
        )
    return without_secrets(text).encode(errors="replace").decode()
