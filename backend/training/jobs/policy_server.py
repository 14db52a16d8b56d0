"""The process behind `rollboard policy serve`: one checkpoint as an OpenAI-compatible server.

Run as `python -m rollboard.backend.training.jobs.policy_server ORDER`, where ORDER is a file descriptor from
which it reads a `ServeOrder`.
"""

import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import uvicorn

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.envs.exported import describe_plainly, rebuild_task
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.schemas.playground import ServeOrder
from rollboard.backend.training.jobs.process import prepare_process


def _in_the_runs_style(task: Task, order: ServeOrder) -> Callable[[Constraint], Constraint]:
    """A request cannot say how the run spaced its JSON or how long it let the model reason."""
    own = None
    with suppress(KeyError, Ungradable):
        own = task.constraint(order.observation) if task.constraint else None
    style = {"is_compact": own.is_compact, "reasoning_tokens": own.reasoning_tokens} if own else {}
    return lambda constraint: replace(constraint, **style)  # type: ignore[arg-type]


def main(order: ServeOrder) -> None:
    prepare_process()
    from rollboard.backend.training.models.shelf import ModelShelf
    from rollboard.backend.training.serving.app import build_app
    from rollboard.backend.training.serving.batching import Batcher

    home, spec = Home.from_environment(), order.agent.spec
    task = rebuild_task(order.agent.model_copy(update={"plain_task": describe_plainly(spec, home)}), home)
    compute = ComputeSettings(device=order.device, quantization=spec.compute.quantization)
    arguments = spec.sampling.chat_template_kwargs
    with ModelShelf().use(order.source, compute, arguments) as model:
        batcher = Batcher(model, spec.sampling, task.is_complete)
        app = build_app(batcher, order.name, home.token(), _in_the_runs_style(task, order))
        print(f"{order.name} is served at {order.url}/v1", flush=True)
        print(
            "Its API key is the runner's token: the file token in its data folder, or ROLLBOARD_TOKEN.",
            file=sys.stderr,
            flush=True,
        )
        config = uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", ws="none")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([socket.socket(fileno=order.listener)])


if __name__ == "__main__":
    try:
        with os.fdopen(int(sys.argv[1])) as file:
            main(ServeOrder(**json.load(file)))
    except RollboardError as error:
        sys.exit(f"Error: {error}")
