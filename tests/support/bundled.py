"""A task's own environment, with an arena's options."""

from contextlib import contextmanager
from dataclasses import replace

from rollboard.backend.rollouts import bundled


@contextmanager
def bundled_arena(task, **options):
    with bundled.bundled_arena(task) as arena:
        yield replace(arena, **options)
