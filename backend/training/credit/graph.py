"""A run's training episodes, kept as paths through states. Equal prompts are one state."""

import hashlib
import json
import math
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from rollboard.backend.core.episodes import Episode, JsonObject, Message, Turn
from rollboard.backend.envs.task import Task, Ungradable
from rollboard.backend.training.advantages import turn_rewards

MAX_TURNS = 50_000
MAX_CONTEXT_CHARACTERS = 16_000_000
_MAX_REPLY_CHARACTERS = 512
_RANDOM_DRAWS, _MAX_ONE_OFFS = 128, 32


class Move(NamedTuple):
    """One turn of a `Trajectory`."""

    state: str
    action: str
    reward: float
    reply: str | None  # None if it is too long to keep.
    options: int  # How many replies there are to try in the state.


class Trajectory(NamedTuple):
    moves: tuple[Move, ...]
    cut_off_in: str | None  # The state in which the turn limit stopped it. None if it came to an end.


class Context(NamedTuple):
    """What it takes to train on a state again."""

    prompt: list[Message]
    observation: JsonObject
    characters: int


_FILE = TypeAdapter(tuple[list[tuple[Trajectory, int]], dict[str, Context]])


class StateGraph:
    """Counts each distinct trajectory. Past `max_turns` in all, those seen longest ago are forgotten.

    `contexts` holds the states that were met last, up to `max_characters`.
    """

    def __init__(self, max_turns: int = MAX_TURNS, max_characters: int = MAX_CONTEXT_CHARACTERS) -> None:
        self.counts: Counter[Trajectory] = Counter()
        self.contexts: dict[str, Context] = {}
        self._max_turns, self._max_characters = max_turns, max_characters

    def keep_contexts(self, episodes: Iterable[Episode]) -> None:
        for observation, turn in (seen for each in episodes for seen in observed_turns(each)):
            known = self.contexts.pop(state := state_key(turn.prompt), None)
            self.contexts[state] = known or Context(
                turn.prompt, observation, len(json.dumps([turn.prompt, observation]))
            )
        size = sum(each.characters for each in self.contexts.values())
        while size > self._max_characters:
            size -= self.contexts.pop(next(iter(self.contexts))).characters

    def add(self, trajectories: Iterable[Trajectory]) -> None:
        for each in trajectories:
            self.counts[each] = self.counts.pop(each, 0) + 1
        turns = sum(len(each.moves) for each in self.counts)
        while turns > self._max_turns:
            oldest = next(iter(self.counts))
            turns -= len(oldest.moves)
            del self.counts[oldest]

    def without_contexts(self) -> "StateGraph":
        """Return a graph with only what it takes to explore."""
        graph = StateGraph()
        graph.counts = self.counts.copy()
        return graph

    def save(self, path: Path) -> None:
        path.write_bytes(_FILE.dump_json((list(self.counts.items()), self.contexts)))

    def load(self, path: Path) -> None:
        counts, self.contexts = _FILE.validate_json(path.read_bytes())
        self.counts = Counter(dict(counts))


def state_key(prompt: list[Message]) -> str:
    return _digest(prompt)


def action_key(action: JsonObject | str) -> str:
    """Identify a parsed action however it was spelt, or an invalid reply by its text."""
    return _digest(action)


def replies_to_try(task: Task, observation: JsonObject, state: str) -> list[str]:
    """Return the legal replies, or a sample where they cannot be listed, in an order fixed by the state."""
    if task.constraint is None:
        return []
    rng = random.Random(state)
    if choices := task.constraint(observation).choices:
        return rng.sample(choices, len(choices))
    if task.random_reply is None:
        return []
    drawn = Counter(task.random_reply(observation, rng) for _ in range(_RANDOM_DRAWS))
    # Guesses at a free field, such as a code, never run out, and would crowd out the other actions.
    return [reply for reply, count in drawn.items() if count > 1] or list(drawn)[:_MAX_ONE_OFFS]


def observed_turns(episode: Episode) -> list[tuple[JsonObject, Turn]]:
    """Return each own turn, after the observation that it answered."""
    seen = [episode.first_observation, *(turn.observation for turn in episode.turns)]
    pairs = [(observation or {}, turn) for observation, turn in zip(seen, episode.turns, strict=False)]
    return pairs[len(episode.scenario.prefix) :]


def trace(task: Task, episodes: Iterable[Episode]) -> list[Trajectory | None]:
    """Return each episode's trajectory, or None for an unscored one."""
    options: dict[str, int] = {}

    def move(observation: JsonObject, turn: Turn, reward: float) -> Move:
        state, text = state_key(turn.prompt), turn.reply.text
        if state not in options:
            options[state] = len(replies_to_try(task, observation, state))
        kept = text if len(text) <= _MAX_REPLY_CHARACTERS else None
        return Move(
            state, action_key(text if turn.action is None else turn.action), reward, kept, options[state]
        )

    def trajectory(episode: Episode) -> Trajectory:
        turns = zip(observed_turns(episode), turn_rewards(episode), strict=True)
        moves = tuple(move(*seen, reward) for seen, reward in turns)
        return Trajectory(moves, _cut_off_in(task, episode, moves[-1].reward))

    return [None if each.reward is None else trajectory(each) for each in episodes]


def _cut_off_in(task: Task, episode: Episode, last_reward: float) -> str | None:
    """The limit is no part of a state, so play could have gone on; unless the whole was graded there."""
    if episode.stop_reason != "turn_limit" or not math.isclose(
        last_reward, episode.step_reward_weight * (episode.turns[-1].reward or 0.0), abs_tol=1e-9
    ):
        return None
    try:
        return state_key(task.prompt(episode))
    except (KeyError, Ungradable):  # A last observation need not make a prompt.
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
