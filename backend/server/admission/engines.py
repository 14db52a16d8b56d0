"""Whether a run's engine has an interpreter on this machine, and how to make one."""

import os
import shlex

from rollboard.backend.config.engines import engine_of
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.home import Home

_INSTALL = {
    "unsloth": "python3 -m venv {folder} && {folder}/bin/pip install unsloth",
    "areal": "make one at {folder}, as the guide to Unsloth and AReaL shows. pip alone cannot install it.",
}


def explain_missing_interpreter(spec: RunSpec, home: Home) -> str | None:
    """Return what to install if the spec's engine has no interpreter, or else None."""
    python = home.engine_python(spec.engine)
    if (engine := engine_of(spec)) is None or os.access(python, os.X_OK):
        return None
    how = _INSTALL[spec.engine].format(folder=shlex.quote(str(python.parents[1])))
    return f"engine: {engine.title} needs an environment of its own. On the runner:\n{how}"
