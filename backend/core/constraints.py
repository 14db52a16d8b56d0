"""Constraints: the replies that a model may give in one turn."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

MAX_CHOICES = 4096


@dataclass(frozen=True)
class Constraint:
    """Either a list of legal replies, or a JSON Schema that a reply must fit.

    A task gives one for each turn, and every model that plays the turn is held to it. It says what is
    legal, never what is good. Scripted policies ignore it.
    """

    choices: tuple[str, ...] = ()
    json_schema: str | None = None  # As JSON text, so that a constraint can be a cache's key.
    is_compact: bool = False  # Whether JSON is written without spaces, as the task's prompt shows it.
    reasoning_tokens: int = 0  # The most tokens of free reasoning, in <think> tags, before the reply.

    @classmethod
    def one_of(cls, replies: Iterable[str]) -> "Constraint":
        """Allow exactly these replies. Raises ValueError if there are none or too many, or one is no text."""
        choices = tuple(dict.fromkeys(replies))
        if not 0 < len(choices) <= MAX_CHOICES:
            raise ValueError(
                f"there must be 1 to {MAX_CHOICES:,} legal replies, and there are {len(choices):,}"
            )
        if not all(isinstance(each, str) and each for each in choices):
            raise ValueError("each legal reply must be text, and not empty")
        return cls(choices)

    @classmethod
    def fitting(cls, schema: dict[str, Any], is_compact: bool = False) -> "Constraint":
        """Allow the JSON that fits this schema."""
        return cls(json_schema=json.dumps(schema), is_compact=is_compact)

    def grammar(self) -> str:
        """Return the schema as an llguidance grammar. Whitespace is fixed, so that it costs no choices."""
        from llguidance import LLMatcher

        space = "" if self.is_compact else " "
        options: Any = {
            "whitespace_flexible": False,
            "item_separator": f",{space}",
            "key_separator": f":{space}",
        }
        return LLMatcher.grammar_from_json_schema(self.json_schema or "{}", overrides=options)

    def find_problem(self) -> str | None:
        """Return why the schema cannot be enforced, or None if it can."""
        if self.json_schema is None:
            return None
        from llguidance import LLMatcher

        try:
            problem = LLMatcher.validate_grammar(self.grammar())
        except ValueError as error:  # Such as a NaN in it.
            problem = str(error)
        return problem.strip().partition("\n")[0][:300] or None


def object_schema(fields: dict[str, Any], required: Iterable[str] | None = None) -> dict[str, Any]:
    """Return the schema of an object with these fields and no others. By default all are required."""
    names = list(fields if required is None else required)
    return {"type": "object", "properties": fields, "required": names, "additionalProperties": False}
