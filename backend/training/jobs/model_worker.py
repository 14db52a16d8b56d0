"""The inspector's process for models: it counts a prompt's tokens, or replies to it.

Each request is a line of JSON on stdin, and each answer a line on stdout. The last model stays loaded.
"""

import json
import sys
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.envs.parsing import has_json_object
from rollboard.backend.training.jobs.process import prepare_process, reserve_stdout
from rollboard.backend.training.models.chat_template import prompt_ids, set_template_arguments

_Arguments = tuple[tuple[str, object], ...]  # The chat template's.


@lru_cache(maxsize=2)
def _cached_tokenizer(source: str, arguments: _Arguments) -> Any:
    from rollboard.backend.training.models.download import fetch_model
    from rollboard.backend.training.models.loading import load_tokenizer

    tokenizer = load_tokenizer(fetch_model(source, with_weights=False))
    set_template_arguments(tokenizer, dict(arguments))
    return tokenizer


@lru_cache(maxsize=1)
def _cached_model(source: str, arguments: _Arguments) -> Any:
    from rollboard.backend.training.jobs.models import model_on_cpu

    model = model_on_cpu(source)
    set_template_arguments(model.tokenizer, dict(arguments))
    return model


def _answer(request: dict[str, Any]) -> object:
    from rollboard.backend.core.policy import PolicyFailure, Request
    from rollboard.backend.training.models.policy import ModelPolicy

    if "sampling" not in request:
        tokenizer = _cached_tokenizer(request["source"], tuple(request["arguments"].items()))
        return len(prompt_ids(tokenizer, request["messages"]))
    sampling = SamplingSettings(**request["sampling"])
    constraint = TypeAdapter[Constraint | None](Constraint | None).validate_python(request["constraint"])
    model = _cached_model(request["source"], tuple(request["sampling"]["chat_template_kwargs"].items()))
    policy = ModelPolicy(model, sampling, has_json_object, greedy=True)
    (reply,) = policy.reply([Request(request["messages"], {}, constraint=constraint)])
    if isinstance(reply, PolicyFailure):
        raise ValueError(reply.cause)
    return reply.model_dump()


def main() -> None:
    prepare_process()
    answers = reserve_stdout()
    for line in sys.stdin:
        try:
            answer = {"result": _answer(json.loads(line))}
        except Exception as error:  # noqa: BLE001 - whatever stops a model from loading is for the user to read.
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
