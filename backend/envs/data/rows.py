"""The row type that every file and Hub reader yields."""

from collections.abc import Generator, Mapping
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One record of a file: its cells by column name, and where it was found."""

    place: str  # Such as "line 7", for messages.
    cells: Mapping[str, Any]


Rows = Generator[Row, None, None]


class WrittenNumber(float):
    """A JSON number that keeps its original text, such as 1.50 or 1e3."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number
