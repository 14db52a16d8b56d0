"""Parse numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property

from rollboard.backend.core.errors import BadInput

_MISSING = {"", "-", "--", "\N{EM DASH}", "null", "none", "na", "n/a", "#n/a", "<na>", "no log"}
_MAX_CHARACTERS = 100
_SPACED = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.ASCII)
_GROUPED = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", re.ASCII),
}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(?:[\d.]*\d(,)|[\d,]*(\.))\d+(e[-+]?\d+)?%?", re.ASCII)


class NotANumber(ValueError):
    """A cell holds something other than a number."""


def is_missing(cell: object) -> bool:
    """Return whether a cell is empty, or holds a marker such as `N/A`."""
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING)


class NumberParser:
    """Parses one file's numbers, with either decimal mark, thousands separators and percent signs.

    `1,234` and `1.234` are ambiguous, and are read as the rest of the file's numbers are written. `cells`
    gives all of the file's cells, and is called only when such a number is met.
    """

    def __init__(self, cells: Callable[[], Iterable[object]] = tuple, delimiter: str = "") -> None:
        self._cells, self._delimiter = cells, delimiter

    def read(self, cell: object, is_count: bool = False) -> float | None:
        """Return a cell's number, or None if it is missing. `is_count` says to expect a whole number.

        Raises NotANumber for text, and BadInput for an ambiguous number that the file does not settle.
        """
        if is_missing(cell):
            return None
        if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
            try:
                return float(cell)
            except OverflowError:
                raise NotANumber from None
        if not isinstance(cell, str) or len(cell) > _MAX_CHARACTERS:
            raise NotANumber
        text = _clean(cell)
        if is_percentage := text.endswith("%"):
            text = text[:-1].rstrip()
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            is_decimal = self._is_decimal(ambiguous[1], text, is_count)
            text = text.replace(ambiguous[1], "." if is_decimal else "")
        elif not _PLAIN.fullmatch(text):
            grouping = next((mark for mark, form in _GROUPED.items() if form.fullmatch(text)), "")
            if not _PLAIN.fullmatch(text := text.replace(grouping, "").replace(",", ".")):
                raise NotANumber
        return float(text) / 100 if is_percentage else float(text)

    def _is_decimal(self, mark: str, text: str, is_count: bool) -> bool:
        if is_count:
            return text.endswith("000") and self._marks == {mark}
        if len(self._marks) == 1:
            return mark in self._marks
        if not self._marks and (mark == "." or self._delimiter == ";"):
            return True
        raise BadInput(
            f"{text} may mean {text.replace(mark, '')} or {text.replace(mark, '.')}, and the other numbers "
            "do not settle it. Save the file with decimal points and no thousands separators."
        )

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the file's unambiguous numbers."""
        marks = set()
        for cell in self._cells():
            if isinstance(cell, str) and len(cell) <= _MAX_CHARACTERS:
                found = _DECIMAL.fullmatch(text := _clean(cell))
                if found and not _AMBIGUOUS.fullmatch(text):
                    marks.add(found[1] or found[2])
                    if marks == {"."} and self._delimiter == ",":
                        break
        return marks


def _clean(cell: str) -> str:
    return _SPACED.sub("", cell.strip().removeprefix("'").lower().replace("\N{MINUS SIGN}", "-"))
