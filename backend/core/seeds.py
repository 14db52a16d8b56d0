"""Seeds derived from a run's seed, so that any step can be repeated on its own."""

import hashlib


def derive_seed(seed: int, *labels: str | int) -> int:
    """Return a 32-bit seed that depends only on `seed` and the labels, in every process."""
    digest = hashlib.sha256(repr((seed, *labels)).encode()).digest()
    return int.from_bytes(digest[:4])
