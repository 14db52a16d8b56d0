"""What passes between the runner and a job: an order one way, numbered events the other."""

import logging
import threading
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from rollboard.backend.endpoint_records import Outage, Preflight
from rollboard.backend.episodes import Episode, JsonObject, Split
from rollboard.backend.records import Checkpoint, Number, Progress
from rollboard.backend.replay_records import ForkRequest
from rollboard.backend.spec import RunSpec

logger = logging.getLogger(__name__)

_BATCH_BYTES = 4 * 2**20


class Order(BaseModel):
    attempt: int
    spec: RunSpec
    sources: dict[str, str]  # Each model that the spec names, as a Hub name or an absolute path.
    home: Path
    preflight: Preflight | None  # From when the run was submitted.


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
    step: int
    values: dict[str, Number]


class PlayedEpisode(BaseModel):
    episode: Episode
    group: int | None = None
    advantage: float | None = None


class EpisodesEvent(BaseModel):
    type: Literal["episodes"] = "episodes"
    split: Split
    policy: str
    step: int
    episodes: list[PlayedEpisode]


class CheckpointEvent(BaseModel):
    type: Literal["checkpoint"] = "checkpoint"
    checkpoint: Checkpoint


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
    time: float
    event: Annotated[Event, Field(discriminator="type")]


class EventWriter:
    """Appends a line an event. It needs no runner to be up."""

    def __init__(self, path: Path, attempt: int) -> None:
        self._path, self._attempt = path, attempt
        self._written = 0
        self._lock = threading.Lock()  # Downloads report from their own threads.

    def write(self, event: Event) -> None:
        with self._lock, self._path.open("ab") as file:
            self._written += 1
            envelope = Envelope(number=self._written, attempt=self._attempt, time=time.time(), event=event)
            file.write(envelope.model_dump_json().encode() + b"\n")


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
