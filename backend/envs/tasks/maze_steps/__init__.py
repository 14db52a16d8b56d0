"""The `maze-steps` task: the mazes of `maze`, walked one move a turn, and paid only at the goal.

- task.py: the Task, with its prompts, parser, expert and presets.
- simulator.py: the environment.
"""
