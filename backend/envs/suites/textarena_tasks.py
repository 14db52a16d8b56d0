"""TextArena's games for one player."""

import inspect
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import textarena
from textarena.envs.registration import ENV_REGISTRY

from rollboard.backend.core.episodes import Message
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.plugins.building import Limits, build_task
from rollboard.backend.envs.plugins.declarations import EnvironmentTask, Step
from rollboard.backend.envs.suites.common import SEEDS, refuse_if_text_is_run, require_known
from rollboard.backend.envs.task import Task

_ENDLESS_TURNS = 100
_GLOBAL_RANDOM = threading.Lock()


class Game:
    """One episode. TextArena draws from Python's global generator, so each game keeps its own state of it."""

    def __init__(self, name: str) -> None:
        self._name, self._random_state = name, random.getstate()
        self.game: Any = None

    def reset(self, seed: int) -> str:
        with self._own_random():
            random.seed(seed)  # Some games draw their case before they seed.
            self.game = textarena.make(self._name)
            self.game.reset(num_players=1, seed=seed)
            return self._observe()

    def step(self, reply: str) -> Step:
        with self._own_random():
            done, _ = self.game.step(action=reply)
            if not done:
                return Step(self._observe())
            rewards, info = self.game.close()
            return Step(str(info[0].get("reason") or "The game is over."), float(rewards[0]), True)

    def _observe(self) -> str:
        return str(self.game.get_observation()[1]).strip()

    @contextmanager
    def _own_random(self) -> Iterator[None]:
        with _GLOBAL_RANDOM:
            outer = random.getstate()
            random.setstate(self._random_state)
            try:
                yield
            finally:
                self._random_state = random.getstate()
                random.setstate(outer)


def make_task(reference: str, name: str, limits: Limits) -> Task:
    require_known(name, [each for each, spec in ENV_REGISTRY.items() if spec.default_wrappers])
    module, _, kind = ENV_REGISTRY[name].entry_point.partition(":")
    source = inspect.getsource(game_class := getattr(import_module(module), kind))
    if "SinglePlayerState" not in source:
        raise BadInput("it is a game for several players, and only those for one can be played.")
    if "OpenRouter" in source:
        raise BadInput("it asks a hosted model for its answers, so a seed would not repeat it.")
    refuse_if_text_is_run(game_class)
    (trial := Game(name)).reset(0)
    own_limit = trial.game.state.max_turns
    declared = EnvironmentTask(
        environment=partial(Game, name),
        description=f"TextArena's {name}.",
        # It pays only at its own end, and does not count an invalid move that it lets the player take back.
        max_turns=2 * (own_limit + 1) if own_limit else _ENDLESS_TURNS,
        has_success=False,
        settings={"rollouts.max_trajectory_tokens": 2**18},
        **SEEDS,
    )
    # An observation holds the rules and the game so far.
    return replace(
        build_task(reference, declared, limits),
        prompt=lambda episode: [Message(role="user", content=str(episode.observation["text"]))],
    )
