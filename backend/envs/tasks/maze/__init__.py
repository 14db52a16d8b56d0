"""The `maze` task: read a grid, reason in `<think>` tags, and answer with the moves from start to goal.

An episode is one turn. Mazes come in three difficulties.

- task.py: the Task, with its prompt, parser, rewards, expert and presets.
- simulator.py: the environment, which walks the moves.
- grids.py: generates and solves the mazes.
"""
