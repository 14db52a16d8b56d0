"""What passes between the runner and a job: an order one way, numbered events the other."""

import logging
import os
import re
import threading
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from rollboard.backend.config.outside_spec import OutsideSpec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Split
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.group_filter import LAST_STEP
from rollboard.backend.schemas.replay import ForkRequest
from rollboard.backend.schemas.runs import Checkpoint, Number, Progress

logger = logging.getLogger(__name__)

_BATCH_BYTES = 4 * 2**20
_LAST_TIME = 2**33
_Step = Annotated[int, Field(ge=0, le=LAST_STEP)]


class JobOrder(BaseModel):
    attempt: int
    spec: RunSpec
    sources: dict[str, str]  # Each model that the spec names, as a Hub name or an absolute path.
    home: Path
    preflight: Preflight | None  # From when the run was submitted.
    resume_step: int = 0  # That of the whole checkpoint to go on from, if there is one.
    model_revision: str | None = None  # That of earlier attempts.


class BranchOrder(BaseModel):
    """To play stored episodes again, or to fork the only one."""

    spec: RunSpec
    home: Path
    preflight: Preflight | None
    has_moved: bool  # The preflight is then of the run's old address.
    episodes: dict[int, Episode]
    fork: ForkRequest | None = None
    parent_policy: str = ""
    model: str | None = None  # Where the policy that takes over is found, if it is a model.


class ProgressEvent(BaseModel):
    type: Literal["progress"] = "progress"
    progress: Progress


class ProvenanceEvent(BaseModel):
    type: Literal["provenance"] = "provenance"
    facts: JsonObject


class MetricsEvent(BaseModel):
    type: Literal["metrics"] = "metrics"
    step: _Step
    values: dict[str, Number]


class PlayedEpisode(BaseModel):
    episode: Episode
    group: _Step | None = None
    advantage: float | None = None


class EpisodesEvent(BaseModel):
    type: Literal["episodes"] = "episodes"
    split: Split
    policy: str
    step: _Step
    episodes: list[PlayedEpisode]


class CheckpointEvent(BaseModel):
    type: Literal["checkpoint"] = "checkpoint"
    checkpoint: Checkpoint

    @field_validator("checkpoint")
    @classmethod
    def _within_its_run(cls, checkpoint: Checkpoint) -> Checkpoint:
        """The runner reads, exports and deletes what is at that path."""
        name = checkpoint.name
        if not re.fullmatch(r"\w[\w-]{0,99}", name) or checkpoint.path != f"checkpoints/{name}":
            raise ValueError("its path must be checkpoints/NAME")
        if not 0 <= checkpoint.step <= LAST_STEP:
            raise ValueError(f"its step must be from 0 to {LAST_STEP}")
        return checkpoint


class PreflightEvent(BaseModel):
    type: Literal["preflight"] = "preflight"
    preflight: Preflight


class OutageEvent(BaseModel):
    type: Literal["outage"] = "outage"
    outage: Outage


class FinishEvent(BaseModel):
    type: Literal["finish"] = "finish"
    status: Literal["succeeded", "failed", "stopped"]
    error: str | None = None


Event = (
    ProgressEvent
    | ProvenanceEvent
    | MetricsEvent
    | EpisodesEvent
    | CheckpointEvent
    | PreflightEvent
    | OutageEvent
    | FinishEvent
)


class Envelope(BaseModel):
    number: int
    attempt: int
    time: float = Field(ge=0, le=_LAST_TIME)
    event: Annotated[Event, Field(discriminator="type")]


class Reported(BaseModel):
    """A line from a user's trainer. It cannot name a checkpoint, or vouch for its own run."""

    time: float = Field(ge=0, le=_LAST_TIME)
    event: Annotated[ProgressEvent | MetricsEvent | EpisodesEvent | FinishEvent, Field(discriminator="type")]

    @classmethod
    def read(cls, line: str | bytes) -> "Reported | None":
        """None for a damaged one."""
        try:
            return cls.model_validate_json(line)
        except ValidationError:
            return None


class Delivery(BaseModel):
    """From an attached trainer's outbox. Any part of it may have come before."""

    key: str = Field(pattern=r"^[0-9a-f]{32}$")
    spec: OutsideSpec
    first: int = Field(ge=1, le=LAST_STEP)  # The number of its first event.
    events: list[str]
    is_over: bool = False  # The trainer has gone.


class ScriptOrder(BaseModel):
    attempt: int
    script: OutsideSpec
    home: Path


class EventWriter:
    """Appends a line an event. It needs no runner to be up."""

    def __init__(self, path: Path, attempt: int) -> None:
        self._path, self._attempt = path, attempt
        self._written = 0
        self._lock = threading.Lock()  # Downloads report from their own threads.

    def write(self, event: Event) -> None:
        with self._lock:
            number = self._written + 1
            envelope = Envelope(number=number, attempt=self._attempt, time=time.time(), event=event)
            size = self._path.stat().st_size if self._path.exists() else 0
            try:
                with self._path.open("ab") as file:
                    file.write(envelope.model_dump_json().encode() + b"\n")
            except OSError:
                os.truncate(self._path, size)  # On a full disk, half a line would spoil the next one.
                raise
            self._written = number


def read_events(path: Path, offset: int) -> tuple[list[Envelope | None], int]:
    """A batch from `offset`, and where the next begins. A damaged line is None; a half-written one waits."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            lines = file.readlines(_BATCH_BYTES)
    except FileNotFoundError:
        return [], offset
    batch: list[Envelope | None] = []
    for line in lines:
        if not line.endswith(b"\n"):
            break
        try:
            batch.append(Envelope.model_validate_json(line))
        except ValidationError:
            logger.error("Skipped a damaged event at byte %d of %s", offset, path)
            batch.append(None)
        offset += len(line)
    return batch, offset
