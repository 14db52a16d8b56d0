"""An engine's own interpreter: checking its packages, and starting its script."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rollboard.backend.config.engines import ENGINES, Engine
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.training.jobs.script_process import ScriptProcess, open_script

_SCRIPTS = {"unsloth": "unsloth_grpo", "areal": "areal_camel"}
_PRIVATE = {
    "HF_HUB_OFFLINE": "1",  # The job has downloaded the model.
    "DO_NOT_TRACK": "1",
    "UNSLOTH_DISABLE_STATISTICS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "LANGFUSE_ENABLED": "false",
    "TRACEROOT_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
# It imports none of them, so it takes no time.
_LIST_VERSIONS = """
import json, sys
from importlib import metadata, util
def version(name):
    try:
        return metadata.version({"camel": "camel-ai"}.get(name, name))
    except metadata.PackageNotFoundError:
        return "unknown"
print(json.dumps({name: util.find_spec(name) and version(name) for name in sys.argv[1:]}))
"""


@dataclass(frozen=True)
class Interpreter:
    engine: Engine
    python: Path
    module: str
    gpus: str  # The value of CUDA_VISIBLE_DEVICES that the job was given.

    @classmethod
    def find(cls, spec: RunSpec, home: Home, variables: Mapping[str, str]) -> Self:
        python = home.engine_python(spec.engine)
        module = f"rollboard.backend.training.engines.{_SCRIPTS[spec.engine]}"
        # The folder may be a link to an environment. The program is one too, but out of that environment.
        python = python.parent.resolve() / python.name
        gpus = variables.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(spec.compute.processes))))
        return cls(ENGINES[spec.engine], python, module, gpus)

    def check_packages(self) -> JsonObject:
        """Return the versions of the engine's packages. Raises RollboardError if one is missing."""
        command = [str(self.python), "-c", _LIST_VERSIONS, *self.engine.packages]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            versions: JsonObject = json.loads(done.stdout.strip().rpartition("\n")[2])
        except OSError as error:
            raise RollboardError(f"engine: {self.python} cannot be run: {error.strerror}.") from None
        except ValueError:
            raise RollboardError(f"engine: {self.python} does not work.\n{done.stderr[-500:]}") from None
        if missing := [name for name, version in versions.items() if version is None]:
            raise RollboardError(
                f"engine: {self.python} cannot import {', '.join(missing)}, which {self.engine.title} needs. "
                "Install them there, and resume the run."
            )
        return versions

    def start(self, plan: Path) -> AbstractContextManager[ScriptProcess]:
        """Start the engine's script on a plan, in the plan's folder."""
        os.environ.pop("AGENTOPS_API_KEY", None)  # CAMEL would send each call to a tracing service.
        variables = {
            **_PRIVATE,
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",  # For python3.
            "no_proxy": "*",
            "NO_PROXY": "*",
            "CUDA_VISIBLE_DEVICES": self.gpus,
        }
        return open_script([str(self.python), "-m", self.module, str(plan)], plan.parent, variables)
