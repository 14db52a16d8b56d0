"""The reply is JSON that fits a schema."""

import re

from pydantic_core import from_json

from rollboard.backend.config.json_schema import read_schema
from rollboard.backend.envs.graders.exact import after_thinking
from rollboard.backend.envs.graders.process import judge

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)


def is_right(reply: str, schema: str) -> bool:
    """From any thread. Raises Ungradable."""
    return judge("json_schema", reply, schema)


def compare(reply: str, schema: str) -> bool:
    """With no time limit on the schema's patterns, so only the worker calls it."""
    try:
        validator = read_schema(schema)
    except ValueError as error:
        raise ValueError(f"the schema {error}") from None
    text = after_thinking(reply)
    for candidate in (text, *_FENCED.findall(text)[-1:]):
        try:
            value = from_json(candidate.encode(), allow_inf_nan=False)
        except ValueError:
            continue
        return bool(validator.is_valid(value))
    return False
