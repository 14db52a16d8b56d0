"""How an endpoint has been answering."""

import threading
import time
from statistics import median

from rollboard.backend.schemas.endpoints import Latency


class Traffic:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: list[float] = []
        self._errors = 0
        self.last_answer_at = 0.0

    def answered(self, seconds: float) -> None:
        with self._lock:
            self._seconds.append(seconds)
            self.last_answer_at = time.monotonic()

    def failed(self) -> None:
        with self._lock:
            self._errors += 1

    def latency(self) -> Latency | None:
        with self._lock:
            seconds, errors = list(self._seconds), self._errors
        if not seconds:
            return None
        return Latency(
            median_seconds=median(seconds), max_seconds=max(seconds), requests=len(seconds), errors=errors
        )

    def take_metrics(self) -> dict[str, float]:
        """Of the requests since the last call. With no answers there is no latency, rather than one of 0."""
        with self._lock:
            seconds, errors, self._seconds, self._errors = self._seconds, self._errors, [], 0
        metrics = {"environment/requests": float(len(seconds)), "environment/errors": float(errors)}
        if seconds:
            metrics |= {
                "environment/latency_median": median(seconds),
                "environment/latency_max": max(seconds),
            }
        return metrics
