"""A URL task's spec while its settings are being chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from rollboard.backend.config.building import Values, flatten, nest, override
from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.config.engines import engine_of
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Message
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.constraints import LegalReplies
from rollboard.backend.envs.url.evidence import list_steps
from rollboard.backend.envs.url.task import url_task
from rollboard.backend.schemas.endpoints import Choice, Preflight


@dataclass
class Plan:
    """The spec so far, the evidence, and the choices that have been made."""

    spec: RunSpec
    given: Values  # What the user set, by dotted name.
    report: Preflight
    episodes: Sequence[Episode]
    state: JsonObject = field(default_factory=dict)
    choices: list[Choice] = field(default_factory=list)

    @property
    def definition(self) -> TaskDefinition:
        return self.spec.definition or TaskDefinition()

    @property
    def turn_limit(self) -> int:
        return self.spec.rollouts.max_turns or self.definition.max_turns

    @property
    def has_one_case(self) -> bool:
        """Whether every seed gives the same episode, and there are no other reset arguments to try."""
        is_same = bool(self.report.replayable) and self.report.seed_picks_case is False
        return is_same and len(self.definition.scenarios) == 1

    @cached_property
    def space(self) -> ActionSpace:
        return ActionSpace(self.report.description)

    @cached_property
    def observations(self) -> list[JsonObject]:
        """The observations that were acted on, or the first one if nothing could be played."""
        seen = [step.before for step in list_steps(self.episodes)]
        return seen or [self.report.description.first_observation or {}]

    def legal_actions(self) -> list[Sequence[JsonObject]]:
        """Return the actions of each turn. They are empty where the constraint is a schema, or is off."""
        legal = LegalReplies(self.space, self.definition.actions)
        return [legal.listed(each) if self.spec.rollouts.constrained else [] for each in self.observations]

    def prompts(self, episode: Episode) -> list[list[Message]]:
        """Return the prompt of each turn, or none if the user's template fails."""
        prompt = url_task(self.definition, self.report.description, self.report.rewards).prompt
        turns = range(min(len(episode.turns), self.turn_limit))
        try:
            return [prompt(episode.model_copy(update={"turns": episode.turns[:n]})) for n in turns]
        except Ungradable:
            return []

    def choose(self, topic: str, settings: dict[str, Any], reason: str, completes: bool = False) -> None:
        """Make a choice, unless the user set its first setting otherwise or it conflicts with their values.

        A further setting that the user set otherwise is left out. With `completes`, the settings only fill
        gaps in what the user gave.
        """
        current = flatten(self.spec.model_dump(mode="json"))
        held = {*self.given, *(engine.fixed if (engine := engine_of(self.spec)) else ())}
        free = {
            name: value
            for name, value in settings.items()
            if completes or name not in held or current[name] == value
        }
        if next(iter(settings)) not in free:
            return
        try:
            self.spec = apply_settings(self.spec, free)
        except ValidationError:
            return
        self.choices.append(Choice(topic=topic, settings=free, reason=reason))


def apply_settings(spec: RunSpec, settings: Values) -> RunSpec:
    """Return the spec with these dotted settings. What its definition left unset stays so, to be drafted."""
    definition = spec.definition.model_dump(exclude_unset=True) if spec.definition else None
    return RunSpec.model_validate(override(spec.model_dump() | {"definition": definition}, nest(settings)))
