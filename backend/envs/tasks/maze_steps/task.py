"""The `maze-steps` Task: its scenarios, prompts, parser, expert and presets."""

from rollboard.backend.core.constraints import Constraint
from rollboard.backend.core.episodes import Episode, JsonObject, Message
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.presets import CPU_MODEL, GPU_PRESET
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.tasks.common import environment_reward
from rollboard.backend.envs.tasks.maze.grids import Maze
from rollboard.backend.envs.tasks.maze.task import maze_scenarios
from rollboard.backend.envs.tasks.maze_steps.simulator import DIRECTIONS, MazeStepsSimulator, StepObservation

_INSTRUCTIONS = (
    "Walk from S to G. # is a wall and . is open. Walking into a wall or off the edge ends the game. "
    "Reply with one move: up, down, left or right."
)
_WORDS = {letter: word for word, letter in DIRECTIONS.items()}
_LEGAL_REPLIES = Constraint.one_of(DIRECTIONS)  # Into walls too: avoiding them is part of the task.
_ROLLOUTS = {"constrained": True, "prompt": "state", "credit": "state", "exploration": 0.75}


def _read_maze(observation: JsonObject) -> Maze:
    seen = StepObservation.model_validate(observation)
    return Maze(tuple(seen.grid), seen.position, seen.goal)


def _messages(text: str) -> list[Message]:
    return [Message(role="system", content=_INSTRUCTIONS), Message(role="user", content=text)]


def _prompt(episode: Episode) -> list[Message]:
    return _messages("\n".join(" ".join(row) for row in _read_maze(episode.observation).grid))


def _state_prompt(episode: Episode) -> list[Message]:
    """Give the two positions and the open sides, which a small model cannot read off a grid."""
    maze = _read_maze(episode.observation)
    sides = " ".join(word for word, letter in DIRECTIONS.items() if not maze.walk(letter)[1])
    (row, column), (goal_row, goal_column) = maze.start, maze.goal
    return _messages(f"Row: S{row} G{goal_row}\nColumn: S{column} G{goal_column}\nOpen: {sides}")


def _move(reply: str) -> str:
    return reply.strip().rstrip(".").lower()


def _parse(reply: str) -> JsonObject:
    if (move := _move(reply)) not in DIRECTIONS:
        raise InvalidAction("The reply must be up, down, left or right, and nothing else.")
    return {"move": move}


MAZE_STEPS = Task(
    name="maze-steps",
    description="The same mazes, one move a turn. Only reaching the goal is paid.",
    simulator=MazeStepsSimulator,
    takes_endpoint=False,
    train=maze_scenarios("train", with_extra=True),
    validation=maze_scenarios("validation", with_extra=True),
    held_out=maze_scenarios("held_out", with_extra=True),
    max_turns=20,
    prompt=_prompt,
    state_prompt=_state_prompt,
    legal_replies=lambda _: _LEGAL_REPLIES,
    parse=_parse,
    suspicion=lambda *_: "none",
    is_complete=lambda text: _move(text) in DIRECTIONS,
    rewards={
        "format": lambda episode: -1.0 if episode.outcome == "invalid" else 0.0,
        "environment": environment_reward,
    },
    step_reward_weight=1.0,
    success=lambda episode: episode.observation["status"] == "solved",
    random_reply=lambda _, rng: rng.choice(list(DIRECTIONS)),
    expert=lambda observation: _WORDS[_read_maze(observation).shortest_path()[0]],
    modes=("episodes",),
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 20,
            # Search and replay find and teach the moves with few of the model's own turns, which are slow.
            "rollouts": {**_ROLLOUTS, "scenarios": ["easy"], "search_rounds": 2},
            "grpo": {
                "prompts_per_step": 8,
                "group_size": 6,
                "updates_per_step": 8,
                "learning_rate": 5e-4,
                "schedule": "linear",
                "adam_beta1": 0.6,
                "beta": 0,
            },
            "sampling": {"max_reply_tokens": 8},
            "warm_start": {"source": "none"},
            "evaluation": {"validate_every": 5},
        },
        "gpu": {
            **GPU_PRESET,
            "rollouts": {**_ROLLOUTS, "prompt": "history"},
            "grpo": {**GPU_PRESET["grpo"], "group_size": 16, "learning_rate": 1e-4, "beta": 0},
            "sampling": {"max_reply_tokens": 8},
            "warm_start": {"source": "none"},
        },
    },
)
