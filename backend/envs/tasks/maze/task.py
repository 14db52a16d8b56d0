"""The `maze` Task: its scenarios, prompt, parser, rewards, expert and presets."""

import random
import re

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Scenario, Split
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.presets import CPU_MODEL, FOUR_BIT, GPU_PRESET
from rollboard.backend.envs.task import Task
from rollboard.backend.envs.tasks.maze.grids import DIFFICULTIES, MOVES, Maze, extra_seeds, split_seeds
from rollboard.backend.envs.tasks.maze.simulator import MAX_MOVES, MazeObservation, MazeSimulator

_INSTRUCTIONS = (
    "Find a way from S to G. # is a wall and . is open. Moves are U (up), D (down), L (left) and R (right). "
    "Reply with your reasoning in <think></think>, then the moves, with spaces between, in <answer></answer>."
)
_UNTAGGED = r"(?:(?!</?(?:think|answer)>).)*"
_ANSWER = re.compile(rf"<answer>({_UNTAGGED})</answer>", re.DOTALL)
_FORMAT = re.compile(rf"<think>({_UNTAGGED})</think>\s*<answer>{_UNTAGGED}</answer>", re.DOTALL)
_MOVE_WORD = re.compile("[UDLR]+|[udlr]")  # "dull" is a word, and not four moves.


def maze_scenarios(split: Split, with_extra: bool = False) -> list[Scenario]:
    """Interleave the difficulties, so that the first few cases are balanced too."""
    numbered = [
        (index, Scenario(name=name, seed=seed, reset_arguments={"difficulty": name}))
        for name in DIFFICULTIES
        for index, seed in enumerate(
            [*split_seeds(name, split), *(extra_seeds(name, split) if with_extra else ())]
        )
    ]
    return [case for _, case in sorted(numbered, key=lambda pair: pair[0])]


def _read_maze(observation: JsonObject) -> Maze:
    seen = MazeObservation.model_validate(observation)
    return Maze(tuple(seen.grid), seen.start, seen.goal)


def _prompt(episode: Episode) -> list[Message]:
    grid = "\n".join(" ".join(row) for row in _read_maze(episode.observation).grid)
    return [Message(role="system", content=_INSTRUCTIONS), Message(role="user", content=grid)]


def _parse(reply: str) -> JsonObject:
    """Parse the first answer, since sampling stops there."""
    if (answer := _ANSWER.search(reply)) is None:
        raise InvalidAction("The reply holds no <answer>...</answer>.")
    words = answer[1].replace(",", " ").split()
    if not words or not all(map(_MOVE_WORD.fullmatch, words)):
        raise InvalidAction("The answer must hold the moves U, D, L and R, and nothing else.")
    if len(moves := "".join(words).upper()) > MAX_MOVES:
        raise InvalidAction(f"The answer has more than {MAX_MOVES} moves.")
    return {"moves": moves}


def _format_reward(episode: Episode) -> float:
    found = _FORMAT.fullmatch(episode.turns[-1].reply.text.strip())
    return float(episode.outcome != "invalid" and found is not None and bool(found[1].strip()))


def _is_solved(episode: Episode) -> bool:
    return episode.observation["status"] == "solved"


def _reply(thought: str, moves: str) -> str:
    return f"<think>{thought}</think><answer>{' '.join(moves)}</answer>"


def _expert(observation: JsonObject) -> str:
    maze = _read_maze(observation)
    down, right = maze.goal[0] - maze.start[0], maze.goal[1] - maze.start[1]
    ways = [(abs(down), "down" if down > 0 else "up"), (abs(right), "right" if right > 0 else "left")]
    return _reply(f"G is {' and '.join(f'{far} {way}' for far, way in ways if far)}.", maze.shortest_path())


def _random_reply(_observation: JsonObject, rng: random.Random) -> str:
    return _reply("I will guess.", "".join(rng.choices(list(MOVES), k=rng.randint(2, 10))))


MAZE = Task(
    name="maze",
    description="Mazes at three difficulties. The reply reasons, then gives the moves from start to goal.",
    simulator=MazeSimulator,
    takes_endpoint=False,
    train=maze_scenarios("train"),
    validation=maze_scenarios("validation"),
    held_out=maze_scenarios("held_out"),
    max_turns=1,
    prompt=_prompt,
    parse=_parse,
    suspicion=lambda *_: "none",
    is_complete=lambda text: "</answer>" in text,
    rewards={"format": _format_reward, "correctness": lambda episode: float(_is_solved(episode))},
    success=_is_solved,
    random_reply=_random_reply,
    expert=_expert,
    modes=("episodes",),
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 12,
            "grpo": {"prompts_per_step": 4, "group_size": 4, "learning_rate": 5e-5, "beta": 0.05},
            "sampling": {"max_reply_tokens": 48},
            "warm_start": {"source": "expert", "steps": 60, "examples_per_step": 8, "learning_rate": 5e-4},
            "evaluation": {"episodes": 168, "validation_episodes": 24, "validate_every": 6},
        },
        "gpu": {
            **GPU_PRESET,
            "model": "Qwen/Qwen2.5-3B-Instruct",
            "lora": {"rank": 32},
            "grpo": {**GPU_PRESET["grpo"], "group_size": 2, "max_grad_norm": 0.1},
            "sampling": {"max_reply_tokens": 150},
            "warm_start": {"source": "none"},
            "compute": FOUR_BIT,
        },
    },
)
