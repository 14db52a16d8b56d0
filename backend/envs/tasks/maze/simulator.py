"""The `maze` environment: one maze, one list of moves."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.maze.grids import Cell, Maze, get_maze

MAX_MOVES = 1000
Status = Literal["waiting", "solved", "hit_wall", "stopped_short"]


class MazeAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    moves: str = Field(pattern="^[UDLR]+$", max_length=MAX_MOVES, examples=["RRD"])


class MazeObservation(BaseModel):
    grid: list[str] = Field(description="Rows from the top: # is a wall, . is open, S the start, G the goal.")
    start: Cell
    goal: Cell
    path: list[Cell] = Field(description="The cells walked so far, as row and column.")
    status: Status


class MazeState(BaseModel):
    step_count: int = 0


class MazeRequest(BaseModel):
    seed: int = 0
    difficulty: Literal["easy", "medium", "hard"] = "easy"


class MazeSimulator:
    """Shows a maze and takes one list of moves. Reaching the goal before any wall earns 1."""

    action_type = MazeAction
    observation_type = MazeObservation

    def __init__(self) -> None:
        self._state = MazeState()
        self._maze: Maze | None = None

    def reset(self, arguments: JsonObject) -> StepResult:
        args = MazeRequest.model_validate(arguments)
        self._state, self._maze = MazeState(), get_maze(args.difficulty, args.seed)
        return StepResult(_observation(self._maze, [self._maze.start], "waiting"))

    def step(self, action: MazeAction) -> StepResult:
        maze, self._maze = self._maze, None
        if maze is None:
            raise RuntimeError("No maze is open: send a reset first.")
        self._state.step_count += 1
        path, hit_wall = maze.walk(action.moves)
        status: Status = "hit_wall" if hit_wall else "solved" if path[-1] == maze.goal else "stopped_short"
        return StepResult(_observation(maze, path, status), reward=float(status == "solved"), done=True)

    def state(self) -> BaseModel:
        return self._state


def _observation(maze: Maze, path: list[Cell], status: Status) -> JsonObject:
    seen = MazeObservation(grid=list(maze.grid), start=maze.start, goal=maze.goal, path=path, status=status)
    return seen.model_dump(mode="json")
