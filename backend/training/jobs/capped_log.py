"""Copying a job's output to its log, which never grows past a cap."""

import io
from contextlib import suppress
from pathlib import Path

MAX_LOG_BYTES = 16 * 2**20
_HEAD_BYTES, _TAIL_BYTES = 2**20, 7 * 2**20
_CHUNK_BYTES = 2**16
GAP = f"[Output is left out here, to keep the log within {MAX_LOG_BYTES // 2**20} MiB.]\n".encode()


def copy_to_log(output: io.BufferedReader, log: Path) -> None:
    """Append all that `output` gives to the log, as it comes."""
    with output:
        while chunk := output.read1(_CHUNK_BYTES):
            append_to_log(log, chunk)


def append_to_log(log: Path, chunk: bytes) -> None:
    """Append to the log. At the cap its middle goes: the start shows the set-up, and the end the failure.

    On a full disk the chunk is dropped, since a job whose output is not read would wait for ever.
    """
    with suppress(OSError), log.open("a+b") as file:
        if file.tell() + len(chunk) > MAX_LOG_BYTES:
            file.seek(0)
            head = file.read(_HEAD_BYTES).partition(GAP)[0]
            file.seek(-_TAIL_BYTES, io.SEEK_END)
            tail = file.read()
            # Cuts fall between lines, because half a secret would escape an archive's redaction.
            file.truncate(head.rfind(b"\n") + 1)
            file.write(GAP + tail[tail.find(b"\n") + 1 :])
        file.write(chunk)
