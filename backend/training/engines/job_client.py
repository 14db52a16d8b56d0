"""How an engine's script talks to the job that started it.

The job writes a plan, a JSON file, and gives its path as the script's one argument:

- `spec`: the run's settings, by section. `steps`: its length.
- `model`: the model's folder. `adapter`: the folder of the adapter to train, if there is one.
- `resume`: a folder that the script saved earlier, to go on from.
- `chat_template`, `context`: the run's template, and the most tokens in a prompt and its reply.
- `device`, `precision`: what the job itself loaded the model on, and in.
- `prompts`: each case's messages. A case is named by its index here.
- `follow_ups`: what the user says after each reply but the last.
- `socket`: a Unix socket in a private folder, which answers one line of JSON with another.
"""

import json
import socket
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Plan = dict[str, Any]


class JobClient:
    def __init__(self, address: str) -> None:
        self._address = address

    def score(self, groups: Sequence[Mapping[str, Any]]) -> list[list[float | None]]:
        """Have the task grade groups of rollouts, and return each one's advantage, or None if it is unscored.

        A group has a `case` and `rollouts`. A rollout has `replies`, each with its `token_ids`, and an
        `error` if sampling failed. A reply that another follows has its `text`, and one that follows another
        has its `prompt`.
        """
        advantages: list[list[float | None]] = self._ask("score", groups=groups)["advantages"]
        return advantages

    def end_step(self, step: int, metrics: Mapping[str, float]) -> tuple[bool, bool]:
        """Report a step, counted from 1. Returns whether to save now, and whether to end after that."""
        answer = self._ask("step", step=step, metrics=metrics)
        return answer["save"], answer["stop"]

    def hand_over(self, step: int, folder: Path) -> None:
        """Give up a saved folder, which becomes the run's checkpoint."""
        self._ask("saved", step=step, folder=str(folder.absolute()))

    def report_failure(self, cause: str) -> None:
        with suppress(OSError):
            self._ask("failed", cause=cause)

    def _ask(self, kind: str, **fields: object) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._address)
            connection.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")
            with connection.makefile("rb") as answers:
                if not (line := answers.readline()):
                    raise ConnectionError("The run's job has ended.")
        return json.loads(line)


def run_plan(train: Callable[[Plan, JobClient], None]) -> None:
    """Call `train` with the plan that the command line names. An exception becomes the run's error."""
    plan = json.loads(Path(sys.argv[1]).read_bytes())
    job = JobClient(plan["socket"])
    try:
        train(plan, job)
    except Exception as error:  # noqa: BLE001 - the log's last lines would be those of the clean-up.
        traceback.print_exc()
        job.report_failure(f"{type(error).__name__}: {error}")
        sys.exit(1)
