"""Which cases a step plays: its share of the epoch, and spares for refills."""

import random
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import TypeVar

import torch

from rollboard.backend.config.spec import RunSpec

T = TypeVar("T")


def scenario_batches(scenarios: Sequence[T], spec: RunSpec) -> Iterator[list[T]]:
    """Yield each step's scenarios, epoch after epoch, in the order of TRL's `RepeatSampler`.

    That sampler is not used, because it starts afresh on a resume and would repeat the first epoch.
    """
    generator, count = torch.Generator().manual_seed(spec.seed), len(scenarios)
    size, shuffle = spec.grpo.prompts_per_step, spec.trl.get("shuffle_dataset", True)
    while count >= size:
        order = torch.randperm(count, generator=generator).tolist() if shuffle else list(range(count))
        for start in range(0, count - size + 1, size):
            yield [scenarios[index] for index in order[start : start + size]]


def draw_spares(
    scenarios: Sequence[T], taken: Sequence[T], count: int, visits: Sequence[int] | None, seed: int
) -> list[T]:
    """Draw up to `count` scenarios that are not `taken`.

    They are drawn in proportion to their `visits`: a state that all episodes meet can fail them all.
    """
    rng = random.Random(seed)
    arrivals = [rng.expovariate(each) for each in visits or [1] * len(scenarios)]
    drawn = nsmallest(count + len(taken), range(len(scenarios)), arrivals.__getitem__)
    return [scenarios[index] for index in drawn if scenarios[index] not in taken][:count]
