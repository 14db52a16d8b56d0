"""API types for what a runner can run: tasks, and the files and scripts in its tasks folder."""

from typing import Any, Literal

from pydantic import BaseModel

from rollboard.backend.config.rollouts import Mode
from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.datasets import DatasetPreview

DatasetUse = Literal["none", "optional", "required"]


class TaskInfo(BaseModel):
    """What a task offers and needs, for code that may not import the task itself."""

    name: str
    description: str
    scenarios: dict[Split, int]
    has_expert: bool
    presets: dict[str, dict[str, Any]]
    has_random: bool = True
    modes: list[Mode] = ["episodes", "states"]
    takes_endpoint: bool = True
    dataset: DatasetUse = "none"
    overlap: int = 0  # Validation and held-out cases that are also training cases.
    has_legal_replies: bool = False
    has_state_prompt: bool = False
    max_turns: int = 1
    cases_by_scenario: dict[str, dict[Split, int]] = {}
    dataset_preview: DatasetPreview | None = None  # Once a dataset has been read.


class TaskFile(BaseModel):
    """A Python file in the tasks folder, with the tasks and policies that it defines."""

    name: str
    is_loading: bool = False
    problem: str | None = None
    tasks: list[TaskInfo] = []
    policies: list[str] = []
    functions: list[str] = []  # Any that a URL task could name.


class Parameter(BaseModel):
    """A setting that a user's script declares."""

    default: bool | int | float | str
    help: str = ""
    choices: list[int | float | str] = []


class Script(BaseModel):
    """A user's training script in the tasks folder. It is run, and never imported."""

    name: str
    description: str = ""
    interpreter: list[str] = []  # Empty means the runner's own Python.
    gpus: int = 1
    parameters: dict[str, Parameter] = {}


class TasksFolder(BaseModel):
    """The contents of the folder that holds users' own tasks and scripts."""

    path: str
    files: list[TaskFile]
    scripts: list[Script] = []
