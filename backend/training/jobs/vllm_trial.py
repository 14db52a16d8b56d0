"""Starting vLLM once in a process of its own, so that a run learns of its failure before the warm start.

Run as `python -m rollboard.backend.training.jobs.vllm_trial OPTIONS`, with vLLM's options as JSON.
"""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import module_command
from rollboard.backend.core.secrets import child_environment

_LINES_SHOWN = 8


def try_vllm(folder: Path, settings: ComputeSettings, context: int) -> None:
    """Raise RollboardError unless vLLM loads the model in `folder` and samples a token."""
    options = {
        "model": str(folder),
        "max_model_len": context,
        "gpu_memory_utilization": settings.vllm_memory_share,
        "trust_remote_code": settings.trust_remote_code,
        "enforce_eager": True,  # Compiling would take minutes.
    }
    command = module_command("rollboard.backend.training.jobs.vllm_trial", json.dumps(options))
    variables = child_environment() | {"VLLM_NO_USAGE_STATS": "1"}
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        cause = "\n".join(done.stderr.strip().splitlines()[-_LINES_SHOWN:])
        raise RollboardError(f"vLLM cannot start. Mend that, or set compute.vllm to off.\n{cause}")


if __name__ == "__main__":
    vllm = import_module("vllm")
    vllm.LLM(**json.loads(sys.argv[1])).generate(
        [{"prompt_token_ids": [0]}], vllm.SamplingParams(max_tokens=1)
    )
