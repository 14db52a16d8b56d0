"""The methods of `Client` that import other tools' runs, and export a run's data."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from rollboard.backend.client.transport import Transport, run_path
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.integrations.importers.output_folders import pack_folder
from rollboard.backend.schemas.runs import ImportedRun

_STANDARD_NAMES = ("trainer_state.json", "log_history.json")


class ExchangeClient(Transport):
    """The part of `Client` that imports runs, and exports archives and metrics."""

    def import_runs(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> list[ImportedRun]:
        """Upload a local log, table of episodes, output folder or archive, and return the runs in it.

        `columns` says which column of a table holds what, as in `{"reward": "points"}`. A run's `is_new` is
        false if the same data was imported before. The same file with other `columns` corrects its run,
        unless it is given another `name`.
        """
        source = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name.
        if name is None and source.name in _STANDARD_NAMES:  # Its folder's name says more.
            folder = source.parent.parent if source.parent.name.startswith("checkpoint-") else source.parent
            name = "".join(filter(str.isprintable, folder.name)).strip() or None
        try:
            with _as_one_file(source) as file:
                file_name = f"{source.name}.zip" if source.is_dir() else source.name
                return self._import(file, file_name, name, columns)
        except OSError as error:
            raise BadInput(f"{error.filename or path} cannot be read: {error.strerror}.") from None

    def save_archive(self, run: str, path: str | os.PathLike[str], *, checkpoints: bool = True) -> None:
        """Save a whole run as a zip file that `import_runs` can read, with or without its checkpoints.

        The file appears complete or not at all. Raises `BadInput` if `path` exists.
        """
        target = Path(path)
        if os.path.lexists(target):
            raise BadInput(f"{target} exists already. Name a new file.")
        try:
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
                with (draft := Path(folder, "run.zip")).open("wb") as file:
                    file.writelines(self._stream_archive(run, checkpoints))
                draft.rename(target)
        except OSError as error:
            raise BadInput(f"{target} cannot be written: {error.strerror}.") from None

    def metrics_file(self, run: str, kind: Literal["csv", "parquet", "json"]) -> bytes:
        """Return a run's metrics as a file's content, a row for each step. "json" is a TRL log history."""
        return self._request("GET", f"{run_path(run)}/metrics.{kind}").content

    def _import(
        self, file: IO[bytes], file_name: str, name: str | None, columns: Mapping[str, str] | None
    ) -> list[ImportedRun]:
        pairs = [f"{part}={column}" for part, column in (columns or {}).items()]
        file_name = valid_utf8(file_name)
        return self._upload(list[ImportedRun], "/imports", file, file=file_name, name=name, column=pairs)

    def _stream_archive(self, run: str, checkpoints: bool) -> Iterator[bytes]:
        return self._stream(f"{run_path(run)}/archive.zip", checkpoints=checkpoints)


@contextmanager
def _as_one_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a path as a file of known length. A folder is zipped first, and a pipe is copied."""
    if path.is_file():
        with path.open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as copy:
        if path.is_dir():
            pack_folder(path, copy)
        elif path.is_fifo() or not path.exists():
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        else:
            raise BadInput(f"{path} is neither a file nor a folder.")
        yield copy
