"""Multiple-choice rows: finding their choices, lettering them, and reading which one is right."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.cells import MAX_CELL_CHARACTERS, as_text, find_matches, get_cell, to_text
from rollboard.backend.envs.data.rows import Row

LETTERS = "ABCDEFGHIJ"  # Those that the math grader takes for a choice.
_INSTRUCTION = "Answer with the letter of the right choice."
_LIST_NAMES = ("choices", "options", "answer_choices", "question.choices")
_COLUMN_PREFIXES = ("", "option", "choice", "op")
_OWN_LETTER = re.compile(r"\(?([A-Ja-j]) ?[.):]\s*")


class Choices(NamedTuple):
    texts: list[str]
    labels: list[str]  # What the file calls them, or else their letters.

    def write(self) -> str:
        lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False)]
        return "\n".join([*lines, _INSTRUCTION])


class Answered(NamedTuple):
    place: str
    choices: Choices
    answer: str


def find_choice_columns(row: Row, names: Sequence[str]) -> list[str]:
    """Return the one column that lists the choices, or the columns that hold one each, in order."""
    for name in find_matches(names, _LIST_NAMES):
        if (listed := _parse_listed(get_cell(row, name))) and listed.texts:
            return [name]
    for prefix in _COLUMN_PREFIXES:
        for labels in (LETTERS, "0123456789", "123456789") if prefix else (LETTERS,):
            found: list[str] = []
            while len(found) < len(labels) and (more := find_matches(names, [prefix + labels[len(found)]])):
                found.append(more[0])
            if len(found) > (1 if prefix else 2):  # Bare `a` and `b` are more often a sum's terms.
                return found
    return []


def read_choices(row: Row, columns: Sequence[str]) -> Choices:
    if len(columns) == 1:
        choices = _parse_listed(get_cell(row, columns[0]))
    else:
        texts = [as_text(row, each) for each in columns]
        while texts and not texts[-1].strip():  # A row may have fewer choices than the table has columns.
            texts.pop()
        choices = Choices(texts, list(LETTERS[: len(texts)]))
    if not choices or not 2 <= len(choices.texts) <= len(LETTERS) or not all(map(str.strip, choices.texts)):
        raise BadInput(
            f"{row.place}: {', '.join(map(repr, columns))} must hold 2 to {len(LETTERS)} choices, none of "
            "them empty. If they are no choices, set dataset.whole_question to false."
        )
    return choices


def letter_answers(rows: Sequence[Answered]) -> tuple[list[str], str | None]:
    """Return each row's right letter, and a warning if that took an assumption.

    An answer may be a choice's label, its text or its place. One way of reading must fit every row, since a
    single "2" could be any of the three.
    """
    readings = {name: [read(each) for each in rows] for name, read in _READINGS.items()}
    fitting = {name: places for name, places in readings.items() if None not in places}
    if not fitting:
        name, places = min(readings.items(), key=lambda item: item[1].count(None))
        row = rows[places.index(None)]
        raise BadInput(
            f"{row.place}: the answer {row.answer[:60]!r} is not one choice's {name}. Give each row's answer "
            "in one way: as a letter, as the choice's text or as its place."
        )
    (name, places), *others = fitting.items()
    rival = next((other for other, each in others if each != places), None)
    if rival and name == "text":
        raise BadInput(f"each answer could be a choice's text or its {rival}. Write the answers as letters.")
    warning = None
    if rival and name != "label":
        warning = (
            "The answers are read as places counted from 0. If they count from 1, write them as letters."
        )
    return [LETTERS[each or 0] for each in places], warning


def _only_match(wanted: str, texts: Sequence[str]) -> int | None:
    found = [place for place, each in enumerate(texts) if each.strip() == wanted.strip()]
    return found[0] if len(found) == 1 else None


def _by_place(first: int) -> Callable[[Answered], int | None]:
    return lambda row: _only_match(row.answer, [str(first + n) for n in range(len(row.choices.texts))])


_READINGS: dict[str, Callable[[Answered], int | None]] = {
    "label": lambda row: _only_match(row.answer.strip("(). ").upper(), [*map(str.upper, row.choices.labels)]),
    "text": lambda row: _only_match(row.answer, row.choices.texts),
    "place, counted from 0": _by_place(0),
    "place, counted from 1": _by_place(1),
}


def _parse_listed(value: object) -> Choices | None:
    if isinstance(value, str) and len(value) <= MAX_CELL_CHARACTERS:  # A list, as a CSV file holds it.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(value.strip())
    match value:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            pass
        case dict() if value and all(len(str(each)) == 1 for each in value):
            present = {label: text for label, text in value.items() if text is not None}
            labels, texts = list(present), list(present.values())
        case [{"label": _, "text": _}, *_] if all(isinstance(each, dict) for each in value):
            options: Any = value
            labels, texts = [each.get("label") for each in options], [each.get("text") for each in options]
        case list():
            labels, texts = list(LETTERS[: len(value)]), value
        case _:
            return None
    if not all(isinstance(each, str | int | float) for each in (*labels, *texts)):
        return None
    return Choices(_without_own_letters([*map(to_text, texts)]), [*map(to_text, labels)])


def _without_own_letters(texts: list[str]) -> list[str]:
    found = [match for each in texts if (match := _OWN_LETTER.match(each))]
    is_lettered = "".join(each[1] for each in found).upper() == LETTERS[: len(texts)]
    return [each.string[each.end() :] for each in found] if is_lettered else texts
