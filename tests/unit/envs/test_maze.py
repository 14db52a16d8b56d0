"""The maze task, played over a real socket."""

from collections import Counter

import pytest
from support.bundled import bundled_runner
from support.jobs import run_to_end

from rollboard.backend.config.building import build_spec
from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.envs.tasks.maze.grids import Maze, get_maze
from rollboard.backend.envs.tasks.maze.task import MAZE

EVERYTHING = (*MAZE.train, *MAZE.validation, *MAZE.held_out)
CASE = MAZE.held_out[0]
PATH = get_maze(CASE.name, CASE.seed).shortest_path()
BACK = {"U": "D", "D": "U", "L": "R", "R": "L"}


@pytest.fixture(scope="module")
def play():
    with bundled_runner(MAZE) as rollout_runner:
        yield lambda reply: rollout_runner.play(FunctionPolicy(lambda _: reply), [CASE])[0]


def test_the_splits_have_the_recipes_sizes_and_interleave_the_difficulties():
    assert Counter(case.name for case in MAZE.train) == {"easy": 300, "medium": 400, "hard": 500}
    assert Counter(case.name for case in MAZE.held_out) == {"easy": 50, "medium": 75, "hard": 100}
    for split in (MAZE.train, MAZE.validation, MAZE.held_out):
        assert [case.name for case in split[:6]] == ["easy", "medium", "hard"] * 2


def test_no_walls_occur_twice_even_turned_or_mirrored():
    def walls(case):
        rows = [tuple(mark == "#" for mark in row) for row in get_maze(case.name, case.seed).grid]
        views = [rows, list(zip(*rows, strict=True))]
        return min(tuple(row[::x] for row in view[::y]) for view in views for x in (1, -1) for y in (1, -1))

    assert len(set(map(walls, EVERYTHING))) == len(EVERYTHING)


def test_difficulties_differ_in_size_and_in_length():
    found = {name: set() for name in ("easy", "medium", "hard")}
    for case in EVERYTHING:
        maze = get_maze(case.name, case.seed)
        path, hit_wall = maze.walk(maze.shortest_path())
        assert not hit_wall and "".join(maze.grid[y][x] for y, x in path).replace(".", "") == "SG"
        found[case.name].add((len(maze.grid), len(path) - 1))
    assert found == {
        "easy": {(4, moves) for moves in range(2, 5)},
        "medium": {(6, moves) for moves in range(5, 9)},
        "hard": {(8, moves) for moves in range(9, 15)},
    }


@pytest.mark.parametrize(
    ("moves", "end", "hit_wall"),
    [("DRRU", (0, 2), False), ("DDRRUU", (0, 2), False), ("DRRUU", (0, 2), False), ("RR", (0, 0), True),
     ("LL", (0, 0), True), ("DR", (1, 1), False)],
)  # fmt: skip
def test_a_walk_stops_at_the_goal_or_a_wall(moves, end, hit_wall):
    path, hit = Maze(("S#G", "...", "..."), (0, 0), (0, 2)).walk(moves)
    assert (path[-1], hit) == (end, hit_wall)


@pytest.mark.parametrize(
    ("reply", "rewards"),
    [
        (f"<think>Go.</think>\n<answer>{PATH}</answer>\n", (1, 1)),
        (f"<think>Go.</think><answer>{', '.join(PATH[0] + BACK[PATH[0]] + PATH).lower()}</answer>", (1, 1)),
        (f"<answer>{PATH}</answer>", (0, 1)),
        (f"<think></think><answer>{PATH}</answer>", (0, 1)),
        (f"<think>{PATH}</think><answer>{PATH[:-1]}</answer>", (1, 0)),
        (f"<think>Go.</think><answer>{BACK[PATH[0]] * 4 + PATH}</answer>", (1, 0)),
        (f"<answer>{PATH[:-1]}</answer><answer>{PATH}</answer>", (0, 0)),
    ],
)
def test_format_and_correctness_are_rewarded_separately(play, reply, rewards):
    episode = play(reply)
    assert (episode.rewards["format"], episode.rewards["correctness"]) == rewards
    assert (episode.outcome, episode.success) == ("scored", bool(rewards[1]))


@pytest.mark.parametrize(
    "reply",
    [
        *("", PATH, f"<answer>{PATH}", f"<think><answer>{PATH}</answer></think>"),
        *(
            f"<think>Go.</think><answer>{answer}</answer>"
            for answer in ("", "dull", "Down", "GO DOWN", "I would go R", "R2", "U" * 1001, "\ud800")
        ),
    ],
    ids=lambda reply: ascii(reply[-30:]),
)
def test_a_reply_with_no_readable_answer_is_invalid(play, reply):
    episode = play(reply)
    assert (episode.outcome, episode.reward, episode.success) == ("invalid", 0, False)


def test_the_prompt_is_the_grid_alone_and_the_walk_is_observed(play):
    episode = play(f"<answer>{PATH}</answer>")
    seen = episode.observation
    assert episode.turns[0].prompt[-1]["content"].replace(" ", "").split() == seen["grid"]
    assert episode.first_observation["path"] == [seen["start"]]
    assert (len(seen["path"]), seen["path"][-1]) == (len(PATH) + 1, seen["goal"])


def test_sampling_stops_at_the_closing_tag():
    assert MAZE.is_complete("<think>a</think><answer>R</answer>")
    assert not MAZE.is_complete("<think>a</think><answer>R</answer")


@pytest.mark.parametrize("episodes", [30, pytest.param(225, marks=pytest.mark.slow)])
def test_the_expert_solves_the_held_out_mazes_and_random_replies_are_legal(runner, episodes):
    evaluation = {"policies": ["expert", "random"], "episodes": episodes}
    run = run_to_end(runner, {"kind": "eval", "task": "maze", "evaluation": evaluation})
    results = Counter((each.policy, each.reward) for each in runner.episodes(run.id, "held_out"))
    assert results["expert", 2] == results["random", 1] + results["random", 2] == episodes
    assert results["random", 2] <= episodes / 10


def test_the_gpu_preset_has_the_recipes_settings():
    spec = build_spec({"task": "maze", "preset": "gpu"}, MAZE.presets)
    grpo = spec.grpo
    assert (spec.lora.rank, spec.sampling.max_reply_tokens, spec.warm_start.source) == (32, 150, "none")
    assert (grpo.group_size, grpo.max_grad_norm, grpo.adam_beta2, grpo.schedule) == (2, 0.1, 0.99, "cosine")
