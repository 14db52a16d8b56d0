"""CSV and JSON files. The readers in `datasets` would pad a short row, and turn "2024-01-02" into a time."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from rollboard.backend.data.rows import Row, Rows, WrittenNumber
from rollboard.backend.errors import BadInput

MAX_LINE_CHARACTERS = 2**24
MAX_JSON_BYTES = 2**28
_DELIMITERS = ",;\t|"
_UNDECODED = re.compile("[\udc80-\udcff\0]")


def csv_rows(path: Path) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = _lines(path)
    skipped, first = 0, ""
    for first in lines:
        if first.strip(f'{_DELIMITERS}" \n') and not re.fullmatch(r"sep=.\s*", first):  # Excel's hint.
            break
        skipped += 1
    else:
        return
    delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", first).count)
    reader = csv.reader(chain([first], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    place = f"line {skipped + 1}"
    try:
        header = next(reader)
        _refuse_repeats([each.strip() for each in header if each.strip()], place)
        place = f"line {skipped + reader.line_num + 1}"
        for cells in reader:
            if "".join(cells).strip() and cells != header:  # Files that were joined repeat their header.
                if len(cells) != len(header):
                    raise BadInput(
                        f"{place} has {len(cells)} cells, but the header on line {skipped + 1} has "
                        f"{len(header)}. Put quotes around a cell that holds {delimiter!r}, "
                        "and check that the file is whole and starts with its header."
                    )
                yield Row(place, dict(zip(header, cells, strict=True)))
            place = f"line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise BadInput(
            f'{place} has a broken quote, or the file is cut off ({error}). Write " as "" within quotes.'
        ) from None


def json_rows(path: Path) -> Rows:
    """One object a line, or a list of objects. Either may come under either suffix."""
    with _opened(path) as file:
        start = file.read(MAX_LINE_CHARACTERS).lstrip()
    first, _, rest = start.partition("\n")
    is_one_a_line = first.startswith("{") and (
        rest.lstrip().startswith("{") or path.suffix.lower() != ".json"
    )
    if is_one_a_line and not first.rstrip().endswith(("{", "[")):
        for number, line in enumerate(_lines(path), start=1):
            if line.strip():
                yield _row(f"line {number}", _parsed(line.strip(), number))
    elif start:
        for number, item in enumerate(_listed(path), start=1):
            yield _row(f"row {number}", item)


def _listed(path: Path) -> list[Any]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise BadInput(f"a JSON list may be at most {MAX_JSON_BYTES >> 20} MiB. Save it as JSONL.")
    found = _parsed("".join(_lines(path, MAX_JSON_BYTES)), 1)
    # A list may be wrapped, as in {"data": [...]}.
    lists = [
        each for each in (found.values() if isinstance(found, dict) else [found]) if isinstance(each, list)
    ]
    if len(lists) != 1:
        raise BadInput("it must hold one list of objects, or one object a line.")
    return lists[0]


def _row(place: str, item: object) -> Row:
    if not isinstance(item, dict):
        raise BadInput(f'{place} is not an object such as {{"question": "...", "answer": "..."}}.')
    return Row(place, item)


def _parsed(text: str, line: int) -> Any:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            _refuse_repeats([name for name, _ in pairs], f"the JSON from line {line}")
        return found

    try:
        return json.loads(text, parse_float=WrittenNumber, object_pairs_hook=as_object)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}"
        raise BadInput(
            f"{place} is not valid JSON, or the file is cut off ({error.msg}: column {error.colno})."
        ) from None
    except (RecursionError, ValueError):
        raise BadInput(
            f"the JSON from line {line} is nested too deeply, or has an overlong number."
        ) from None


def _refuse_repeats(names: list[str], place: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BadInput(f"{place} names {repeated[0][:60]!r} twice. Rename one.")


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="surrogateescape")


def _lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    with _opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
            if len(line) > limit:
                raise BadInput(f"line {number} is longer than {limit:,} characters.")
            if _UNDECODED.search(line):
                raise BadInput(f"line {number} is not UTF-8 text. Save the file as UTF-8.")
            yield line.removeprefix("\N{BYTE ORDER MARK}")
