"""Read CSV, JSON and JSON Lines files, with errors that name the line.

The readers in `datasets` are not used: they would pad a short row, and turn "2024-01-02" into a time.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import open_text
from rollboard.backend.envs.data.rows import Row, Rows, WrittenNumber

MAX_LINE_CHARACTERS = 2**24
MAX_JSON_BYTES = 2**28
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50  # Blank lines are not counted.
_UNDECODED = re.compile("[\udc80-\udcff\0]")


class Header(NamedTuple):
    """Where a CSV file's header is, and which delimiter it uses."""

    lines_above: int
    delimiter: str
    is_known: bool  # Whether the caller recognised any of its names.
    is_spaced: bool = False  # Whether a space follows its delimiters, as in "question, answer".


def find_header(path: Path, is_known: Callable[[str], bool]) -> Header:
    """Find a CSV file's header: the line with the most column names that `is_known` accepts.

    That skips a title above the table. If no line has a known name, the first is taken.
    """
    non_blank = (
        (number, line)
        for number, line in enumerate(read_lines(path, is_strict=False))
        if line.strip(f'{_DELIMITERS}" \n') and not re.fullmatch(r"sep=.\s*", line)  # Excel's hint.
    )
    best, best_score, above = None, (0, 0), list[list[str]]()
    for number, line in islice(non_blank, _HEADER_SEARCH_LINES):
        # Not csv.Sniffer, which takes `a;b;price, EUR` for two cells split at the comma.
        delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)
        cells = []
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        named = [each for each in cells if each.strip()]
        # A line below rows of its own width is data in their table, and not a header.
        is_data = sum(len(each) == len(named) > 1 for each in above) > (0 if best_score[0] > 1 else 1)
        score = (sum(map(is_known, named)), len(named))
        is_better = score[0] > best_score[0] or (score[0] == best_score[0] == 1 == best_score[1] < score[1])
        if best is None or (is_better and not is_data and len(named) > 1):
            is_spaced = f"{delimiter} " in re.sub(r'"[^"]*"', '""', line).rstrip()
            best, best_score = Header(number, delimiter, score[0] > 0, is_spaced), score
        if best_score[0] > 1 and len(above) > 2:
            break
        above.append(named)
    return best or Header(0, ",", False)


def csv_rows(path: Path, is_known: Callable[[str], bool]) -> Rows:
    """Yield the rows below the header, with every cell as text.

    Cells keep their spaces, unless the header too has one after a delimiter. Blank rows and repeats of the
    header are skipped. A row of another width, or a broken quote, raises BadInput.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    skipped, delimiter, _, is_spaced = find_header(path, is_known)
    reader = csv.reader(
        islice(read_lines(path), skipped, None), delimiter=delimiter, strict=True, skipinitialspace=is_spaced
    )
    place = f"line {skipped + 1}"
    try:
        header = next(reader, [])
        _check_unique([each.strip() for each in header if each.strip()], place)
        place = f"line {skipped + reader.line_num + 1}"
        for cells in reader:
            if "".join(cells).strip() and cells != header:  # Joined files repeat their header.
                if len(cells) != len(header):
                    raise BadInput(
                        f"{place} has {len(cells)} cells, but the header on line {skipped + 1} has "
                        f"{len(header)}. Put quotes around a cell that holds {delimiter!r}, "
                        "and check that the file is whole and not cut short."
                    )
                yield Row(place, dict(zip(header, cells, strict=True)))
            place = f"line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise BadInput(
            f'{place} has a broken quote, or the file is cut off ({error}). Write " as "" within quotes.'
        ) from None


def json_rows(path: Path) -> Rows:
    """Yield the rows of a file with one object a line or one list of objects, under either suffix."""
    with open_text(path, errors="surrogateescape") as file:
        start = file.read(MAX_LINE_CHARACTERS).lstrip()
    first, _, rest = start.partition("\n")
    is_jsonl = first.startswith("{") and (rest.lstrip().startswith("{") or path.suffix.lower() != ".json")
    if is_jsonl and not first.rstrip().endswith(("{", "[")):
        yield from json_lines(path)
    elif start:
        document = json_document(path)
        # A list may be wrapped, as in {"data": [...]}.
        candidates = document.values() if isinstance(document, dict) else [document]
        if len(lists := [each for each in candidates if isinstance(each, list)]) != 1:
            raise BadInput("it must hold one list of objects, or one object a line.")
        yield from json_list_rows(lists[0])


def json_lines(path: Path, keep_number_text: bool = True) -> Rows:
    """Yield a row for each line. With `keep_number_text`, floats are `WrittenNumber`s."""
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            yield _to_row(f"line {number}", _parse_json(line.strip(), number, keep_number_text))


def json_document(path: Path, keep_number_text: bool = True) -> Any:
    """Parse a whole file as one JSON value."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise BadInput(f"a JSON file may be at most {MAX_JSON_BYTES >> 20} MiB. Save it as JSONL.")
    return _parse_json("".join(read_lines(path, MAX_JSON_BYTES)), 1, keep_number_text)


def json_list_rows(items: Iterable[object]) -> Rows:
    """Yield a row for each item of a JSON list. Raises BadInput for one that is not an object."""
    for number, item in enumerate(items, start=1):
        yield _to_row(f"row {number}", item)


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS, is_strict: bool = True) -> Iterator[str]:
    """Yield a file's lines. Bytes that are not text raise BadInput, unless `is_strict` is false."""
    with open_text(path, errors="surrogateescape") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
                if len(line) > limit:
                    raise BadInput(f"line {number} is longer than {limit:,} characters.")
                if is_strict and _UNDECODED.search(line):
                    raise BadInput(f"line {number} is not UTF-8 text. Save the file as UTF-8.")
                yield line.removeprefix("\N{BYTE ORDER MARK}")
        except UnicodeError:
            raise BadInput("it is cut off, or is not text. Save it as UTF-8.") from None


def _to_row(place: str, item: object) -> Row:
    if not isinstance(item, dict):
        raise BadInput(f'{place} is not an object such as {{"name": "value"}}.')
    return Row(place, item)


def _parse_json(text: str, line: int, keep_number_text: bool) -> Any:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            _check_unique([name for name, _ in pairs], f"the JSON from line {line}")
        return found

    try:
        return json.loads(
            text, parse_float=WrittenNumber if keep_number_text else None, object_pairs_hook=as_object
        )
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}"
        raise BadInput(
            f"{place} is not valid JSON, or the file is cut off ({error.msg}: column {error.colno})."
        ) from None
    except (RecursionError, ValueError):
        raise BadInput(
            f"the JSON from line {line} is nested too deeply, or has an overlong number."
        ) from None


def _check_unique(names: list[str], place: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BadInput(f"{place} names {repeated[0][:60]!r} twice. Rename one.")
