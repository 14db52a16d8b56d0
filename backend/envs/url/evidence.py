"""Telling hidden state from randomness, in episodes of random play.

Where one observation and action gave different results, the cause is either luck or something that the
observation does not show. Knowing that something makes the results agree; nothing does so for luck.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from rollboard.backend.core.episodes import Episode, JsonObject

_MIN_EXPLAINED = 0.3
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Step:
    """One accepted turn of an episode, counted from 0."""

    episode: Episode
    number: int

    @property
    def before(self) -> JsonObject:
        return observation_after(self.episode, self.number)

    @property
    def after(self) -> JsonObject:
        return observation_after(self.episode, self.number + 1)

    @property
    def reply(self) -> str:
        return self.episode.turns[self.number].reply.text

    @property
    def reward(self) -> float:
        return self.episode.turns[self.number].reward or 0.0

    @property
    def is_last(self) -> bool:
        return self.episode.stop_reason == "done" and self.number == len(self.episode.turns) - 1


def observation_after(episode: Episode, turns: int) -> JsonObject:
    """Return the observation after that many turns."""
    return (episode.turns[turns - 1].observation if turns else episode.first_observation) or {}


def to_key(observation: JsonObject, fields: Iterable[str]) -> str:
    return json.dumps([observation.get(name) for name in fields], sort_keys=True)


def list_steps(episodes: Sequence[Episode]) -> list[Step]:
    """Return the steps that count as evidence.

    A seed and actions that were played before would repeat their luck, and so count once.
    """
    steps: dict[Hashable, Step] = {}
    for episode in episodes:
        path: Hashable = episode.scenario.key
        for number, turn in enumerate(episode.accepted_turns):
            path = hash((path, turn.reply.text))
            steps.setdefault(path, Step(episode, number))
    return list(steps.values())


class Transitions:
    """What each action led to, as a policy that sees only `fields` would find it."""

    def __init__(self, episodes: Sequence[Episode], fields: Sequence[str]) -> None:
        self._views = {
            id(each): [
                to_key(observation_after(each, n), fields) for n in range(len(each.accepted_turns) + 1)
            ]
            for each in episodes
        }
        steps = _without_time_outs(list_steps(episodes))
        ignores_rewards = self._only_revisits_cost(steps)
        self._results: dict[Hashable, list[tuple[Step, Hashable]]] = defaultdict(list)
        for step in steps:
            views = self._views[id(step.episode)]
            reward = None if ignores_rewards and not step.is_last else step.reward
            result = (None if step.is_last else views[step.number + 1], reward)
            self._results[views[step.number], step.reply].append((step, result))

    @property
    def repeats(self) -> int:
        """How many steps took an action that had been taken on the same observation before."""
        return sum(len(each) - 1 for each in self._results.values())

    @property
    def vary(self) -> bool:
        """Whether one observation and action ever gave two results."""
        return any(_disagreement([result for _, result in each]) for each in self._results.values())

    def explained_by(self, clue: Callable[[Step], Hashable]) -> float:
        """Return the share of the disagreement that goes once `clue` is known, or 0 if that may be chance."""
        expected = found = 0.0
        for group in self._results.values():
            if not (rate := _disagreement([result for _, result in group])):
                continue
            by_clue = defaultdict(list)
            for step, result in group:
                by_clue[clue(step)].append(result)
            for results in by_clue.values():
                expected += (len(results) - 1) * rate
                found += (len(results) - 1) * _disagreement(results)
        gain = expected - found
        is_clear = gain > max(_STANDARD_ERRORS * math.sqrt(expected), _MIN_EXPLAINED * expected)
        return gain / expected if is_clear else 0.0

    def explained_by_history(self, turns: int) -> float:
        """The same, for what a prompt with that much `definition.history` shows."""

        def shown(step: Step) -> Hashable:
            views, start = self._views[id(step.episode)], max(0, step.number - turns)
            replies = [each.reply.text for each in step.episode.turns[start : step.number]]
            return views[0], *replies, *views[start + 1 : step.number]

        return self.explained_by(shown)

    def _only_revisits_cost(self, steps: Sequence[Step]) -> bool:
        """Whether rewards on the way differ only by whether a place is new. A direct path needs no memory."""
        rewards = defaultdict(set)
        for step in steps:
            if not step.is_last:
                first, *views = self._views[id(step.episode)][: step.number + 2]
                move = ([first, *views][-2], step.reply, views[-1])
                rewards[move, views[-1] == first, views[-1] in views[:-1]].add(round(step.reward, 9))
        return all(len(each) == 1 for each in rewards.values())


def _without_time_outs(steps: list[Step]) -> list[Step]:
    """Leave out the steps at which the server's own turn limit ended an episode, whatever the action."""
    endings = [step for step in steps if step.is_last]
    longest = max((step.number for step in steps), default=0)
    last = [step for step in endings if step.number == longest]
    # Where every episode has one length and the last reward varies, that turn decides the episode.
    if len(last) == len(endings) and len({step.reward for step in last}) > 1:
        return steps
    return [step for step in steps if not (step.is_last and step.number == longest)]


def _disagreement(results: Sequence[Hashable]) -> float:
    """Return the chance that two of the results differ."""
    pairs = math.comb(len(results), 2)
    return 1 - sum(math.comb(count, 2) for count in Counter(results).values()) / pairs if pairs else 0.0
