"""Stored states: the states that a scripted policy passed through, as scenarios that ask for one move."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, Reply, Scenario
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import Policy, PolicyFailure, Request
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import RolloutRunner, state_hash
from rollboard.backend.schemas.formatting import NO_REPLAY


@dataclass(frozen=True)
class StoredStates:
    scenarios: list[Scenario]
    visits: list[int]  # How often each was met.

    @property
    def seen(self) -> int:
        return sum(self.visits)


@dataclass(frozen=True)
class _DetouringPolicy:
    """Plays `detour` on a seeded share of turns, and `usual` on the rest."""

    usual: Policy
    detour: Policy
    share: float
    seed: int
    gains_from_batches = False

    def reply(self, requests: Sequence[Request]) -> list[Reply | PolicyFailure]:
        return [self._player(request).reply([request])[0] for request in requests]

    def _player(self, request: Request) -> Policy:
        draw = random.Random(derive_seed(self.seed, "detour", request.seed)).random()
        return self.detour if draw < self.share else self.usual


def collect_states(rollout_runner: RolloutRunner, spec: RunSpec) -> StoredStates:
    """Play the scripted policy on training scenarios, and return each state that it met as a scenario.

    States that give the model the same prompt count once.
    """
    settings, script = spec.rollouts, _script(rollout_runner, spec)
    episodes = rollout_runner.play(
        script, list(islice(cycle(rollout_runner.task.train), settings.state_episodes))
    )
    rollout_runner.watch.require_server()
    by_prompt: dict[str, Scenario] = {}
    deepest: list[Scenario] = []
    visits: Counter[str] = Counter()
    for episode in episodes:
        turns = episode.turns[: settings.state_turns]
        states = [_state_before(rollout_runner, episode, place) for place in range(len(turns))]
        for turn, state in zip(turns, states, strict=True):
            by_prompt.setdefault(prompt := json.dumps(turn.prompt), state)
            visits[prompt] += 1
        deepest += states[-1:]
    if len(by_prompt) < spec.grpo.prompts_per_step:
        cause = next((episode.error for episode in episodes if episode.error), None)
        raise RollboardError(
            f"The {settings.state_source} policy reached {len(by_prompt)} distinct states, and a step needs "
            f"{spec.grpo.prompts_per_step}. "
            + (cause or "Raise rollouts.state_episodes, or lower grpo.prompts_per_step.")
        )
    _require_replay(rollout_runner, script, deepest)
    return StoredStates(list(by_prompt.values()), list(visits.values()))


def _script(rollout_runner: RolloutRunner, spec: RunSpec) -> Policy:
    script = scripted_policy(spec.rollouts.state_source, rollout_runner.task, spec.seed)
    if not spec.rollouts.state_detours:
        return script
    detour = scripted_policy("random", rollout_runner.task, spec.seed)
    return _DetouringPolicy(script, detour, spec.rollouts.state_detours, spec.seed)


def _state_before(rollout_runner: RolloutRunner, episode: Episode, place: int) -> Scenario:
    so_far = episode.model_copy(update={"turns": episode.turns[:place]})
    prefix = [turn.reply.text for turn in so_far.turns]
    return episode.scenario.model_copy(
        update={"prefix": prefix, "state_hash": state_hash(rollout_runner.task, so_far)}
    )


def _require_replay(rollout_runner: RolloutRunner, script: Policy, states: Sequence[Scenario]) -> None:
    """Check that the deepest states replay. The preflight plays at random, and may never get that far."""
    missed = [each for each in rollout_runner.play(script, states) if each.error and not each.own_turns]
    rollout_runner.watch.require_server()
    if len(missed) > len(states) / 2:
        raise RollboardError(
            f"{len(missed)} of {len(states)} stored states could not be reached again. {missed[0].error} "
            f"{NO_REPLAY}"
        )
