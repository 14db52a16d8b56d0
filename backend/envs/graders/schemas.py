"""The json_schema grader: the reply must be JSON that fits a schema."""

import re

from pydantic_core import from_json

from rollboard.backend.config.json_schema import compile_schema
from rollboard.backend.core.reasoning import strip_thinking
from rollboard.backend.envs.graders.process import run_grader

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)


def is_right(reply: str, schema: str) -> bool:
    """Return whether the reply, or else its last fenced block, is JSON that fits the schema.

    It is safe to call from any thread, and raises Ungradable.
    """
    return run_grader("json_schema", reply, schema)


def compare(reply: str, schema: str) -> bool:
    """Do the work of `is_right`.

    It has no time limit on the schema's patterns, so only the worker process calls it.
    """
    try:
        validator = compile_schema(schema)
    except ValueError as error:
        raise ValueError(f"the schema {error}") from None
    text = strip_thinking(reply)
    for candidate in (text, *_FENCED.findall(text)[-1:]):
        try:
            value = from_json(candidate.encode(), allow_inf_nan=False)
        except ValueError:
            continue
        return bool(validator.is_valid(value))
    return False
