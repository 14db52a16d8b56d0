"""Datasets of questions: reading them, splitting them, and the task that plays them.

Start at `loading.load_dataset`. It may import `datasets`, which is heavy, so only child processes call it.
The readers in `text_files` also serve the log importers.
"""
