"""`python -m rollboard.backend.training.jobs.probe ANSWER_FILE`: answer a question that needs torch or users' code."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.crashes import crash_report
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.envs.plugins.loading import describe_file
from rollboard.backend.envs.registry import task_info
from rollboard.backend.schemas.events import BranchOrder
from rollboard.backend.training.jobs import readiness
from rollboard.backend.training.jobs.forks import play_branch
from rollboard.backend.training.jobs.process import prepare_process
from rollboard.backend.training.jobs.tasks import load_task


def _answer(question: dict[str, Any]) -> object:
    if question["about"] == "file":
        return describe_file(Path(question["path"])).model_dump(mode="json")
    if question["about"] == "branch":
        return play_branch(BranchOrder(**question["order"]))
    if question["about"] == "device":
        return readiness.device(question["cores"], question["has_gpu"])
    if question["about"] == "model":
        return readiness.model(question["model"])
    spec = RunSpec.model_validate(question["spec"])
    if question["about"] == "data":
        return task_info(load_task(spec, Home(Path(question["home"])))).model_dump(mode="json")
    from rollboard.backend.training.support import require_support

    require_support(spec)
    return None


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
