"""The importers' entry point: read the runs in a file of any supported kind."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path, PurePosixPath

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.core.zip_files import is_zip, open_zip
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.importers.completions import add_completions, is_completions
from rollboard.backend.integrations.importers.console import BAR_AFTER, BAR_BEFORE
from rollboard.backend.integrations.importers.log_columns import MAX_COLUMNS, names_in
from rollboard.backend.integrations.importers.logs import read_log
from rollboard.backend.integrations.importers.output_folders import NO_OUTPUT_MESSAGE, Output, find_outputs
from rollboard.backend.integrations.importers.parsed import MAX_RUNS, ParsedRun
from rollboard.backend.integrations.importers.sources import (
    MAX_FILE_BYTES,
    Source,
    events_source,
    open_source,
    parquet_rows,
)
from rollboard.backend.integrations.importers.tables import is_table, read_table
from rollboard.backend.integrations.importers.tensorboard import Scalars

_SAMPLE_ROWS = 200
_MAX_CONFIG_BYTES = 2**20


def read_runs(path: Path, mapping: Mapping[str, str]) -> list[ParsedRun]:
    """Return the runs in a log, an evaluation table or a zipped output folder.

    The format is told from the content, never from the name. `mapping` is the user's choice of columns, from
    what a column holds, such as `reward`, to its name in the file. Raises BadInput, with a message that reads
    on from the file's name.
    """
    if not is_zip(path):
        return _read_source(open_source(path, mapping), mapping)
    with open_zip(path) as archive, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        return _read_folder(archive, Path(scratch, "member"), mapping)


def column_names(path: Path) -> list[str]:
    """Return a file's column names for a user to map. Empty if it has none, or cannot be read."""
    with suppress(BadInput), closing(open_source(path, {}).rows()) as rows:
        found = (name for name in names_in(islice(rows, _SAMPLE_ROWS)) if name not in (BAR_BEFORE, BAR_AFTER))
        return [valid_utf8(name[:200]) for name in found if name.strip()][:MAX_COLUMNS]
    return []


def _read_source(source: Source, mapping: Mapping[str, str]) -> list[ParsedRun]:
    with closing(source.rows()) as rows:
        if not (head := list(islice(rows, _SAMPLE_ROWS))):
            raise BadInput("it has no rows.")
        if source.format == "Parquet" and is_completions(head[0]):
            add_completions(run := ParsedRun("TRL completions"), chain(head, rows))
            return [run]
        if is_table(head, mapping):
            return [read_table(source, chain(head, rows), mapping)]
        return read_log(source, chain(head, rows), mapping)


def _read_folder(archive: zipfile.ZipFile, scratch: Path, mapping: Mapping[str, str]) -> list[ParsedRun]:
    sizes = {
        str(PurePosixPath(each.filename)): each.file_size for each in archive.infolist() if not each.is_dir()
    }
    if "[Content_Types].xml" in sizes or "mimetype" in sizes:
        raise BadInput("it is a spreadsheet or a document. Save the table as CSV.")
    if not (outputs := find_outputs(sizes)) and len(sizes) != 1:
        raise BadInput(NO_OUTPUT_MESSAGE)
    outputs = outputs or {".": Output(state=next(iter(sizes)))}
    if len(outputs) > MAX_RUNS:
        raise BadInput(f"it holds {len(outputs):,} runs, and the limit is {MAX_RUNS}. Import some at a time.")
    if sum(sizes[name] for each in outputs.values() for name in each.files) > MAX_FILE_BYTES:
        raise BadInput(f"its logs unpack to more than {MAX_FILE_BYTES >> 30} GiB.")
    members = {str(PurePosixPath(each.filename)): each for each in archive.infolist()}

    @contextmanager
    def extract(name: str) -> Iterator[Path]:
        with archive.open(members[name]) as member, scratch.open("wb") as file:
            shutil.copyfileobj(member, file)
        try:
            yield scratch
        except BadInput as error:
            raise BadInput(f"{name[-200:]}: {error}") from None

    def completion_rows(output: Output) -> Iterator[Row]:
        for name in output.completions:
            with extract(name) as file:
                yield from (Row(f"{name[-200:]}, {place}", cells) for place, cells in parquet_rows(file))

    runs = []
    for root, output in outputs.items():
        found = [ParsedRun("")]
        if output.state is not None:
            with extract(output.state) as file:
                found = _read_source(open_source(file, mapping), mapping)
        scalars = Scalars()
        for name in output.events:
            with extract(name) as file:
                scalars.add_file(file)
        if scalars:
            found = _read_source(events_source(scalars), mapping)
        add_completions(found[-1], completion_rows(output))
        for run in found:
            run.format = "TRL output folder" if output.completions else run.format
            run.label = f"{root if len(outputs) > 1 and root != '.' else ''} {run.label}".strip()
            if output.adapter_config is not None and sizes[output.adapter_config] < _MAX_CONFIG_BYTES:
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    config = json.loads(archive.read(members[output.adapter_config]))
                    run.model = str(config["base_model_name_or_path"] or "")
        runs += [run for run in found if run.curves or run.episodes]
    if not runs:
        raise BadInput("its completions files hold no replies, or its event files no scalars.")
    return runs
