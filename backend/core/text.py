"""Text encodings: decoding a user's file, and making a string safe to encode.

Every reader of a user's file comes through here. It needs only the standard library.
"""

import io
import json
from pathlib import Path


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def open_text(path: Path, errors: str = "strict") -> io.TextIOWrapper:
    """Open a file that `decode` could read, to read it line by line."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors)


def valid_utf8(text: str) -> str:
    """Replace each lone surrogate with `?`, so that the text can be stored and sent as UTF-8."""
    return text.encode(errors="replace").decode()
