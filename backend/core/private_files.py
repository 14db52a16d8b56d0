"""Files that hold a secret."""

import logging
import os
import stat
from pathlib import Path

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home

logger = logging.getLogger(__name__)


def keep_private(file: Path, advice: str) -> None:
    """A copy or a restored backup may have left it open to other users."""
    try:
        if _is_shared(file):
            file.chmod(0o600)
            if _is_shared(file):
                raise OSError(0, "its file system keeps no permissions")
            logger.warning("Other users had access to %s, so it was made private. %s", file, advice)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadInput(
            f"Other users have access to {file}, and it cannot be made private: {error.strerror}. "
            "Remove it, and give the token through an environment variable."
        ) from None


def private_token(home: Home) -> str:
    """The API's token, for a server that is about to rely on it."""
    token = home.token()
    if not os.environ.get("ROLLBOARD_TOKEN", "").strip():
        keep_private(home.path / "token", "If they may have read it, delete it and start the runner again.")
    return token


def _is_shared(file: Path) -> bool:
    return bool(file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))
