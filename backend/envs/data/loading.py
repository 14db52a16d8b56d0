"""From a dataset's settings to three splits of scenarios."""

import os
from collections.abc import Mapping
from contextlib import closing
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from rollboard.backend.config.dataset import FILE_KINDS, MAX_ROWS, DatasetSettings, is_path
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.columns import choose_columns, is_known, question_cell, text_cell
from rollboard.backend.envs.data.questions import three_splits
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.envs.data.streams import hub_rows, parquet_rows
from rollboard.backend.envs.data.text_files import csv_rows, json_rows
from rollboard.backend.envs.task import Splits

MAX_CHARACTERS = 500_000_000  # Of the chosen columns, which are all kept in memory.


def load_splits(settings: DatasetSettings) -> Splits:
    """Raises BadInput rather than leave out a row."""
    if (source := settings.source) is None:
        raise BadInput("dataset.source: give a Hub name or a file's absolute path.")
    cases = _read("source", source, settings.split, settings)
    held_out = None
    if (other := settings.held_out) is not None:
        held_out = _read("held_out", other if is_path(other) else source, other, settings)
    splits = three_splits(cases, held_out, settings.held_out_share)
    if not all(splits.values()):
        raise BadInput(
            f"dataset.source: {source} needs at least {2 if held_out else 3} different questions, "
            "so that no split is empty."
        )
    return splits


def _read(setting: str, source: str, split: str, settings: DatasetSettings) -> list[Scenario]:
    try:
        rows = _file_rows(source, settings) if is_path(source) else hub_rows(source, settings.config, split)
        with closing(rows):
            return _scenarios(rows, settings)
    except BadInput as error:
        raise BadInput(f"dataset.{setting}: {source}: {error}") from error.__cause__
    except OSError as error:
        raise BadInput(f"dataset.{setting}: {source} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"dataset.{setting}: {source} is cut off, or is not text. Save it as UTF-8.") from None


def _file_rows(source: str, settings: DatasetSettings) -> Rows:
    path = Path(source).expanduser()
    if not path.exists():
        close = get_close_matches(path.name, os.listdir(path.parent), 1) if path.parent.is_dir() else []  # noqa: PTH208
        raise BadInput(f"there is no such file on the runner.{f' Did you mean {close[0]}?' if close else ''}")
    if not path.is_file() or (suffix := path.suffix.lower()) not in FILE_KINDS:
        raise BadInput(f"it must be a file whose name ends in one of: {', '.join(FILE_KINDS)}.")
    if suffix in (".csv", ".tsv"):
        return csv_rows(path, lambda name: is_known(name, settings))
    return parquet_rows(path) if suffix == ".parquet" else json_rows(path)


def _scenarios(rows: Rows, settings: DatasetSettings) -> list[Scenario]:
    cases: list[Scenario] = []
    columns: Mapping[str, str] = {}
    characters = 0
    for number, row in enumerate(islice(rows, settings.max_rows), start=1):
        columns = columns or choose_columns(list(row.cells), settings)
        cases.append(case := _scenario(number, row, columns, settings))
        characters += sum(len(str(each)) for each in (case.reset_arguments, *case.reference.values()))
        if number > MAX_ROWS or characters > MAX_CHARACTERS:
            raise BadInput(
                f"it has more than {MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters. "
                f"Set dataset.max_rows to {number - 1} or less."
            )
    if not cases:
        raise BadInput("it has no rows.")
    return cases


def _scenario(number: int, row: Row, columns: Mapping[str, str], settings: DatasetSettings) -> Scenario:
    prompt = question_cell(row, columns["question"])
    match prompt:
        case [{"role": "system"}, *_] if settings.system is not None:
            raise BadInput(f"{row.place} has its own system message. Leave dataset.system out.")
    reference: JsonObject = {
        part: text_cell(row, name) for part, name in columns.items() if part != "question"
    }
    if "answer" in reference:
        reference.setdefault("solution", reference["answer"])
    return Scenario(name="question", seed=number, reset_arguments={"prompt": prompt}, reference=reference)
