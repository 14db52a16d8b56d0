"""Reading a JSON Schema, for the settings and for the grader."""

import json
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=64)
def read_schema(text: str) -> Any:
    """A validator. Raises ValueError with the rest of a sentence about the schema."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    try:
        schema = json.loads(text, object_hook=_without_remote_reference)
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError('must be a JSON Schema object, such as {"type": "object"}')
        kind = validators.validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error.msg.lower()} at character {error.pos + 1}") from None
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message[:200]}") from None
    except (RecursionError, OverflowError):
        raise ValueError("is nested too deeply, or has a pattern that is too large") from None
    return kind(schema, registry=Registry())  # The default registry would fetch what it lacks.


def _without_remote_reference(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(target := part.get("$ref"), str) and not target.startswith("#"):
        raise ValueError("has a $ref to another document, which is never fetched. Put that part in $defs")
    return part
