"""A run's groups, reduced to the totals that health checks and curves by scenario need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rollboard.backend.schemas.replay import ScenarioPoint


class GroupTotals(NamedTuple):
    """Over a group's scored episodes."""

    step: int
    scenario: str
    scored: int
    invalid: int
    judged: int
    successes: int
    lowest: float
    highest: float
    total: float

    @property
    def is_tied(self) -> bool:
        return self.scored > 1 and self.highest - self.lowest < 1e-8


Groups = Sequence[GroupTotals]


def by_step(groups: Iterable[GroupTotals]) -> dict[int, list[GroupTotals]]:
    steps = defaultdict(list)
    for group in groups:
        steps[group.step].append(group)
    return dict(steps)


def by_scenario(groups: Iterable[GroupTotals]) -> dict[str, list[GroupTotals]]:
    scenarios = defaultdict(list)
    for group in groups:
        scenarios[group.scenario].append(group)
    return dict(sorted(scenarios.items()))


def success_of(groups: Groups) -> float | None:
    judged = sum(group.judged for group in groups)
    return sum(group.successes for group in groups) / judged if judged else None


def point(groups: Groups) -> ScenarioPoint:
    episodes = sum(group.scored for group in groups)
    reward = sum(group.total for group in groups) / episodes
    return ScenarioPoint(
        step=groups[0].step, episodes=episodes, reward=reward, success_rate=success_of(groups)
    )


def scenario_curves(groups: Iterable[GroupTotals]) -> dict[str, list[ScenarioPoint]]:
    return {name: [*map(point, by_step(own).values())] for name, own in by_scenario(groups).items()}
