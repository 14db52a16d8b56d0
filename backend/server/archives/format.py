"""The format of a run's archive: a zip file of a manifest, curves, episodes and the run's files.

Later releases must go on reading every version of it. Version 2 packs its episodes, and 1 did not.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.events import CheckpointEvent, PlayedEpisode
from rollboard.backend.schemas.group_filter import MAX_STEP
from rollboard.backend.schemas.queue import Labels
from rollboard.backend.schemas.runs import Number, Progress, Relative

FORMAT = 2
MANIFEST, CURVES, EPISODES = "rollboard-run.json", "curves.jsonl", "episodes.jsonl"
RUN_FILES = ("job.log", "trained-on.txt", "warm-start.jsonl")
# SQLite holds at most 10**9 bytes in a row, so no store can have exported a longer line.
MAX_LINE_BYTES = 2**30

_Count = Annotated[int, Field(ge=0, le=MAX_STEP)]
_Time = Annotated[float, Field(ge=0, le=2**33)]


class Manifest(BaseModel):
    """Everything about the run except its curves, episodes and files."""

    format: int
    version: str
    id: str = Field(pattern=r"^[a-z][a-z0-9]{7}$")
    labels: Labels
    status: Literal["succeeded", "failed", "stopped", "lost"]
    attempt: _Count
    spec: AnySpec
    sources: dict[str, str]
    provenance: JsonObject
    origin: Relative | None
    progress: Progress | None
    error: str | None
    created_at: _Time
    started_at: _Time | None
    finished_at: _Time | None
    checkpoints: list[CheckpointEvent]
    preflight: Preflight | None
    outages: list[Outage]


class ArchivedCurve(BaseModel):
    """One line of curves.jsonl. A long curve is split over several, so that no line is long."""

    name: str = Field(max_length=1000)
    points: list[tuple[_Count, Number]] = Field(min_length=1)


class ArchivedEpisode(PlayedEpisode):
    """One line of episodes.jsonl. Importing gives the episode a new id."""

    id: int
    split: Split
    policy: str
    step: _Count
    scenario_key: str
    parent: int | None = None  # For a fork, with the turn at which it left.
    turn: _Count | None = None
