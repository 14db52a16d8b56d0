"""The pages' client, which also passes files on as they arrive, in both directions."""

from collections.abc import Iterator, Mapping
from typing import IO

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.core.zip_files import streamed_zip
from rollboard.backend.schemas.exports import Export
from rollboard.backend.schemas.runs import ImportedRun


def archive_name(export: Export) -> str:
    return f"{export.run_id}-{export.name}"


class ArchiveClient(InspectorClient):
    def import_upload(
        self, file: IO[bytes], file_name: str, columns: Mapping[str, str] | None = None
    ) -> list[ImportedRun]:
        return self._import(file, file_name, None, columns)

    def columns_of(self, file: IO[bytes]) -> list[str]:
        return self._upload(list[str], "/inspector/columns", file)

    def run_as_zip(self, run: str, checkpoints: bool) -> Iterator[bytes]:
        return self._archive(run, checkpoints)

    def export_as_zip(self, export: Export) -> Iterator[bytes]:
        return streamed_zip(
            (f"{archive_name(export)}/{file.name}", self._export_file(export, file)) for file in export.files
        )
