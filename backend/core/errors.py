"""Errors whose message is written for the user, and shown without a traceback."""


class RollboardError(Exception):
    """The base class: the work failed for a known cause."""


class BadInput(RollboardError):
    """The request is wrong. The message names the cause and the fix."""


class NotFound(BadInput):
    """The request names a run or an episode that does not exist."""


class RunnerUnreachable(RollboardError):
    """The runner did not answer."""


class TokenRefused(BadInput):
    """The runner answered, but did not accept the token."""


class VersionMismatch(RollboardError):
    """The runner is of another release, and the two did not understand each other."""
