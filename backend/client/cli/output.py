"""Writing to the terminal. Text from users and models never acts as markup or a control code."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from rollboard.backend.core.errors import BadInput

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or name.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PIPE_WIDTH = 200
_MAX_RICH_ROWS = 50


def console(stderr: bool = False) -> Console:
    """Return a Rich console that interprets no markup, and is wide when it writes to a pipe."""
    terminal = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = _PIPE_WIDTH
    return terminal


def printable(text: object) -> str:
    """Return the text with control characters and lone surrogates escaped. Tabs and newlines stay."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def say(text: str = "", style: str | None = None) -> None:
    """Print part of a command's result on standard output."""
    console().print(printable(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """Print progress or a warning on standard error, so that standard output holds only the result."""
    console(stderr=True).print(printable(text), soft_wrap=True)


def print_file(text: str) -> None:
    """Print a file's content as UTF-8 whatever the terminal's encoding, since it is meant to be saved."""
    sys.stdout.buffer.write(text.encode())


def save_file(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}")


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Print dicts as a table, with the first one's keys as headings. No rows print nothing."""
    if rows:
        print_table([name.strip() for name in rows[0]], (list(row.values()) for row in rows))


def print_json(value: object, kind: Any = None) -> None:
    """Print a value as JSON. `kind` is its type where `type(value)` says too little, as for a list."""
    print(TypeAdapter(kind or type(value)).dump_json(value, indent=2, ensure_ascii=True).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[*map(printable, row)] for row in rows]
    if len(cells) > _MAX_RICH_ROWS and (lines := _plain_table([*map(printable, headings)], cells)):
        print("\n".join(lines))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(printable(heading), overflow="fold", no_wrap=heading == "id")
    for row in cells:
        table.add_row(*row)
    console().print(table)


def _plain_table(headings: list[str], rows: list[list[str]]) -> list[str] | None:
    """Lay a table out without wrapping its lines, or return None if a cell has a newline or a tab.

    This is for long tables: Rich takes a millisecond a row.
    """
    if any("\n" in cell or "\t" in cell for row in rows for cell in row):
        return None
    widths = [max(map(cell_len, column)) for column in zip_longest(headings, *rows, fillvalue="")]
    lines = [
        " "
        + "   ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False))
        for row in (headings, *rows)
    ]
    rule = "-" if console().options.ascii_only else "─"
    return ["", lines[0], " " + rule * (sum(widths) + 3 * len(widths) - 3), *map(str.rstrip, lines[1:]), ""]
