"""How often live pages look for news. Many of them slow down together, to leave the CPU to training."""

import threading
import time
from collections import deque
from collections.abc import Hashable
from statistics import fmean

# Of one core, for the redraws of all live pages but one.
_CPU_SHARE = 0.03
_SLOWEST_SECONDS = 15.0
_USUAL_REDRAW_SECONDS = 0.015  # Until some have been timed.


class Pace:
    def __init__(self) -> None:
        self._due: dict[Hashable, float] = {}  # When each page counts as closed, unless it is heard from.
        self._costs = deque([_USUAL_REDRAW_SECONDS], maxlen=20)
        self._lock = threading.Lock()

    def redrew(self, cpu_seconds: float) -> None:
        with self._lock:
            self._costs.append(cpu_seconds)

    def heard_from(self, page: Hashable, interval: float) -> None:
        with self._lock:
            self._due[page] = time.monotonic() + 1.5 * interval + 1

    def interval(self, page: Hashable, fastest: float) -> float:
        with self._lock:
            now = time.monotonic()
            self._due = {each: due for each, due in self._due.items() if due > now}
            others = len(self._due.keys() - {page})
            return max(fastest, min(_SLOWEST_SECONDS, others * fmean(self._costs) / _CPU_SHARE))
