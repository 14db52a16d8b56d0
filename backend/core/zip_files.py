"""Reading a zip file that a user sent, and writing one as a stream."""

import io
import lzma
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollboard.backend.core.errors import BadInput

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, UnicodeError)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an untrusted zip file. Raises BadInput if it is encrypted, or proves damaged inside the block."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(each.flag_bits & 1 for each in archive.infolist()):
                raise BadInput("it is a zip file with a password. Unpack it first.")
            if any(each.header_offset < 0 for each in archive.infolist()):
                raise zipfile.BadZipFile("a part is missing")
            yield archive
    except _ZIP_ERRORS as error:
        raise BadInput(f"it is a zip file that is cut short or damaged ({str(error)[:200]}).") from None


class _Pipe(io.BytesIO):
    """A buffer that looks unseekable, so that zipfile writes each byte once, in order."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drain(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written


def stream_zip(members: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    """Yield a zip file in chunks, from each member's name and chunks.

    No member is ever held in full, in memory or on disk. Weights hardly shrink, so only text is compressed.
    """
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, chunks in members:
            entry = zipfile.ZipInfo(name, time.localtime()[:6])
            entry.external_attr = 0o100644 << 16
            if name.endswith((".json", ".jsonl", ".log", ".txt")):
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()
