"""The playground: conversations with several of a run's policies at once."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rollboard.backend.config.base import Line
from rollboard.backend.core.episodes import JsonObject, Message
from rollboard.backend.core.packing import PackedEpisode
from rollboard.backend.schemas.agent_file import AgentFile
from rollboard.backend.schemas.events import ReplayOrder

MAX_POLICIES = 4
MAX_MESSAGE_CHARACTERS = 100_000
Text = Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARACTERS)]


class ChatStart(BaseModel):
    """A request to send a `message` to each policy, or to have each play a stored `episode`'s case."""

    run: Line
    policies: list[Line] = Field([], max_length=MAX_POLICIES)  # Empty is the run's base and trained ones.
    message: Text | None = None
    episode: int | None = None


class ChatMessage(BaseModel):
    message: Text


class Column(BaseModel):
    """One policy's side of a conversation."""

    policy: str
    episode: PackedEpisode | None = None  # Its finished turns.
    heard: list[str] = []  # The typed message that each of those turns answers.
    prompt: list[Message] = []  # Of the reply that it is writing.
    text: str = ""  # That reply so far.
    status: str | None = None  # What it is doing, if it is not done.
    problem: str | None = None


class Chat(BaseModel):
    """A snapshot of a conversation. Poll it while `is_busy`."""

    id: str
    run: str
    messages: list[str]  # What the user typed. Empty if a case is played.
    columns: list[Column]
    is_busy: bool
    saved: list[int] = []  # The episodes that it was last stored as.


class Player(BaseModel):
    """A policy, and where it is found if it is a model."""

    name: str
    source: str | None
    revision: str | None = None


class WorkerOrder(ReplayOrder):
    """Instructions to the playground's process, about the stored `episodes` of one run."""

    run: str
    players: list[Player]
    message: str | None = None
    earlier: PackedEpisode | None = None  # The conversation that `message` continues.
    turns: list[tuple[int, int]] = Field([])  # For the token view: episodes, each with the number of a turn.


class ServeOrder(BaseModel):
    """Instructions to the process that serves a checkpoint."""

    name: str
    source: str
    agent: AgentFile
    observation: JsonObject  # One that the run saw.
    device: Literal["auto", "cpu", "cuda"]
    listener: int  # The descriptor of a socket that is listening already.
    url: str
