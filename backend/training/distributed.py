"""Processes that train one model. Each plays some of a step's groups, and all make the same update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from accelerate.utils import gather_object, reduce

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """All members must call `gather` and `sum_gradients` at the same points."""

    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """The leader alone records, validates and saves."""
        return self.rank == 0

    def owns(self, group: int) -> bool:
        return group % self.size == self.rank

    def gather(self, own: T) -> list[T]:
        """Every member's, by rank."""
        return [own] if self.size == 1 else list(gather_object([own]))

    def sum_gradients(self, weights: Sequence[torch.nn.Parameter]) -> None:
        if self.size > 1:
            for weight in weights:
                weight.grad = reduce(torch.zeros_like(weight) if weight.grad is None else weight.grad, "sum")


SINGLE_PROCESS = World()


class WithinOneProcess:
    """Stands in for the accelerator in TRL's loss, which would wait for the others in every micro-batch."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._accelerator, name)

    def gather(self, own: T, **_: Any) -> T:
        return own

    reduce = gather_for_metrics = gather
