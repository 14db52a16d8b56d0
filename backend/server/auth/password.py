"""Checking the password, and limiting guesses at it."""

import hashlib
import math
import secrets
import time
import unicodedata
from collections import deque

WINDOW_SECONDS = 60
GUESSES_BY_ONE = 5
GUESSES_BY_ALL = 30  # An address is easy to change, or to misstate through a proxy.


class Password:
    def __init__(self, password: str) -> None:
        self._digest = _digest(password)
        self._misses: deque[tuple[float, str]] = deque(maxlen=GUESSES_BY_ALL)

    def seconds_to_wait(self, address: str) -> int:
        """Until then, even the right password is not looked at."""
        everyones = [at for at, _ in self._misses]
        own = [at for at, by in self._misses if by == address]
        limits = ((everyones, GUESSES_BY_ALL), (own, GUESSES_BY_ONE))
        ends = [times[-limit] + WINDOW_SECONDS for times, limit in limits if len(times) >= limit]
        return max([0, *(math.ceil(end - time.monotonic()) for end in ends)])

    def accepts(self, guess: str, address: str) -> bool:
        is_right = secrets.compare_digest(_digest(guess), self._digest)
        if not is_right:
            self._misses.append((time.monotonic(), address))
        return is_right


def _digest(text: str) -> bytes:
    """Of one length, so that the time of a comparison does not tell the password's."""
    return hashlib.sha256(unicodedata.normalize("NFC", text.strip()).encode(errors="replace")).digest()
