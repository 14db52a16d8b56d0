"""The `dataset` section of a spec."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.config.json_schema import compile_schema
from rollboard.backend.config.templates import compile_template, find_variables

MAX_ROWS = 200_000
FILE_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_SPLIT_NAME = re.compile(r"\w+(\.\w+)*")


def is_path(source: str) -> bool:
    """Return whether a source is a file on the runner, and not a name on the Hub."""
    return source.startswith(("/", "~/"))


def _is_name(text: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(text)) and not text.lower().endswith(FILE_KINDS)


def _blank_to_none(text: str | None) -> str | None:
    return text if text and text.strip() else None


_Text = Annotated[Annotated[str, StringConstraints(max_length=20_000)] | None, AfterValidator(_blank_to_none)]


class DatasetSettings(Settings):
    """How a table of questions and answers becomes a task's scenarios, and how replies are graded."""

    source: Line | None = Field(
        None,
        description="A dataset's Hub name, or the absolute path of a JSONL, JSON, CSV, TSV or Parquet file "
        "on the runner.",
    )
    config: Line | None = Field(None, description="A Hub dataset's config (subset), such as main.")
    split: Line = Field("train", description="The Hub dataset's split to train on.")
    held_out: Line | None = Field(
        None,
        description="Another split of the Hub dataset, or a file's absolute path, to evaluate on. "
        "Empty sets a share of the source aside.",
    )
    held_out_share: float = Field(
        0.1, gt=0, le=0.5, description="Share of the questions to hold out. Half as many are for validation."
    )
    max_rows: int | None = Field(
        None, ge=3, le=MAX_ROWS, description="Read only the first rows of each file or split."
    )
    question_column: Line | None = Field(
        None, description="Holds text or a list of messages. Empty looks for the usual names."
    )
    whole_question: bool = Field(
        False,
        description="Add a row's passage, input, choices and system message to its prompt, by their names.",
    )
    template: _Text = Field(
        None, description="A prompt made of columns, in place of the question's: {{ Body }} {{ Question }}."
    )
    answer_column: Line | None = Field(
        None,
        description="What replies are graded against; a.b is b within a. Empty looks for the usual names.",
    )
    solution_column: Line | None = Field(
        None, description="What the expert replies. Empty means a column named solution, or else the answer."
    )
    schema_column: Line | None = Field(
        None, description="Holds each row's own JSON Schema. Empty looks for schema or json_schema."
    )
    system: _Text = Field(None, description="A system prompt to put before every question.")
    grader: Literal["math", "exact", "regex", "json_schema", "judge"] = Field(
        "math",
        description="A reply is right if it has the same value, text or captured text, or fits a schema. "
        "judge leaves the grading to the judge. Left out, it is exact for short answers that are not math.",
    )
    pattern: _Text = Field(
        None,
        description="For the regex grader. Its first group must capture the answer; "
        "with no group, the reply only has to match.",
    )
    json_schema: _Text = Field(
        None, description="For the json_schema grader, as JSON text. Empty means each row's own."
    )

    @property
    def compares_answers(self) -> bool:
        """Whether the grader compares a reply with the row's answer, instead of checking only its format."""
        if self.grader == "regex":
            return re.compile(self.pattern or "").groups > 0
        return self.grader not in ("json_schema", "judge")

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str | None) -> str | None:
        if source is not None and not is_path(source) and not _is_name(source, _HUB_NAME):
            raise ValueError(
                "must be a file's absolute path on the runner, or a Hub name with its owner, "
                "such as openai/gsm8k"
            )
        return source

    @field_validator("pattern", "json_schema", mode="before")
    @classmethod
    def _require_text(cls, value: object) -> object:
        # The spec parser would have turned the numbers in a nested schema into text.
        if isinstance(value, dict | list):
            raise ValueError("must be text; in YAML, put it in single quotes")
        return value

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        if template is not None:
            if not (variables := find_variables(template)):
                raise ValueError("names no column. Write one as {{ question }}")
            compile_template(template, tuple(variables))
        return template

    @field_validator("json_schema")
    @classmethod
    def _check_schema(cls, text: str | None) -> str | None:
        if text is not None:
            compile_schema(text)
        return text

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        is_on_hub = self.source is not None and not is_path(self.source)
        if not is_on_hub and (self.config is not None or self.split != "train"):
            raise ValueError("config and split need a Hub name as the source")
        if self.held_out is not None and self.source is None:
            raise ValueError("held_out needs a source")
        if self.held_out and not (
            is_path(self.held_out) or (is_on_hub and _is_name(self.held_out, _SPLIT_NAME))
        ):
            raise ValueError(
                "held_out must be a file's absolute path, or a split's name if the source is on the Hub"
            )
        if self.template is not None and self.question_column is not None:
            raise ValueError("give template or question_column, not both")
        if (self.grader == "regex") != (self.pattern is not None):
            raise ValueError("grader regex and a pattern go together: set both or neither")
        schemas = sum(each is not None for each in (self.json_schema, self.schema_column))
        if schemas and self.grader != "json_schema":
            raise ValueError("json_schema and schema_column need grader json_schema")
        if schemas > 1:
            raise ValueError("give json_schema or schema_column, not both")
        return self
