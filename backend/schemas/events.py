"""The protocol between the runner and a job: an order one way, numbered events the other.

To start an attempt at a run, the runner writes a `JobOrder` (or a `ScriptOrder`) to the run's folder and
launches a process. The job never opens the store. It reports by appending events to the attempt's JSON Lines
file with `EventWriter`, so it goes on while the runner is down.

Each event is wrapped in an `Envelope` and numbered from 1 within its attempt. The runner reads the file with
`read_events`, or is sent the same envelopes over HTTP, and skips the numbers that it has stored already. So
each event is stored exactly once, however often it arrives.

A user's own trainer may send only some kinds of event (`ExternalEvent`), and an attached one sends them in
batches (`Delivery`).
"""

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
from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.core.packing import PackedEpisode
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.group_filter import MAX_STEP, StepNumber
from rollboard.backend.schemas.replay import ForkRequest
from rollboard.backend.schemas.runs import Checkpoint, Number, Progress

logger = logging.getLogger(__name__)

_BATCH_BYTES = 4 * 2**20
_MAX_TIMESTAMP = 2**33


class JobOrder(BaseModel):
    """The runner's instructions for one attempt at a training or evaluation run.

    It is written as JSON to the run's folder before the job starts, and holds all that the job needs from the
    store. Resuming a run begins a new attempt, with a new order. `home` is the data folder as the job's
    machine sees it.
    """

    attempt: int
    spec: RunSpec
    sources: dict[str, str]  # Each model that the spec names, as a Hub name or an absolute path.
    home: Path
    preflight: Preflight | None  # From when the run was submitted.
    resume_step: int = 0  # The step of the complete checkpoint to resume from, or 0 to start afresh.
    model_revision: str | None = None  # The revision that earlier attempts used.


class ReplayOrder(BaseModel):
    """Instructions to a child process: replay stored episodes or, with `fork`, fork the only one."""

    spec: RunSpec
    home: Path
    preflight: Preflight | None
    has_moved: bool  # The endpoint was overridden, so `preflight` describes the run's old one.
    episodes: dict[int, PackedEpisode]
    fork: ForkRequest | None = None
    parent_policy: str = ""
    model: str | None = None  # Where the policy that takes over is found, if it is a model.


class TrialMove(BaseModel):
    """A reply to play, or the policy that is to choose one, with where it is found if it is a model."""

    reply: str | None = None
    policy: str | None = None
    model: str | None = None


class TrialOrder(JobOrder):
    """Instructions to a child process that tries a task out. It is no attempt at a run."""

    seed: int | None = None
    reset: JsonObject | None = None
    moves: list[TrialMove] = []
    cases: int = 0  # For measuring a judge.


class ProgressEvent(BaseModel):
    """Replaces the run's progress."""

    type: Literal["progress"] = "progress"
    progress: Progress


class ProvenanceEvent(BaseModel):
    """Adds facts to the run's provenance, such as versions and the device."""

    type: Literal["provenance"] = "provenance"
    facts: JsonObject


class MetricsEvent(BaseModel):
    """Records metric values at a step."""

    type: Literal["metrics"] = "metrics"
    step: StepNumber
    values: dict[str, Number]


class PlayedEpisode(BaseModel):
    """An episode with its group's number and its advantage, where it has them."""

    episode: PackedEpisode
    group: StepNumber | None = None
    advantage: float | None = None


class EpisodesEvent(BaseModel):
    """Records episodes that one policy played on one split at one step."""

    type: Literal["episodes"] = "episodes"
    split: Split
    policy: str
    step: StepNumber
    episodes: list[PlayedEpisode]


class CheckpointEvent(BaseModel):
    """Announces a checkpoint that was saved in the run's folder."""

    type: Literal["checkpoint"] = "checkpoint"
    checkpoint: Checkpoint

    @field_validator("checkpoint")
    @classmethod
    def _check_within_run(cls, checkpoint: Checkpoint) -> Checkpoint:
        """Refuse a path outside the run's folder: the runner reads, exports and deletes what is there."""
        name = checkpoint.name
        if not re.fullmatch(r"\w[\w-]{0,99}", name) or checkpoint.path != f"checkpoints/{name}":
            raise ValueError("its path must be checkpoints/NAME")
        if not 0 <= checkpoint.step <= MAX_STEP:
            raise ValueError(f"its step must be from 0 to {MAX_STEP}")
        return checkpoint


class PreflightEvent(BaseModel):
    """Records a preflight that the job ran."""

    type: Literal["preflight"] = "preflight"
    preflight: Preflight


class OutageEvent(BaseModel):
    """Records the start or end of an outage, which pauses the run or lets it go on."""

    type: Literal["outage"] = "outage"
    outage: Outage


class FinishEvent(BaseModel):
    """Ends the attempt, and gives the run its final status."""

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
    """One line of an event file: an event, its number within the attempt (from 1) and its Unix time."""

    number: int
    attempt: int
    time: float = Field(ge=0, le=_MAX_TIMESTAMP)
    event: Annotated[Event, Field(discriminator="type")]


class ExternalEvent(BaseModel):
    """One event from a user's own trainer.

    It is untrusted, so the kinds are limited: it cannot name a checkpoint, or vouch for its own run with
    provenance or a preflight.
    """

    time: float = Field(ge=0, le=_MAX_TIMESTAMP)
    event: Annotated[ProgressEvent | MetricsEvent | EpisodesEvent | FinishEvent, Field(discriminator="type")]

    @classmethod
    def read(cls, line: str | bytes) -> "ExternalEvent | None":
        """Parse a line of JSON, or return None if it is damaged."""
        try:
            return cls.model_validate_json(line)
        except ValidationError:
            return None


class Delivery(BaseModel):
    """A batch of events from an attached trainer's outbox. Any of them may have been delivered before."""

    key: str = Field(pattern=r"^[0-9a-f]{32}$")
    spec: OutsideSpec
    first: int = Field(ge=1, le=MAX_STEP)  # The number of its first event.
    events: list[str]
    is_over: bool = False  # The trainer has exited.


class ScriptOrder(BaseModel):
    """The runner's instructions for one attempt at a run of a user's script."""

    attempt: int
    script: OutsideSpec
    home: Path


class EventWriter:
    """Numbers events and appends them to an attempt's file, one a line.

    It is thread-safe, and needs no runner to be up.
    """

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
    """Return a batch of events from byte `offset`, and the offset of the next batch.

    A damaged line gives None. A half-written last line is left for the next call.
    """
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
