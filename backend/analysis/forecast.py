"""A rough forecast of how long a run will take on the runner's machine, and how much memory."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rollboard.backend.config.building import build_spec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.queue import Host
from rollboard.backend.schemas.runs import Run
from rollboard.backend.schemas.tasks import TaskInfo

# What the CPU presets took with SmolLM2-135M on a two-core machine, as benchmarks/learning.py measures.
_PRESET_MINUTES = {"bank": 4, "bank-calls": 14, "maze-steps": 7, "audit": 23, "flatmate": 21}
_REFERENCE_PARAMETERS, _REFERENCE_CORES = 135e6, 2
_SECONDS_PER_EPISODE = (0.1, 4.0)  # From a short single turn, to a long episode.
_EVALUATION_SHARE = 0.5  # An evaluated episode needs no backward pass.
_WORKING_BYTES = 1.6e9  # Python, torch and a micro-batch's activations.
_SIZE = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([MB])(?![a-z])", re.IGNORECASE)


class Forecast(NamedTuple):
    """Either part is None where there is nothing to go by. `basis` says what the time is based on."""

    seconds: tuple[float, float] | None
    basis: str
    memory_bytes: float | None
    memory_limit: int | None  # Of the GPU that it would use, or else of the machine.


def forecast(spec: RunSpec, task: TaskInfo, host: Host, earlier: Sequence[Run]) -> Forecast:
    """`earlier` are succeeded runs of this task, model and kind on this runner, newest first."""
    parameters, work = _count_parameters(spec.model), _count_work(spec, task)
    gpu = None if spec.compute.device == "cpu" else next(iter(host.gpus), None)
    memory = parameters and _WORKING_BYTES + parameters * _bytes_per_parameter(spec, gpu is not None)
    limit = gpu.memory_total if gpu else host.memory_total
    for run in earlier:
        if run.own_spec and run.seconds and (done := _count_work(run.own_spec, task)):
            seconds, peak = run.seconds * work / done, run.provenance.get("peak_memory_bytes")
            is_alike = not gpu and run.own_spec.tuning == spec.tuning and isinstance(peak, int)
            memory = float(str(peak)) if is_alike else memory
            return Forecast((0.75 * seconds, 1.3 * seconds), f"going by {run.name}", memory, limit)
    if gpu or parameters is None:
        return Forecast(None, "no run like it has finished here", memory, limit)
    scale = parameters / _REFERENCE_PARAMETERS * (_REFERENCE_CORES / min(host.cores, 16)) ** 0.5
    if minutes := _PRESET_MINUTES.get(spec.task):
        seconds = 60 * minutes * scale * work / _count_work(_preset(spec.task, task.presets), task)
        return Forecast((0.5 * seconds, 2 * seconds), f"on {host.cores} cores", memory, limit)
    low, high = (each * work * scale for each in _SECONDS_PER_EPISODE)
    return Forecast((low, high), "by how long its prompts and episodes are", memory, limit)


def _preset(task: str, presets: Mapping[str, Mapping[str, Any]]) -> RunSpec:
    return build_spec({"task": task}, presets)


def _count_parameters(model: str) -> float | None:
    """Read a model's size from its name, such as Qwen2.5-0.5B."""
    found = _SIZE.search(model.rpartition("/")[2].replace("_", "-"))
    return float(found[1]) * {"m": 1e6, "b": 1e9}[found[2].lower()] if found else None


def _bytes_per_parameter(spec: RunSpec, has_gpu: bool) -> float:
    if spec.kind == "train" and spec.tuning == "full":
        return 20.0 if spec.grpo.beta else 16.0  # Weights, gradients, AdamW's state and any KL reference.
    return 0.7 if spec.compute.quantization == "4bit" else 2.0 if has_gpu else 4.0


def _count_work(spec: RunSpec, task: TaskInfo) -> float:
    """Count the run's episodes and warm start examples, in episodes of training."""
    cases = min(task.scenarios["held_out"], spec.evaluation.episodes or task.scenarios["held_out"])
    evaluated = _EVALUATION_SHARE * cases * spec.evaluation.samples
    if spec.kind == "eval":
        return evaluated * len(spec.evaluation.policies)
    batch, warm = spec.grpo.prompts_per_step * spec.grpo.group_size, spec.warm_start
    examples = 0 if warm.source == "none" else warm.steps * (warm.examples_per_step or batch)
    return spec.total_steps(task.scenarios["train"]) * batch + examples + evaluated * (3 if examples else 2)
