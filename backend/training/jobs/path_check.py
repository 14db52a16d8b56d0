"""The process behind `rollboard doctor --train`, which tries each way of training that this machine has.

Run as `python -m rollboard.backend.training.jobs.path_check FOLDER GPUS`, where GPUS is their number. It adds
a line to `FOLDER/rows.jsonl` for each of `PATHS`, in order. With `FOLDER NAME RANK`, it is one process of a
path that needs its own.
"""

import subprocess
import sys
import time
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.processes import format_exit_status, module_command
from rollboard.backend.core.secrets import child_environment
from rollboard.backend.schemas.training_paths import PATHS, ROWS_FILE, PathResult, TrainingPath
from rollboard.backend.training.jobs.process import end_with_parent, gpu_for_rank, prepare_process
from rollboard.backend.training.jobs.rendezvous import Rendezvous

if TYPE_CHECKING:
    from rollboard.backend.training.path_trial import Trial

# The most that sampling, the gradient and the update may differ. Adam magnifies rounding in small gradients.
_EXACT, _ROUNDED = (1e-3, 1e-3, 0.05), (0.25, 0.1, 0.5)


def _find_missing(path: TrainingPath, gpus: int) -> str | None:
    import torch

    from rollboard.backend.training.models.cpu_linear import has_fast_bf16

    lacks = {
        "a CUDA GPU": not gpus,
        "two GPUs": gpus < 2,
        "a CPU with fast bf16": not has_fast_bf16(),
        "a GPU with bf16, or none": bool(gpus)
        and not torch.cuda.is_bf16_supported(including_emulation=False),
    }
    return next(
        (each for each in path.needs if (lacks[each] if each in lacks else not find_spec(each))), None
    )


def _settings(path: TrainingPath) -> dict[str, Any]:
    return {"dtype": "float32", "batch_tokens": 96, **path.compute}


def _run_apart(folder: Path, path: TrainingPath) -> "Trial":
    """Run a path in processes of its own, since it changes a process for good."""
    import torch

    from rollboard.backend.training.path_trial import Trial

    (place := folder / path.name).mkdir()
    children = []
    for rank in range(path.compute.get("processes", 1)):
        variables = child_environment() | {"CUDA_VISIBLE_DEVICES": gpu_for_rank(rank)}
        children.append(
            subprocess.Popen(module_command(__spec__.name, folder, path.name, rank), env=variables)
        )
    try:
        while None in (codes := [each.poll() for each in children]) and not any(codes):
            time.sleep(0.1)
    finally:
        for each in children:
            each.kill()
            each.wait()
    if code := next(filter(None, codes), None):
        causes = [each.read_text("utf-8") for each in sorted(place.glob("failed-*"))]
        raise RollboardError(causes[0] if causes else f"Its process ended with {format_exit_status(code)}.")
    return Trial(*torch.load(place / "trial.pt", weights_only=True))


def _run_rank(folder: Path, path: TrainingPath, rank: int) -> None:
    import torch

    from rollboard.backend.training.distributed import World
    from rollboard.backend.training.path_trial import run_trial

    meeting, size = Rendezvous(folder / path.name), path.compute.get("processes", 1)
    device = "cpu" if path.compute.get("device") == "cpu" else "cuda"
    try:
        with meeting.process_group(rank, size, device) if size > 1 else nullcontext():
            trial = run_trial(folder / "model", _settings(path), World(rank, size))
    except Exception as error:
        meeting.error_file(rank).write_text(f"{type(error).__name__}: {error}", encoding="utf-8")
        raise
    if rank == 0:
        torch.save(tuple(trial), meeting.path / "trial.pt")


def _check(folder: Path, path: TrainingPath, trials: dict[str, "Trial"]) -> PathResult:
    from rollboard.backend.training.models.cuda_graph import has_replayed_graphs, without_graphs
    from rollboard.backend.training.path_trial import run_trial

    if path.against not in (None, *trials):
        return PathResult(path=path.name, status="not tried", detail=f"{path.against} gave no result.")
    if "processes" in path.compute or "vllm" in path.compute:
        trial = _run_apart(folder, path)
    else:
        with nullcontext() if path.uses_graphs else without_graphs():
            trial = run_trial(folder / "model", _settings(path))
    if path.uses_graphs and not has_replayed_graphs():
        raise RollboardError("No graph could be recorded.")
    trials[path.name] = trial
    gaps = [trial.sampling_gap]
    if path.against is not None:
        pairs = zip(trial[1:], trials[path.against][1:], strict=True)
        gaps += [float((found - expected).norm() / expected.norm()) for found, expected in pairs]
    limits = _ROUNDED if path.rounds else _EXACT
    is_close = all(gap <= limit for gap, limit in zip(gaps, limits, strict=False))
    status, detail = ("ok", "") if is_close else ("differs", f"The limits are {', '.join(map(str, limits))}.")
    if not trial.update.any():
        status, detail = "failed", "The weights did not change."
    figures = dict(zip(("sampling", "gradient", "update"), gaps, strict=False))
    return PathResult.model_validate({"path": path.name, "status": status, "detail": detail, **figures})


def _check_all(folder: Path, gpus: int) -> None:
    import torch

    from rollboard.backend.training.path_trial import save_random_model

    save_random_model(folder / "model")
    gpus *= torch.cuda.is_available()
    trials: dict[str, Trial] = {}
    for path in PATHS:
        try:
            if missing := _find_missing(path, gpus):
                result = PathResult(path=path.name, status="not tried", detail=f"It needs {missing}.")
            else:
                result = _check(folder, path, trials)
        except Exception as error:  # noqa: BLE001 - the user reads it, and the other paths go on.
            kind = "" if isinstance(error, RollboardError) else f"{type(error).__name__}: "
            result = PathResult(path=path.name, status="failed", detail=f"{kind}{error}"[:400])
        with (folder / ROWS_FILE).open("a", encoding="utf-8") as rows:
            rows.write(result.model_dump_json() + "\n")


if __name__ == "__main__":
    end_with_parent()
    prepare_process()
    match sys.argv[1:]:
        case [folder, gpus]:
            _check_all(Path(folder), int(gpus))
        case [folder, name, rank]:
            _run_rank(Path(folder), next(each for each in PATHS if each.name == name), int(rank))
