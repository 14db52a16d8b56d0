"""Who gets which GPUs, or a CPU slot, and in what order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rollboard.backend.schemas.queue_formatting import counted
from rollboard.backend.server.host import visible_gpus
from rollboard.backend.server.settings import RunnerSettings
from rollboard.storage.database import Row


@dataclass(frozen=True)
class Slot:
    gpus: list[str] = field(default_factory=list)  # None make it a CPU slot. Ray picks the real ones itself.
    ray_address: str | None = None  # Kept, so that a runner with other settings still finds the job.

    @classmethod
    def of(cls, run: Row) -> "Slot":
        return cls(**run["slot"] or {})

    def __str__(self) -> str:
        if self.ray_address is not None:
            return f"Ray, {counted(len(self.gpus), 'GPU')}" if self.gpus else "Ray, CPU"
        return f"GPU {', '.join(self.gpus)}" if self.gpus else "CPU"


class Slots:
    def __init__(self, settings: RunnerSettings) -> None:
        self._settings = settings

    @cached_property
    def gpus(self) -> list[str]:
        if self._settings.executor == "ray":
            return [str(number) for number in range(self._settings.ray_gpus)]
        return visible_gpus() if self._settings.gpus is None else list(dict.fromkeys(self._settings.gpus))

    def gpus_wanted(self, spec: dict[str, Any], sources: dict[str, str]) -> int:
        """A run that loads no model has no use for one."""
        if "source" in spec:
            return int(spec["gpus"]) if self.gpus else 0
        compute = spec.get("compute", {})
        if not sources or compute.get("device") == "cpu" or not self.gpus:
            return 0
        return int(compute.get("processes", 1)) if spec.get("kind", "train") == "train" else 1

    def obstacle(self, spec: dict[str, Any], sources: dict[str, str]) -> str | None:
        """Why this runner could never start it."""
        compute = spec.get("compute", {})
        if compute.get("trust_remote_code") and not self._settings.trust_remote_code:
            return (
                "compute.trust_remote_code: this runner does not allow it. Its owner can set "
                "trust_remote_code = true in runner.toml, in its data folder."
            )
        if (wanted := self.gpus_wanted(spec, sources)) > len(self.gpus):
            setting = "gpus" if "source" in spec else "compute.processes"
            return f"{setting}: it asks for {wanted} GPUs, and the runner has {len(self.gpus)}."
        if self._settings.executor == "ray" and sources and compute.get("device") == "cuda" and not self.gpus:
            return "compute.device is cuda, but the runner's ray_gpus is 0."
        return None

    def assign(self, waiting: Sequence[Row], taken: Sequence[Slot]) -> Iterator[tuple[Row, Slot]]:
        """In order. One that waits for GPUs holds back later ones that want any, so it is never starved."""
        settings = self._settings
        address = settings.ray_address if settings.executor == "ray" else None
        load, cpu_jobs = (
            Counter(gpu for slot in taken for gpu in slot.gpus),
            sum(not each.gpus for each in taken),
        )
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
