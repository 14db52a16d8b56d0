"""Whether a preflight lets a given run start."""

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.formatting import NO_REPLAY


def obstacles(preflight: Preflight, spec: RunSpec) -> str:
    """Empty if there are none."""
    if spec.uses_stored_states and preflight.replayable is False:
        return f"rollouts.mode: this server does not replay. {NO_REPLAY}"
    return preflight.obstacles(spec.kind)
