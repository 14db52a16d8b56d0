"""The `maze` task: read a grid, reason in `<think>` tags, and answer with the moves from start to goal.

An episode is one turn. Mazes come in three difficulties.

`easy` is 4 by 4 with a shortest path of 2 to 4 moves, `medium` 6 by 6 with 5 to 8, and `hard` 8 by 8 with 9
to 14 and a detour. No two have the same walls, even when turned or mirrored.

    S # G .
    . . . #     <think>G is 2 right.</think><answer>D R R U</answer>

`format` is 1 for a think part that is not empty, an answer and nothing else. `correctness` is 1, and success,
if the moves reach the goal before a wall or the edge; later moves are ignored. An answer holds up to 1,000 of
`U`, `D`, `L` and `R`, with or without spaces or commas. Small letters count only one at a time, so "dull" is
no path. Anything else is an invalid action, and earns 0.

Modules:

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, which walks the moves.
- grids.py: generates and solves the mazes.
"""
