"""The `maze-steps` task: the mazes of `maze`, walked one move a turn, and paid only at the goal.

A reply is `up`, `down`, `left` or `right`, and all four are legal. Reaching the goal earns 1 and is success.
A wall or the edge ends the episode with 0, any other reply ends it with -1, and it is cut off after 20 turns.
The `state` prompt gives the two positions and the open sides, so some mazes take a guess. The `history`
prompt shows the grid.

    Row: S0 G2
    Column: S1 G3
    Open: down right

Modules:

- task.py: the Task, with its prompts, parser, expert and presets.
- simulator.py: the environment.
"""
