"""Formatting the queue, the runner's machine, sweeps and lineage as text, for pages and commands."""

from typing import NamedTuple

from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.queue import Host, Queue, QueuedRun, Spread, Sweep, SweepCell, SweepSummary
from rollboard.backend.schemas.runs import Relative

SPLIT_LABELS = {"validation": "validation", "held_out": "held-out"}


class Gauge(NamedTuple):
    """The use of one resource: a share from 0 to 1 (None if unknown), and a caption."""

    name: str
    share: float | None
    text: str


def pluralize(count: int, noun: str) -> str:
    """Return a count with its noun: "1 core", "8 cores"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def gauges(host: Host) -> list[Gauge]:
    """Return the use of the CPU, memory, disk and each GPU."""
    found = [
        Gauge("CPU", host.cpu_percent / 100, f"{host.cpu_percent:.0f}% of {pluralize(host.cores, 'core')}"),
        _memory_gauge("Memory", host.memory_used, host.memory_total),
        Gauge("Disk", 1 - host.disk_free / max(1, host.disk_total), f"{host.disk_free / 1e9:,.1f} GB free"),
    ]
    for gpu in host.gpus:
        busy = None if gpu.percent is None else gpu.percent / 100
        found.append(Gauge(f"GPU {gpu.index}", busy, f"{formatting.percent(busy)} busy, {gpu.name}"))
        if gpu.memory_used is not None and gpu.memory_total:
            found.append(_memory_gauge(f"GPU {gpu.index} memory", gpu.memory_used, gpu.memory_total))
    return found


def _memory_gauge(name: str, used: int, total: int) -> Gauge:
    return Gauge(name, used / total, f"{used / 1e9:,.1f} of {total / 1e9:,.1f} GB")


def describe_capacity(queue: Queue) -> str:
    """Say where jobs run, and how many slots there are."""
    gpus = (
        f"{pluralize(queue.gpus, 'GPU')} for {pluralize(queue.jobs_per_gpu, 'job')} each"
        if queue.gpus
        else "no GPU"
    )
    where = "on a Ray cluster" if queue.executor == "ray" else "on the runner's machine"
    return f"Jobs run {where}, with {pluralize(queue.cpu_slots, 'CPU slot')} and {gpus}."


def describe_needs(run: QueuedRun) -> str:
    """Say what a waiting run needs: "needs 2 GPUs"."""
    return f"needs {pluralize(run.gpus, 'GPU') if run.gpus else 'a CPU slot'}"


def describe_relation(relative: Relative) -> str:
    """Say how two runs are related: "cloned", or "branched at trained, step 40"."""
    if relative.relation == "clone":
        return "cloned"
    is_named = relative.step is not None and not str(relative.checkpoint).startswith("checkpoint-")
    return f"branched at {relative.checkpoint}" + (f", step {relative.step}" if is_named else "")


def status_counts(sweep: SweepSummary) -> str:
    """Count a sweep's runs by status: "2 running, 4 queued"."""
    return ", ".join(f"{count} {status}" for status, count in sweep.statuses.items())


def score(sweep: Sweep, value: float | None) -> str:
    """Format a value of the sweep's measure: a percentage for success, else a number."""
    if value is not None and sweep.measure == "success":
        return f"{value:.1%}"
    return formatting.number(value)


def cell_scores(sweep: Sweep, cell: SweepCell) -> dict[str, str]:
    """Return a cell's scores as text, by column heading. The split that ranks comes first."""

    def text(spread: Spread | None) -> str:
        mean = score(sweep, spread.mean if spread else None)
        return mean if spread is None or spread.std is None else f"{mean} ± {score(sweep, spread.std)}"

    ranking: Spread | None = getattr(cell, sweep.ranked_by)
    splits = dict.fromkeys(
        [sweep.ranked_by, *(s for s in SPLIT_LABELS if any(getattr(c, s) for c in sweep.cells))]
    )
    return {
        **{f"{SPLIT_LABELS[split]} {sweep.measure}": text(getattr(cell, split)) for split in splits},
        "seeds scored": f"{ranking.n if ranking else 0} of {len(cell.runs)}",
    }


def ranking_method(sweep: Sweep) -> str:
    """Say how the sweep's cells were scored and ranked."""
    split = SPLIT_LABELS[sweep.ranked_by]
    method = f"The policy {sweep.policy}: mean ± standard deviation over seeds, ranked on {split} cases."
    if sweep.ranked_by == "validation":
        return f"{method} Held-out cases played no part in the ranking."
    return method
