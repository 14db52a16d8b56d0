"""Turning the bytes of a user's file into text. Every reader comes through here."""

import io
import json
from pathlib import Path


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(_encoding(data), errors)


def open_text(path: Path, errors: str = "strict") -> io.TextIOWrapper:
    """Open a file that `decode` could read, to read it line by line."""
    file = path.open("rb")
    return io.TextIOWrapper(file, _encoding(file.peek(4)), errors)


def _encoding(start: bytes) -> str:
    return json.detect_encoding(start)
