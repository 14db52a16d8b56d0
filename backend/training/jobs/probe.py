"""The process that answers one question for which the server would need torch or users' code.

Run as `python -m rollboard.backend.training.jobs.probe ANSWER_FILE`, with the question as JSON on stdin. The
file gets a JSON object with either `result` or `error`.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.crashes import crash_report
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home, RunFolder
from rollboard.backend.envs.plugins.loading import describe_file
from rollboard.backend.envs.presets import CPU_MODEL
from rollboard.backend.envs.registry import task_info
from rollboard.backend.envs.suites.loading import load_suite_task
from rollboard.backend.schemas.events import JobOrder, ReplayOrder, TrialOrder
from rollboard.backend.training.jobs import trials
from rollboard.backend.training.jobs.forks import play_branch
from rollboard.backend.training.jobs.process import prepare_process
from rollboard.backend.training.jobs.reporter import Reporter
from rollboard.backend.training.jobs.rollout_runner import open_rollout_runner
from rollboard.backend.training.jobs.tasks import load_task, load_task_and_preview
from rollboard.backend.training.teachers import demonstrations
from rollboard.backend.training.transcripts import count_examples, parse_copy, require_trainable

_TRIALS: dict[str, Any] = {"check": trials.check, "play": trials.play, "measure": trials.measure}


def _answer(question: dict[str, Any]) -> object:
    if question["about"] == "file":
        return describe_file(Path(question["path"])).model_dump(mode="json")
    if question["about"] == "suite":
        return task_info(load_suite_task(question["task"])).model_dump(mode="json")
    if question["about"] == "branch":
        return play_branch(ReplayOrder(**question["order"]))
    if trial := _TRIALS.get(question["about"]):
        return trial(TrialOrder(**question["order"])).model_dump(mode="json")
    if question["about"] == "device":
        return _check_device(question["cores"])
    if question["about"] == "model":
        return _check_model(question["model"])
    if question["about"] == "teacher":
        return _try_teacher(JobOrder(**question["order"]))
    spec = RunSpec.model_validate(question["spec"])
    if question["about"] == "transcripts":
        task = load_task(spec, Home(Path(question["home"])))
        return count_examples(require_trainable(parse_copy(question["attachment"]), task))
    if question["about"] == "data":
        task, preview = load_task_and_preview(spec, Home(Path(question["home"])))
        return task_info(task).model_copy(update={"dataset_preview": preview}).model_dump(mode="json")
    from rollboard.backend.training.support import require_support

    require_support(spec)
    return None


def _try_teacher(order: JobOrder) -> int:
    """Play a warm start's function until it gives one example. Raises RollboardError if it gives none."""
    reporter = Reporter(RunFolder(order.home), order.attempt, is_silent=True)
    with open_rollout_runner(order, reporter) as rollout_runner:
        return len(demonstrations(rollout_runner, order.spec, Home(order.home), wanted=1, seed=0))


def _check_device(cores: int) -> dict[str, str]:
    """Report what torch would train on, as a status and a sentence."""
    import torch

    import rollboard.backend.training.jobs.train  # noqa: F401 - all that training needs must import.
    from rollboard.backend.training.models.driver import find_unusable_gpu

    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(0)
        size = f"{gpu.total_memory / 1e9:.0f} GB"
        return {"status": "ok", "detail": f"{gpu.name}, {size}, CUDA {torch.version.cuda}."}
    if problem := find_unusable_gpu():
        return {"status": "problem", "detail": problem}
    return {"status": "ok", "detail": f"{cores} CPU cores and no GPU, which is enough for small models."}


def _check_model(name: str | None) -> dict[str, str]:
    """Report whether a model is at hand or can be downloaded, without downloading it."""
    from huggingface_hub import errors, get_hf_file_metadata, get_token, hf_hub_url, try_to_load_from_cache

    name = name or CPU_MODEL
    if Path(name).is_absolute():
        if not any(Path(name, each).is_file() for each in ("config.json", "adapter_config.json")):
            raise RollboardError(f"{name} has no config.json, so it is not a model's folder.")
        return {"status": "ok", "detail": f"{name} is a model's folder."}
    try:
        found = try_to_load_from_cache(name, "config.json")
        is_cached = isinstance(found, str) and any(Path(found).parent.glob("*.safetensors"))
        if not is_cached:
            get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=10)
    except errors.GatedRepoError:
        raise RollboardError(f"{name} is gated. Accept its terms on the Hub, and set HF_TOKEN.") from None
    except (errors.RepositoryNotFoundError, errors.EntryNotFoundError, errors.HFValidationError):
        raise RollboardError(f"The Hub has no model {name}. A private one needs HF_TOKEN.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        raise RollboardError(
            f"The Hub answered HTTP {status} for {name}. Check the name and HF_TOKEN."
        ) from None
    except Exception as error:  # noqa: BLE001 - its HTTP library has many kinds.
        raise RollboardError(f"{name} is not cached, and the Hub did not send it: {error}") from None
    token = (
        "A Hub token is set."
        if get_token()
        else "No Hub token is set; only gated and private models need one."
    )
    return {"status": "ok", "detail": f"{name} {'is cached' if is_cached else 'can be downloaded'}. {token}"}


def main(answer_file: Path) -> None:
    prepare_process()
    try:
        answer = {"result": _answer(json.load(sys.stdin))}
    except RollboardError as error:
        answer = {"error": str(error)}
    except Exception as error:  # noqa: BLE001 - the user reads it.
        answer = {"error": crash_report("The check", error)}
    answer_file.write_text(json.dumps(answer), encoding="ascii")
    os._exit(0)  # A thread that a user's file started must not keep the process alive.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
