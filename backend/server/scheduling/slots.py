"""Assigning GPUs and CPU slots to queued runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rollboard.backend.schemas.queue_formatting import pluralize
from rollboard.backend.server.host import visible_gpus
from rollboard.backend.server.settings import RunnerSettings
from rollboard.storage.database import Row


@dataclass(frozen=True)
class Slot:
    """The compute that one job is given. It is stored in the run's `slot` column."""

    gpus: list[str] = field(default_factory=list)  # Empty for a CPU slot. Ray picks its own devices.
    ray_address: str | None = None  # Stored, so that a runner with other settings still finds the job.

    @classmethod
    def of(cls, run: Row) -> "Slot":
        return cls(**run["slot"] or {})

    def __str__(self) -> str:
        if self.ray_address is not None:
            return f"Ray, {pluralize(len(self.gpus), 'GPU')}" if self.gpus else "Ray, CPU"
        return f"GPU {', '.join(self.gpus)}" if self.gpus else "CPU"


class Slots:
    """The runner's capacity, and the rules for sharing it out. It keeps no record of what is taken."""

    def __init__(self, settings: RunnerSettings) -> None:
        self._settings = settings

    @cached_property
    def gpus(self) -> list[str]:
        if self._settings.executor == "ray":
            return [str(number) for number in range(self._settings.ray_gpus)]
        return visible_gpus() if self._settings.gpus is None else list(dict.fromkeys(self._settings.gpus))

    def gpus_wanted(self, spec: dict[str, Any], sources: dict[str, str]) -> int:
        """Return how many GPUs a run needs: 0 if it loads no model, or if the runner has none."""
        if "source" in spec:
            return int(spec["gpus"]) if self.gpus else 0
        compute = spec.get("compute", {})
        if not sources or compute.get("device") == "cpu" or not self.gpus:
            return 0
        return int(compute.get("processes", 1)) if spec.get("kind", "train") == "train" else 1

    def find_obstacle(self, spec: dict[str, Any], sources: dict[str, str]) -> str | None:
        """Return why this runner could never start the run, or None if it could."""
        compute = spec.get("compute", {})
        if compute.get("trust_remote_code") and not self._settings.trust_remote_code:
            return (
                "compute.trust_remote_code: this runner does not allow it. Its owner can set "
                "trust_remote_code = true in runner.toml, in its data folder."
            )
        is_areal = spec.get("engine") == "areal" and spec["kind"] == "train" and spec["steps"] != 0
        if is_areal and (count := len(self.gpus)) < 2:
            return f"engine: AReaL needs a GPU to train on and another to sample on. The runner has {count}."
        if (wanted := self.gpus_wanted(spec, sources)) > len(self.gpus):
            setting = "gpus" if "source" in spec else "compute.processes"
            return f"{setting}: it asks for {wanted} GPUs, and the runner has {len(self.gpus)}."
        if self._settings.executor == "ray" and sources and compute.get("device") == "cuda" and not self.gpus:
            return "compute.device is cuda, but the runner's ray_gpus is 0."
        return None

    def assign(self, waiting: Sequence[Row], taken: Sequence[Slot]) -> Iterator[tuple[Row, Slot]]:
        """Yield the waiting runs that can start now, in the queue's order, each with its slot.

        A run that waits for GPUs holds back later runs that want any, so a large job is never starved.
        """
        settings = self._settings
        address = settings.ray_address if settings.executor == "ray" else None
        load = Counter(gpu for slot in taken for gpu in slot.gpus)
        cpu_jobs = sum(not slot.gpus for slot in taken)
        is_held_back = False
        for run in waiting:
            if wanted := self.gpus_wanted(run["spec"], run["sources"]):
                free = sorted(
                    (each for each in self.gpus if load[each] < settings.jobs_per_gpu), key=load.__getitem__
                )
                is_held_back = is_held_back or len(free) < wanted
                if not is_held_back:
                    load.update(free[:wanted])
                    yield run, Slot(free[:wanted], address)
            elif cpu_jobs < settings.cpu_slots:
                cpu_jobs += 1
                yield run, Slot([], address)
