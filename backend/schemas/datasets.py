"""What a user should see of a dataset before a run on it."""

from pydantic import BaseModel

from rollboard.backend.core.episodes import Message


class DatasetExample(BaseModel):
    row: int
    prompt: list[Message]
    answer: str | None  # None if the grader checks only a reply's form.


class DatasetPreview(BaseModel):
    """The first training cases as they were read, and what was left out or is in doubt."""

    examples: list[DatasetExample]
    unused_columns: list[str]
    warnings: list[str]

    def notes(self) -> list[str]:
        """Return the warnings, and a sentence on the unused columns if there are any."""
        unused = [f"Columns that are not used: {', '.join(self.unused_columns)}."]
        return self.warnings + (unused if self.unused_columns else [])
