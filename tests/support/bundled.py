"""A rollout runner on a task's own environment, with options such as `fallback` set."""

from contextlib import contextmanager
from dataclasses import replace

from rollboard.backend.rollouts import runner


@contextmanager
def bundled_runner(task, **options):
    with runner.bundled_runner(task) as rollout_runner:
        yield replace(rollout_runner, **options)
