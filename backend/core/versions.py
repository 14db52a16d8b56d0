"""This release's version, and what to say when a runner has another."""

import re
from functools import cache

VERSION_HEADER = "Rollboard-Version"
_RELEASE = re.compile(r"\d{1,9}(\.\d{1,9}){1,3}(?=[\w.+-]{0,40}\Z)", re.ASCII)


@cache
def own_version() -> str:
    from importlib.metadata import version  # Slow to import.

    return version("rollboard")


def release(version: str) -> tuple[int, ...]:
    """Its leading numbers. Empty for text that is no version."""
    found = _RELEASE.match(version)
    return tuple(map(int, found[0].split("."))) if found else ()


def is_same_series(version: str) -> bool:
    """Releases that differ only in their third number work together."""
    return release(version)[:2] == release(own_version())[:2]


def mismatch(url: str, version: str) -> str:
    ours = own_version()
    if release(version) < release(ours):
        advice = f"Upgrade the runner to {ours}."
    elif release(version) > release(ours):
        advice = f"Upgrade this install to {version}."
    else:
        advice = "They are different builds: install the same one on both."
    return f"The runner at {url} is Rollboard {version}, and this install is {ours}. {advice}"
