"""What an importer returns: runs and episodes that were parsed from a file and are not yet stored."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.events import PlayedEpisode

MAX_RUNS = 50
MAX_EPISODES = 200_000


class ParsedEpisode(NamedTuple):
    """An imported episode, with where it belongs in its run."""

    split: Split
    policy: str | None  # None where the file names none.
    step: int
    played: PlayedEpisode
    case: str  # The key that pairs it with episodes from other files.


@dataclass
class ParsedRun:
    """One run in an imported file: its curves, its episodes, or both."""

    format: str  # For display, such as "trainer state".
    label: str = ""  # Tells it from the file's other runs.
    curves: dict[str, Curve] = field(default_factory=dict)
    episodes: list[ParsedEpisode] = field(default_factory=list)
    model: str = ""
    settings: JsonObject = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # What was assumed or left out.


def fingerprint(runs: Sequence[ParsedRun]) -> str:
    """Hash the data alone, so that a file is recognised under another name or in another encoding."""
    digest = hashlib.sha256()
    for run in runs:
        digest.update(b"run")
        for name, (steps, values) in sorted(run.curves.items()):
            digest.update(json.dumps([name, len(steps)]).encode() + steps.tobytes() + values.tobytes())
        for each in run.episodes:
            digest.update(json.dumps([each.policy, each.step, each.case]).encode())
            digest.update(each.played.model_dump_json().encode())
    return digest.hexdigest()
