"""Requests and responses of the inspector, which lets a user play an environment by hand."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from rollboard.backend.config.base import Line
from rollboard.backend.config.definition import Sendable
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Message
from rollboard.backend.core.packing import PackedEpisode
from rollboard.backend.schemas.action_schema import ActionSchema
from rollboard.backend.schemas.endpoints import Description, Preflight
from rollboard.backend.schemas.tasks import TaskInfo

BY_HAND = "hand"


class Overview(BaseModel):
    """A first look at a server, and the task that it suggests."""

    description: Description
    spec: RunSpec
    action_kinds: dict[str, ActionSchema]
    problem: str | None  # Why it cannot be played.
    has_saved_token: bool


class TokenChange(BaseModel):
    """A request to save a server's token or, with None, to forget it."""

    url: Line
    token: str | None = Field(max_length=8192, repr=False)
    values: dict[str, Any] | None = None  # Settings to try the token with first. One that fails is not saved.


class SessionStart(BaseModel):
    """A request to open a session on the server that `values` name, and reset it."""

    values: dict[str, Any]
    reset: Sendable | None = None  # None takes the first scenario's.
    seed: int = Field(0, ge=-(2**63), lt=2**63)
    policies: list[Line] = Field([], max_length=1000)  # Who will play. A run brings its own scenarios.


class Move(BaseModel):
    """A request for one step: `action` as it is or, without one, a turn by `policy` under `values`."""

    values: dict[str, Any]
    action: Sendable | None = None
    policy: Line = "random"
    # The user's own settings, where `values` also hold a draft. A run's policy takes the rest from its run.
    own_values: dict[str, Any] | None = None


class Frame(BaseModel):
    """One raw websocket message."""

    direction: Literal["sent", "received"]
    text: str


class Session(BaseModel):
    """A snapshot of an episode being played by hand. Poll it until `working_on` is None."""

    id: str
    episode: PackedEpisode
    reset_seconds: float | None
    state: JsonObject | None
    offered: list[JsonObject]  # Actions that the newest observation lists as legal.
    frames: list[Frame]
    holds_slot: bool
    working_on: str | None
    problem: str | None  # Of the last request. The episode is as it was before.
    note: str | None = None  # Which prompt a run's policy was given.


class PreviewRequest(BaseModel):
    """A request for the prompt that these settings give, in a session or for one observation."""

    values: dict[str, Any]
    session: str | None = None
    observation: JsonObject = {}  # Used without a session.
    messages: list[Message] | None = None  # A prompt that is known already, and only to be counted.


class Preview(BaseModel):
    """The prompt that a policy would get. Poll it while `is_counting` to get its length in tokens."""

    task: TaskInfo
    messages: list[Message] = []
    problem: str | None = None
    tokens: int | None = None
    is_counting: bool = False
    why_no_count: str | None = None


class TrialRequest(BaseModel):
    """A request to play some moves of one case at once, in a task that only a child process can load."""

    values: dict[str, Any]
    seed: int | None = Field(None, ge=0, lt=2**63)  # None takes the first case.
    reset: Sendable | None = None
    moves: list[str] = Field([], max_length=1000)  # Each a policy's name, or else a reply.
    save: bool = False


class Trial(BaseModel):
    """The episode so far, and the prompt that would come next. `saved` is its id, if it was stored."""

    episode: PackedEpisode
    messages: list[Message] = []
    saved: int | None = None


class ProposalRequest(BaseModel):
    """A request to have a model on a server propose a URL task's definition."""

    values: dict[str, Any]
    server: Line
    api_key_variable: Line | None = None


class Proposal(BaseModel):
    """The user's settings with what the model proposed, and the preflight of the result."""

    values: dict[str, Any]
    proposed: list[str]  # The names of the settings that came from the model.
    preflight: Preflight
