"""Load the dataset that a run's settings name, as three splits of scenarios."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rollboard.backend.config.dataset import FILE_KINDS, MAX_ROWS, DatasetSettings, is_path
from rollboard.backend.core.episodes import Message, Scenario
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.envs.data.cases import to_scenario
from rollboard.backend.envs.data.choices import Answered, letter_answers, read_choices
from rollboard.backend.envs.data.columns import Layout, choose_layout, is_known_column
from rollboard.backend.envs.data.questions import build_prompt, make_splits
from rollboard.backend.envs.data.rows import Rows
from rollboard.backend.envs.data.streams import hub_rows, parquet_rows
from rollboard.backend.envs.data.text_files import csv_rows, json_rows
from rollboard.backend.envs.task import Splits
from rollboard.backend.schemas.datasets import DatasetExample, DatasetPreview

MAX_CHARACTERS = 500_000_000  # Of the chosen columns, which are all kept in memory.
_EXAMPLES = 3
_FEW_HELD_OUT = 20
_MAX_UNUSED_SHOWN, _MAX_NAME_CHARACTERS, _MAX_EXAMPLE_CHARACTERS = 50, 60, 2000


class Dataset(NamedTuple):
    splits: Splits
    preview: DatasetPreview


@dataclass
class _Table:
    """One file, or one split of a Hub dataset."""

    cases: list[Scenario] = field(default_factory=list)
    answered: list[Answered] = field(default_factory=list)  # For each case, if they are multiple choice.
    unused: list[str] = field(default_factory=list)


def load_dataset(settings: DatasetSettings) -> Dataset:
    """Read a dataset from a file or the Hub, as train, validation and held-out scenarios.

    A job calls this before it builds its task. Each row becomes one scenario: the seed is the row's number,
    `reset_arguments["prompt"]` is the question, and `reference` holds the answer, solution and schema for the
    grader. Held-out cases come from `settings.held_out` if it is set, and otherwise from a share of the
    source, as validation cases always do.

    A bad row is never skipped. It raises BadInput, as does a source that cannot be read or is too small to
    fill every split; the message names the setting, the source and, for a row, its place.
    """
    if (source := settings.source) is None:
        raise BadInput("dataset.source: give a Hub name or a file's absolute path.")
    tables = [_load_table("source", source, settings.split, settings)]
    if (other := settings.held_out) is not None:
        tables.append(_load_table("held_out", other if is_path(other) else source, other, settings))
    warnings = [_settle_answers(tables, source), *(_find_conflicts(each.cases) for each in tables)]
    splits = make_splits(tables[0].cases, tables[1].cases if other else None, settings.held_out_share)
    if not all(splits.values()):
        raise BadInput(
            f"dataset.source: {source} needs at least {2 if other else 3} different questions, "
            "so that no split is empty."
        )
    if (count := len(splits["held_out"])) < _FEW_HELD_OUT:
        warnings.append(
            f"The held-out split has only {count} of the questions, too few to show most gains. "
            f"Add rows{'' if other else ', or raise dataset.held_out_share'}."
        )
    unused = dict.fromkeys(name[:_MAX_NAME_CHARACTERS] for each in tables for name in each.unused)
    preview = DatasetPreview(
        examples=[_to_example(each) for each in splits["train"][:_EXAMPLES]],
        unused_columns=[valid_utf8(each) for each in islice(unused, _MAX_UNUSED_SHOWN)],
        warnings=[each for each in warnings if each],
    )
    return Dataset(splits, preview)


def _load_table(setting: str, source: str, split: str, settings: DatasetSettings) -> _Table:
    try:
        rows = _read_file(source, settings) if is_path(source) else hub_rows(source, settings.config, split)
        with closing(rows):
            return _to_table(rows, settings, "held-out " if setting == "held_out" else "")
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


def _to_table(rows: Rows, settings: DatasetSettings, place_prefix: str) -> _Table:
    table, names, characters = _Table(), dict[str, None](), 0
    layout: Layout | None = None
    for number, row in enumerate(islice(rows, settings.max_rows), start=1):
        layout = layout or choose_layout(row, settings)
        names |= dict.fromkeys(row.cells)
        choices = read_choices(row, layout.choices) if layout.choices else None
        table.cases.append(case := to_scenario(number, row, layout, choices, settings))
        if choices and settings.compares_answers:
            table.answered.append(Answered(place_prefix + row.place, choices, str(case.reference["answer"])))
        characters += sum(len(str(each)) for each in (case.reset_arguments, *case.reference.values()))
        if number > MAX_ROWS or characters > MAX_CHARACTERS:
            raise BadInput(
                f"it has more than {MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters. "
                f"Set dataset.max_rows to {number - 1} or less."
            )
    if layout is None:
        raise BadInput("it has no rows.")
    table.unused = [each for each in names if each.strip() and not layout.is_used(each)]
    return table


def _settle_answers(tables: Sequence[_Table], source: str) -> str | None:
    """Turn the answers to multiple choices into letters, and let answers stand in for missing solutions.

    Both files are read in one way, since a short one may fit several. Returns a warning, if there is one.
    """
    try:
        letters, warning = letter_answers([each for table in tables for each in table.answered])
    except BadInput as error:
        raise BadInput(f"dataset.source: {source}: {error}") from None
    lettered = [case for table in tables if table.answered for case in table.cases]
    for case, letter in zip(lettered, letters, strict=True):
        case.reference["answer"] = letter
    for case in (case for table in tables for case in table.cases if "answer" in case.reference):
        case.reference.setdefault("solution", case.reference["answer"])
    return warning


def _find_conflicts(cases: Sequence[Scenario]) -> str | None:
    rows: defaultdict[str, dict[str, int]] = defaultdict(dict)  # By prompt, and then by answer.
    for case in cases:
        answer = " ".join(str(case.reference.get("answer")).split())
        rows[json.dumps(case.reset_arguments)].setdefault(answer, case.seed)
    if not (conflicts := [list(each.values()) for each in rows.values() if len(each) > 1]):
        return None
    count = "1 prompt comes" if len(conflicts) == 1 else f"{len(conflicts):,} prompts come"
    return (
        f"{count} with different answers, as in rows {conflicts[0][0]} and {conflicts[0][1]}. Unless those "
        "mean the same, no reply is right on both. The prompt may lack a column that tells them apart."
    )


def _to_example(case: Scenario) -> DatasetExample:
    def shorten(text: str) -> str:
        return text if len(text) <= _MAX_EXAMPLE_CHARACTERS else f"{text[:_MAX_EXAMPLE_CHARACTERS]} [...]"

    prompt = [Message(role=each["role"], content=shorten(each["content"])) for each in build_prompt((), case)]
    answer = case.reference.get("answer")
    return DatasetExample(
        row=case.seed, prompt=prompt, answer=None if answer is None else shorten(str(answer))
    )
