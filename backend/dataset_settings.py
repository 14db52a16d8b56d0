"""The settings that turn a table of questions and answers into a task's scenarios."""

from pydantic import Field

from rollboard.backend.spec_base import Line, Settings


class DatasetSettings(Settings):
    source: Line | None = Field(
        None, description="A dataset's Hub name, or a JSONL, CSV or Parquet file on the runner."
    )
