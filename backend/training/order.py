"""Which scenarios each step plays."""

from collections.abc import Iterator

import torch


def scenarios_by_step(count: int, per_step: int, seed: int, shuffle: bool) -> Iterator[list[int]]:
    """As TRL's sampler deals them. That one starts afresh on a resume, and would repeat the first epoch."""
    generator = torch.Generator().manual_seed(seed)
    while count >= per_step:
        order = torch.randperm(count, generator=generator).tolist() if shuffle else list(range(count))
        yield from (order[start : start + per_step] for start in range(0, count - per_step + 1, per_step))
