"""What is played: tasks, environments, graders, datasets and users' plugins.

A task's prompt, parser and reward functions belong here. `rollouts` calls them.
"""
