"""What each action that was tried is worth, and how sure it is that the best one is best.

1. Values are backed up over the graph, so one success shows the way from every state that is known to lead to
   it. A state is worth its best action only as far as that action's lead stands out from the noise.
2. Each turn then gets the return that really followed, plus what the later turns lost against their states'
   values. Where a prompt is the whole state, that gives the values of 1 again. Where it is not, it gives an
   action credit for effects that no later prompt shows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollboard.backend.training.credit.graph import Trajectory

Floats = NDArray[np.float64]

_SWEEPS = 200
# As shares of the largest reward: a lead that is none, and one that gets half of the full weight.
_TIE, _SLIGHT = 1e-4, 0.01


class ActionValue(NamedTuple):
    value: float
    tries: int
    is_best: bool
    reply: str | None


@dataclass(frozen=True)
class Ranking:
    """The actions that were tried in one state, by their keys."""

    actions: dict[str, ActionValue]
    lead: float  # Of the best over the mean try of the others.
    confidence: float  # From 0, for no lead or one that is lost in noise, to 1.


class _Estimates(NamedTuple):
    action_values: Floats
    is_best: NDArray[np.bool_]
    state_values: Floats
    leads: Floats
    confidences: Floats


class StateValues:
    """Ranks the actions of every state that these trajectories, with their counts, pass through."""

    def __init__(self, counts: Mapping[Trajectory, int], discount: float) -> None:
        self._states: dict[str, int] = {}
        self._actions: dict[str, dict[str, int]] = {}  # Each pair of state and action has its own number.
        self._replies: list[str | None] = []
        owners, taken = list[int](), list[int]()
        for move in (move for each in counts for move in each.moves):
            actions = self._actions.setdefault(move.state, {})
            if move.action not in actions:
                actions[move.action] = len(owners)
                owners.append(self._states.setdefault(move.state, len(self._states)))
                self._replies.append(move.reply)
            taken.append(actions[move.action])
        self._owners, self._taken = np.array(owners, int), np.array(taken, int)
        self._rewards = np.array([move.reward for each in counts for move in each.moves])
        self._counts = np.array([float(count) for each, count in counts.items() for _ in each.moves])
        self._tries = np.bincount(self._taken, self._counts)
        self._scale = float(np.abs(self._rewards).max()) or 1.0
        self._estimates = self._estimate(self._corrected_returns(list(counts), discount))

    def ranked_states(self) -> dict[str, float]:
        """Return each state in which some action leads, with the confidence in that lead."""
        confidences = self._estimates.confidences
        return {state: float(confidences[each]) for state, each in self._states.items() if confidences[each]}

    def ranking(self, state: str) -> Ranking:
        found, number = self._estimates, self._states[state]
        actions = {
            key: ActionValue(
                float(found.action_values[each]),
                int(self._tries[each]),
                bool(found.is_best[each]),
                self._replies[each],
            )
            for key, each in self._actions[state].items()
        }
        return Ranking(actions, float(found.leads[number]), float(found.confidences[number]))

    def _corrected_returns(self, trajectories: list[Trajectory], discount: float) -> Floats:
        unknown, end = len(self._states), len(self._states) + 1
        last = np.cumsum([len(each.moves) for each in trajectories]) - 1
        following = np.roll(self._owners[self._taken], -1)
        following[last] = [
            end if each.cut_off_in is None else self._states.get(each.cut_off_in, unknown)
            for each in trajectories
        ]
        # If turns cost something, a state that was never left must not look better than one that was.
        going_on = self._rewards[following != end]
        cost = min(0.0, float(np.median(going_on))) if len(going_on) else 0.0
        values = np.array([cost / max(1 - discount, 1 / _SWEEPS)] * end + [0.0])
        for _ in range(_SWEEPS):
            backups = self._rewards + discount * values[following]
            found = self._estimate(backups)
            change = np.abs(found.state_values - values[:unknown]).max()
            values[:unknown] = found.state_values
            if change < 0.01 * _TIE * self._scale:
                break
        returns: Floats = backups.copy()
        surprises = backups - found.action_values[self._taken]
        # After a single try, a hidden effect cannot be told from luck.
        evidence = (1 - 1 / self._tries)[self._taken]
        ends, later = set(last.tolist()), 0.0
        for index, surprise in reversed(list(enumerate(surprises.tolist()))):
            later = 0.0 if index in ends else discount * later
            returns[index] += later * evidence[index]
            later += surprise
        return returns

    def _estimate(self, returns: Floats) -> _Estimates:
        owners, tries = self._owners, self._tries
        means = np.bincount(self._taken, self._counts * returns) / tries
        squares = np.bincount(self._taken, self._counts * (returns - means[self._taken]) ** 2)
        # An action that was tried once is taken to be as noisy as those that were tried again.
        pooled = squares.sum() / max(1.0, (tries - 1).sum())
        variances = (squares + pooled) / tries**2  # Of each mean.
        bounds, top = means - np.sqrt(variances), np.full(len(self._states), -np.inf)
        np.maximum.at(top, owners, bounds)
        is_best = bounds >= top[owners] - _TIE * self._scale

        def mean_of(chosen: NDArray[np.bool_]) -> tuple[NDArray[Any], ...]:
            """For each state: the tries of these actions, their mean return, and its variance."""
            total = np.bincount(owners, tries * chosen)
            shares = tries * chosen / np.maximum(total, 1.0)[owners]
            return total, np.bincount(owners, shares * means), np.bincount(owners, shares**2 * variances)

        (best_tries, best, best_variance), (other_tries, other, other_variance) = map(
            mean_of, (is_best, ~is_best)
        )
        leads = np.where(other_tries > 0, best - other, 0.0)
        noise, gains = 2 * np.sqrt(best_variance + other_variance), np.maximum(leads, 0.0)
        trust = gains / (gains + noise + 1e-12 * self._scale)
        state_values = best - (1 - trust) * leads * other_tries / (best_tries + other_tries)
        return _Estimates(
            means, is_best, state_values, leads, gains / (gains + noise + _SLIGHT * self._scale)
        )
