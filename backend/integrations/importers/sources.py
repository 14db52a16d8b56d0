"""Detect a file's format from its content, and give its rows. A new log format goes here."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data import text_files
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.integrations.importers import names
from rollboard.backend.integrations.importers.console import find_trainer, parse_console
from rollboard.backend.integrations.importers.numbers import NumberParser
from rollboard.backend.integrations.importers.tensorboard import Scalars, is_event_file
from rollboard.backend.integrations.importers.trainer_rows import plain_cells, plain_rows
from rollboard.backend.integrations.metric_names import normalize

MAX_FILE_BYTES = 2**30
_MAX_PARQUET_CELLS = 50_000_000
_SAMPLE_LINES = 50
_UNSUPPORTED_MAGIC = {
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first.",
    b"\xd0\xcf\x11\xe0": "it is a spreadsheet. Save it as CSV.",
    b"PK\x03\x04": "it is a zip file within a zip file. Unpack it first.",
    b"SQLite format 3": "it is a database, and not a log.",
}
_RECIPE_LINE = re.compile(
    r"""\s*"?(model_name_or_path|num_generations|learning_rate|output_dir|dataset_name|max_steps|beta"""
    r"""|max_completion_length|per_device_train_batch_size)"?\s*:"""
)
_HAS_A_VALUE = re.compile(r"""[=:] ?['"]?[-+.]?\d""")  # As in `kl=0.1`, which is no column's name.
_STATE_SETTINGS = ("max_steps", "num_train_epochs", "logging_steps", "train_batch_size")
_NOT_A_LOG = (
    "it is not a training log or an evaluation table. Rollboard reads trainer_state.json, a log history, "
    "JSON Lines, CSV, TSV, Parquet, TensorBoard event files, a trainer's console output and an output folder."
)
_IS_A_RECIPE = (
    "it holds a trainer's settings, and no results. Load it under From a TRL recipe on the New run "
    "page, or with `rollboard recipe FILE`."
)


@dataclass(frozen=True)
class Source:
    """A file of a recognised format.

    `format` is its name for display. Each call of `rows` reads from the start. `numbers` parses its cells,
    `settings` are any that the file states, and `notes` say what was assumed in reading it.
    """

    format: str
    rows: Callable[[], Rows]
    numbers: NumberParser = field(default_factory=NumberParser)
    settings: JsonObject = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def open_source(path: Path, mapping: Mapping[str, str]) -> Source:
    """Detect a file's format. Raises BadInput for one that is not read, saying what it is if known."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"it is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for a log.")
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"PAR1"):
        return Source("Parquet", lambda: parquet_rows(path))
    if is_event_file(start):
        (scalars := Scalars()).add_file(path)
        return events_source(scalars)
    for magic, cause in _UNSUPPORTED_MAGIC.items():
        if start.startswith(magic):
            raise BadInput(cause)
    lines = map(str.strip, text_files.read_lines(path, text_files.MAX_JSON_BYTES, is_strict=False))
    if not (head := [line[:100_000] for line in islice(filter(None, lines), _SAMPLE_LINES)]):
        raise BadInput("it is empty.")
    if len(head) > 1 and sum(line.startswith('{"') for line in head) > len(head) / 2 and head[0][:2] == '{"':
        return Source("JSON Lines", lambda: plain_rows(text_files.json_lines(path, keep_number_text=False)))
    if re.match(r'\[?\s*\{\s*["}]|\[\s*\]$', "".join(head[:3])) and not _is_console(head):
        return _json_source(text_files.json_document(path, keep_number_text=False))
    return _text_source(path, head, {normalize(each) for each in mapping.values()})


def events_source(scalars: Scalars) -> Source:
    """Return the source for what was read from TensorBoard's event files."""
    if not scalars:
        raise BadInput("it is a TensorBoard event file with no scalars. Another in its folder may have them.")
    return Source("TensorBoard events", scalars.rows, notes=scalars.notes())


def _is_console(head: list[str]) -> bool:
    """Tell console output that begins with a line of JSON from one JSON document."""
    return len(head) > 1 and head[0].startswith("{") and head[0].endswith("}") and head[1][0] not in ",]}"


def _text_source(path: Path, head: list[str], mapped: set[str]) -> Source:
    def is_known(column: str) -> bool:
        return not _HAS_A_VALUE.search(column) and (names.is_known(column) or normalize(column) in mapped)

    def printed(trainer: str | None = None) -> Rows:
        return parse_console(text_files.read_lines(path, is_strict=False), trainer=trainer)

    def table() -> Rows:
        return plain_rows(text_files.csv_rows(path, is_known))

    header = text_files.find_header(path, is_known)
    is_table = header.is_known and _is_tabular(table())
    if not is_table and (trainer := find_trainer(text_files.read_lines(path, is_strict=False))):
        return Source(f"{trainer} console output", lambda: printed(trainer))
    if not header.is_known and next(printed(), None) is not None:
        return Source("console output", printed)
    if not header.is_known and sum(_RECIPE_LINE.match(line) is not None for line in head) > 1:
        raise BadInput(_IS_A_RECIPE)
    if not header.is_known and not _is_tabular(table()):
        raise BadInput(_NOT_A_LOG)
    numbers = NumberParser(lambda: (cell for row in table() for cell in row.cells.values()), header.delimiter)
    return Source("TSV" if header.delimiter == "\t" else "CSV", table, numbers)


def _is_tabular(rows: Rows) -> bool:
    """Return whether rows form a table, whose unknown columns can then be listed for mapping."""
    with suppress(BadInput), closing(rows):
        return {len(row.cells) > 1 for row in islice(rows, _SAMPLE_LINES)} == {True}
    return False


def _json_source(document: Any) -> Source:
    if isinstance(document, list):
        return Source("JSON list", lambda: plain_rows(text_files.json_list_rows(document)))
    document = dict(plain_cells(document)) or document  # JSON Lines with one row.
    fields = {normalize(name): value for name, value in document.items()}
    if isinstance(history := fields.get("log_history"), list):
        settings = {name: fields[name] for name in _STATE_SETTINGS if type(fields.get(name)) is int}
        return Source("trainer state", lambda: text_files.json_list_rows(history), settings=settings)
    tables = {name: each for name, each in document.items() if _is_row_list(each)}
    if len(tables) > 1:
        raise BadInput(
            f"it holds several lists of rows: {', '.join(repr(name[:60]) for name in list(tables)[:10])}. "
            "Save each as a file, or join them with a column for the policy or the run."
        )
    if tables:
        return Source("JSON list", lambda: text_files.json_list_rows(*tables.values()))
    if sum(_RECIPE_LINE.match(f"{name}:") is not None for name in fields) > 1:
        raise BadInput(_IS_A_RECIPE)
    if not any(map(names.is_known, document)):
        raise BadInput(_NOT_A_LOG)
    return Source("JSON", lambda: text_files.json_list_rows(_columns_to_rows(document)))


def _is_row_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _columns_to_rows(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn a JSON object of columns into rows. Any other object is one row.

    The columns are lists, as in {"step": [1, 2], "reward": [0.1, 0.2]}, or dicts, as pandas writes a frame.
    """
    if all(isinstance(each, dict) for each in document.values()):
        rows: dict[str, dict[str, Any]] = {}
        for name, cells in document.items():
            for index, cell in cells.items():
                rows.setdefault(index, {})[name] = cell
        return list(rows.values())
    columns = {name: each for name, each in document.items() if isinstance(each, list)}
    if len({len(each) for each in columns.values()}) > 1:
        raise BadInput("its lists differ in length, so their values cannot be matched to steps.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] or [document]


def parquet_rows(path: Path) -> Rows:
    """Yield a Parquet file's rows through pyarrow, unless it would unpack to too much."""
    from pyarrow import ArrowException, parquet

    def cells() -> Iterator[dict[str, Any]]:
        with parquet.ParquetFile(path) as file:
            metadata = file.metadata
            size = sum(metadata.row_group(each).total_byte_size for each in range(metadata.num_row_groups))
            if size > MAX_FILE_BYTES or metadata.num_rows * metadata.num_columns > _MAX_PARQUET_CELLS:
                raise BadInput(
                    f"it unpacks to over {_MAX_PARQUET_CELLS:,} cells or {MAX_FILE_BYTES >> 30} GiB."
                )
            for batch in file.iter_batches(1024):
                yield from batch.to_pylist()

    try:
        yield from (Row(f"row {number}", each) for number, each in enumerate(cells(), start=1))
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise BadInput(f"it is not a whole Parquet file ({str(error).strip()[:200]}).") from None
