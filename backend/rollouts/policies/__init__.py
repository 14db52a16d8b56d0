"""Policies that need no local model: scripted ones, and OpenAI-compatible servers."""


class CallFailed(Exception):
    """A call to a policy's server got no usable response. The message never holds the key."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
