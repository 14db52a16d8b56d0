"""The pages' client, which can also pass an export on as a zip file while it arrives."""

import io
import time
import zipfile
from collections.abc import Iterator
from urllib.parse import quote

from rollboard.backend.errors import RollboardError
from rollboard.backend.export_records import Export
from rollboard.backend.inspector_client import InspectorClient


def archive_name(export: Export) -> str:
    return f"{export.run_id}-{export.name}"


class _Pipe(io.BytesIO):
    """It cannot seek, so zipfile writes each byte once, in order."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drained(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written


class ArchiveClient(InspectorClient):
    def export_as_zip(self, export: Export) -> Iterator[bytes]:
        """Nothing is held whole, in memory or on disk."""
        pipe, folder = _Pipe(), f"/runs/{quote(export.run_id)}/exports/{quote(export.name)}"
        with zipfile.ZipFile(pipe, "w") as archive:
            for file in export.files:
                entry = zipfile.ZipInfo(f"{archive_name(export)}/{file.name}", time.localtime()[:6])
                entry.file_size, entry.external_attr = file.size, 0o100644 << 16
                with archive.open(entry, "w") as member:
                    for piece in self._pieces(f"{folder}/{quote(file.name)}"):
                        member.write(piece)
                        yield pipe.drained()
                if entry.file_size != file.size:
                    raise RollboardError(f"{file.name} has changed on the runner. Export again.")
        yield pipe.drained()
