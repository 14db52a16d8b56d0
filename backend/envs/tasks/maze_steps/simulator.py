"""The `maze-steps` environment: one maze, one move a step."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.maze.grids import Cell, Maze, get_maze
from rollboard.backend.envs.tasks.maze.simulator import MazeRequest, MazeState

Status = Literal["waiting", "solved", "hit_wall"]
DIRECTIONS = {"up": "U", "down": "D", "left": "L", "right": "R"}


class StepAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    move: Literal["up", "down", "left", "right"]


class StepObservation(BaseModel):
    grid: list[str] = Field(description="Rows from the top: # is a wall, . is open, S is you, G the goal.")
    position: Cell
    goal: Cell
    status: Status


class MazeStepsSimulator:
    """Shows a maze and takes one move at a time. The goal earns 1, and a wall or the edge ends it with 0."""

    action_type = StepAction
    observation_type = StepObservation

    def __init__(self) -> None:
        self._state = MazeState()
        self._maze: Maze | None = None

    def reset(self, arguments: JsonObject) -> StepResult:
        args = MazeRequest.model_validate(arguments)
        self._state, self._maze = MazeState(), get_maze(args.difficulty, args.seed)
        return StepResult(_observation(self._maze, "waiting"))

    def step(self, action: StepAction) -> StepResult:
        if self._maze is None:
            raise RuntimeError("No maze is open: send a reset first.")
        self._state.step_count += 1
        path, hit_wall = self._maze.walk(DIRECTIONS[action.move])
        maze = self._maze.starting_at(path[-1])
        status: Status = "hit_wall" if hit_wall else "solved" if maze.start == maze.goal else "waiting"
        self._maze = maze if status == "waiting" else None
        return StepResult(_observation(maze, status), float(status == "solved"), done=status != "waiting")

    def state(self) -> BaseModel:
        return self._state


def _observation(maze: Maze, status: Status) -> JsonObject:
    seen = StepObservation(grid=list(maze.grid), position=maze.start, goal=maze.goal, status=status)
    return seen.model_dump(mode="json")
