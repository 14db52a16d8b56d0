"""A run's groups, reduced to the totals that health checks and curves by scenario need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rollboard.backend.schemas.replay import ScenarioPoint


class GroupTotals(NamedTuple):
    """Counts and rewards over one group's scored episodes."""

    step: int
    scenario: str
    scored: int
    invalid: int
    judged: int  # Episodes whose success is known.
    successes: int
    lowest: float  # This and the next two are of the reward.
    highest: float
    total: float

    @property
    def is_tied(self) -> bool:
        """Whether it has several scored episodes, all with the same reward."""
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


def pooled_success_rate(groups: Groups) -> float | None:
    """Return the success rate over all the groups' judged episodes, or None if there are none."""
    judged = sum(group.judged for group in groups)
    return sum(group.successes for group in groups) / judged if judged else None


def _scenario_point(groups: Groups) -> ScenarioPoint:
    episodes = sum(group.scored for group in groups)
    reward = sum(group.total for group in groups) / episodes
    return ScenarioPoint(
        step=groups[0].step, episodes=episodes, reward=reward, success_rate=pooled_success_rate(groups)
    )


def scenario_curves(groups: Iterable[GroupTotals]) -> dict[str, list[ScenarioPoint]]:
    """Return each scenario's mean reward and success rate at each step."""
    return {name: [*map(_scenario_point, by_step(own).values())] for name, own in by_scenario(groups).items()}
