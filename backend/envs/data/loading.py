"""Load the dataset that a run's settings name, as three splits of scenarios."""

import os
from collections.abc import Mapping
from contextlib import closing
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from rollboard.backend.config.dataset import FILE_KINDS, MAX_ROWS, DatasetSettings, is_path
from rollboard.backend.core.episodes import JsonObject, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.columns import choose_columns, is_known_column, question_cell, text_cell
from rollboard.backend.envs.data.questions import make_splits
from rollboard.backend.envs.data.rows import Row, Rows
from rollboard.backend.envs.data.streams import hub_rows, parquet_rows
from rollboard.backend.envs.data.text_files import csv_rows, json_rows
from rollboard.backend.envs.task import Splits

MAX_CHARACTERS = 500_000_000  # Of the chosen columns, which are all kept in memory.


def load_splits(settings: DatasetSettings) -> Splits:
    """Read a dataset from a file or the Hub, and return its train, validation and held-out scenarios.

    A job calls this before it builds its task. Each row becomes one scenario: the seed is the row's number,
    `reset_arguments["prompt"]` is the question, and `reference` holds the answer, solution and schema for the
    grader. Held-out cases come from `settings.held_out` if it is set, and otherwise from a share of the
    source, as validation cases always do.

    A bad row is never skipped. It raises BadInput, as does a source that cannot be read or is too small to
    fill every split; the message names the setting, the source and, for a row, its place.
    """
    if (source := settings.source) is None:
        raise BadInput("dataset.source: give a Hub name or a file's absolute path.")
    cases = _load_scenarios("source", source, settings.split, settings)
    held_out = None
    if (other := settings.held_out) is not None:
        held_out = _load_scenarios("held_out", other if is_path(other) else source, other, settings)
    splits = make_splits(cases, held_out, settings.held_out_share)
    if not all(splits.values()):
        raise BadInput(
            f"dataset.source: {source} needs at least {2 if held_out else 3} different questions, "
            "so that no split is empty."
        )
    return splits


def _load_scenarios(setting: str, source: str, split: str, settings: DatasetSettings) -> list[Scenario]:
    try:
        rows = _read_file(source, settings) if is_path(source) else hub_rows(source, settings.config, split)
        with closing(rows):
            return _to_scenarios(rows, settings)
    except BadInput as error:
        raise BadInput(f"dataset.{setting}: {source}: {error}") from error.__cause__
    except OSError as error:
        raise BadInput(f"dataset.{setting}: {source} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"dataset.{setting}: {source} is cut off, or is not text. Save it as UTF-8.") from None


def _read_file(source: str, settings: DatasetSettings) -> Rows:
    path = Path(source).expanduser()
    if not path.exists():
        close = get_close_matches(path.name, os.listdir(path.parent), 1) if path.parent.is_dir() else []  # noqa: PTH208
        raise BadInput(f"there is no such file on the runner.{f' Did you mean {close[0]}?' if close else ''}")
    if not path.is_file() or (suffix := path.suffix.lower()) not in FILE_KINDS:
        raise BadInput(f"it must be a file whose name ends in one of: {', '.join(FILE_KINDS)}.")
    if suffix in (".csv", ".tsv"):
        return csv_rows(path, lambda name: is_known_column(name, settings))
    return parquet_rows(path) if suffix == ".parquet" else json_rows(path)


def _to_scenarios(rows: Rows, settings: DatasetSettings) -> list[Scenario]:
    cases: list[Scenario] = []
    columns: Mapping[str, str] = {}
    characters = 0
    for number, row in enumerate(islice(rows, settings.max_rows), start=1):
        columns = columns or choose_columns(list(row.cells), settings)
        cases.append(case := _to_scenario(number, row, columns, settings))
        characters += sum(len(str(each)) for each in (case.reset_arguments, *case.reference.values()))
        if number > MAX_ROWS or characters > MAX_CHARACTERS:
            raise BadInput(
                f"it has more than {MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters. "
                f"Set dataset.max_rows to {number - 1} or less."
            )
    if not cases:
        raise BadInput("it has no rows.")
    return cases


def _to_scenario(number: int, row: Row, columns: Mapping[str, str], settings: DatasetSettings) -> Scenario:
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
