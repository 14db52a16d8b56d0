"""The base class and the field types that every section of a spec is built from."""

import keyword
import math
import unicodedata
from typing import Annotated, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

MAX_REPLIES_PER_STEP = 4096
MAX_STEPS = 1_000_000
# transformers gives a chat template these itself, and the last three are Jinja's constants.
_NOT_ARGUMENTS = ("messages", "tools", "documents", "add_generation_prompt", "true", "false", "none")


def _check_one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError("must be one line with no control characters")
    return text


# A short, non-empty, single-line string.
Line = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500),
    AfterValidator(_check_one_line),
]


def _check_template_arguments(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name, value in arguments.items():
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name in _NOT_ARGUMENTS:
            raise ValueError("each name must be a template's own variable, such as enable_thinking")
        if not isinstance(value, str | int | float) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise ValueError(f"{name[:80]} must be true, false, a number or text")
        if isinstance(value, str) and value.lower() in ("true", "false"):
            raise ValueError(f"{name[:80]} is in quotes, and to a template any text is true. Remove them")
    return arguments


TemplateArguments = Annotated[
    dict[Line, JsonValue], Field(max_length=32), AfterValidator(_check_template_arguments)
]


class Settings(BaseModel):
    """The base class of every group of settings that a user writes: a spec, its sections, `runner.toml`.

    Instances are frozen. An unknown key is an error, so a typo is never ignored, and so are NaN, infinity and
    a boolean given for a number. A number given for a text setting becomes text. In a spec, each field's
    `description` is the help that users see.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_bool_as_number(cls, value: object, info: ValidationInfo) -> object:
        # YAML reads `yes` as True, which pydantic would take for 1.
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and {annotation, *get_args(annotation)} & {int, float}:
            raise ValueError("must be a number, not true or false")
        return value
