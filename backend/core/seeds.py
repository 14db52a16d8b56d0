"""Seeds that follow from a run's seed, so that any step can be repeated on its own."""

import hashlib


def derive_seed(seed: int, *labels: str | int) -> int:
    digest = hashlib.sha256(repr((seed, *labels)).encode()).digest()
    return int.from_bytes(digest[:4])
