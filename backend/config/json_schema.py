"""Compiling a user's JSON Schema, both to check the setting and to grade replies."""

import json
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=64)
def compile_schema(text: str) -> Any:
    """Return a jsonschema validator for a schema given as JSON text.

    Raises ValueError with a message that continues a sentence about the schema, such as "is not JSON".
    """
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    try:
        schema = json.loads(text, object_hook=_reject_remote_ref)
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError('must be a JSON Schema object, such as {"type": "object"}')
        validator_class = validators.validator_for(schema, default=Draft202012Validator)
        validator_class.check_schema(schema)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error.msg.lower()} at character {error.pos + 1}") from None
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message[:200]}") from None
    except (RecursionError, OverflowError):
        raise ValueError("is nested too deeply, or has a pattern that is too large") from None
    return validator_class(schema, registry=Registry())  # The default registry would fetch what it lacks.


def _reject_remote_ref(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(target := part.get("$ref"), str) and not target.startswith("#"):
        raise ValueError("has a $ref to another document, which is never fetched. Put that part in $defs")
    return part
