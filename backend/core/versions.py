"""The installed version of Rollboard, and comparing it with a runner's."""

import re
from functools import cache

VERSION_HEADER = "Rollboard-Version"
_RELEASE = re.compile(r"\d{1,9}(\.\d{1,9}){1,3}(?=[\w.+-]{0,40}\Z)", re.ASCII)


@cache
def installed_version() -> str:
    from importlib.metadata import version  # Slow to import.

    return version("rollboard")


def parse_release(version: str) -> tuple[int, ...]:
    """Return a version's leading numbers, or an empty tuple for text that is not a version."""
    found = _RELEASE.match(version)
    return tuple(map(int, found[0].split("."))) if found else ()


def is_same_series(version: str) -> bool:
    """Return whether `version` has this install's major and minor numbers. Such releases work together."""
    return parse_release(version)[:2] == parse_release(installed_version())[:2]


def format_mismatch(url: str, version: str) -> str:
    """Return the message for a runner of another version, saying which side to upgrade."""
    ours = installed_version()
    if parse_release(version) < parse_release(ours):
        advice = f"Upgrade the runner to {ours}."
    elif parse_release(version) > parse_release(ours):
        advice = f"Upgrade this install to {version}."
    else:
        advice = "They are different builds: install the same one on both."
    return f"The runner at {url} is Rollboard {version}, and this install is {ours}. {advice}"
