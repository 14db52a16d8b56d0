"""The processes that train one model together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from accelerate.utils import gather_object, reduce

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """This process's place among a run's ranks.

    Each rank plays some of a step's groups and computes their gradients, and all make the same update.
    `gather` and `sum_gradients` are collective: every rank must call them at the same points.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is the one rank that records, validates and saves."""
        return self.rank == 0

    def owns(self, group: int) -> bool:
        """Whether this rank plays and trains on a step's group of that index."""
        return group % self.size == self.rank

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in order of rank."""
        return [value] if self.size == 1 else list(gather_object([value]))

    def sum_gradients(self, weights: Sequence[torch.nn.Parameter]) -> None:
        if self.size > 1:
            for weight in weights:
                weight.grad = reduce(torch.zeros_like(weight) if weight.grad is None else weight.grad, "sum")


SINGLE_PROCESS = World()
