"""Exploration: legal replies that a training turn plays in place of the model's."""

import math
import random
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from rollboard.backend.core.policy import Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.task import Task
from rollboard.backend.training.credit.graph import StateGraph, action_key, replies_to_try, state_key


def exploration_rates(share: float, group_size: int) -> list[float]:
    """Return how often each rollout of a group explores: 0.75 of 4 gives 0, 1/3, 2/3 and 1.

    Low rates try something new deep in the model's own play. The highest does not depend on the model at all.
    """
    count = min(group_size - 1, math.ceil(share * group_size))
    return [0.0] * (group_size - count) + [number / count for number in range(1, count + 1)]


class Explorer:
    """Chooses one step's exploring replies.

    It plays an action that is new in its state; else the way to the nearest state that has one; else any.
    """

    def __init__(self, task: Task, graph: StateGraph, rates: list[float], seed: int) -> None:
        self._task, self._graph, self._rates, self._seed = task, graph, rates, seed
        self._replies: dict[str, list[tuple[str, str]]] = {}

    def reply(self, request: Request) -> str | None:
        """Return the reply to play, or None if this turn is the model's."""
        rng = random.Random(derive_seed(self._seed, "explore", request.seed))
        if rng.random() >= self._rates[request.repeat % len(self._rates)]:
            return None
        state = state_key(request.messages)
        if state not in self._replies:
            texts = replies_to_try(self._task, request.observation, state)
            self._replies[state] = [(self._key(text), text) for text in texts]
        replies = self._replies[state]
        for action, text in replies:
            if action not in self._tried[state]:
                self._tried[state].add(action)  # So that the group's other rollouts try the others.
                return text
        onward = [text for action, text in replies if action in self._ways_to_untried.get(state, ())]
        if onward:
            return rng.choice(onward)
        if self._task.random_reply is not None and not (request.constraint and request.constraint.choices):
            return self._task.random_reply(request.observation, rng)
        return rng.choice(replies)[1] if replies else None

    def can_reach_untried(self, state: str) -> bool:
        """Return whether a known way leads from this state to an action that has not been tried."""
        return state in self._ways_to_untried

    def _key(self, text: str) -> str:
        with suppress(InvalidAction):
            return action_key(self._task.parse(text))
        return action_key(text)

    @cached_property
    def _tried(self) -> defaultdict[str, set[str]]:
        return self._actions_by_state()

    def _actions_by_state(self) -> defaultdict[str, set[str]]:
        tried = defaultdict(set)
        for move in (move for each in self._graph.counts for move in each.moves):
            tried[move.state].add(move.action)
        return tried

    @cached_property
    def _ways_to_untried(self) -> dict[str, set[str]]:
        """For each state, the actions that have led a step closer to a state with an untried one."""
        tried, nearest = self._actions_by_state(), set[str]()
        leading_to = defaultdict(set)
        for moves, cut_off_in in self._graph.counts:
            for move, following in zip(moves, [*(each.state for each in moves[1:]), cut_off_in], strict=True):
                leading_to[following].add((move.state, move.action))
                if len(tried[move.state]) < move.options:
                    nearest.add(move.state)
        ways: dict[str, set[str]] = {state: set() for state in nearest}
        while nearest:
            closer = [way for each in nearest for way in leading_to[each] if way[0] not in ways]
            for state, action in closer:
                ways.setdefault(state, set()).add(action)
            nearest = {state for state, _ in closer}
        return ways
