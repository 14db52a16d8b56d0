"""The base class and the string type that every section of a spec is built from."""

import unicodedata
from typing import Annotated, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationInfo, field_validator

MAX_REPLIES_PER_STEP = 4096
MAX_STEPS = 1_000_000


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
