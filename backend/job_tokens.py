"""A token that can do one thing: add events to its own run."""

import hmac


def job_token(runner_token: str, run_id: str) -> str:
    """Derived, so none is stored. It says nothing about the runner's token or another run's."""
    return hmac.new(
        runner_token.encode(), f"events of {run_id}".encode(errors="replace"), "sha256"
    ).hexdigest()
