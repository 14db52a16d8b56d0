"""The `definition` section of a spec, which makes a task out of an OpenEnv server's URL."""

import json
import math
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from rollboard.backend.config.base import Line, Settings
from rollboard.backend.config.references import is_user_reference
from rollboard.backend.config.templates import compile_rule, compile_template
from rollboard.backend.core.episodes import JsonObject, Split, require_sendable

MAX_SEEDS = 100_000
MAX_SHAPING = 1e6
MAX_SYSTEM_CHARACTERS = 20_000
DEFAULT_TEMPLATE = """\
{% for name, value in observation.items() if value is not none %}
{{ name }}: {{ value }}
{% else %}
Your move.
{% endfor %}
"""
_DEFAULT_CASES: dict[Split, int] = {"train": 64, "validation": 16, "held_out": 32}
_SEED_RANGE = re.compile(r"\s*(\d{1,18})\s*(?:[-\N{EN DASH}]\s*(\d{1,18})\s*)?", re.ASCII)

# Names of observation fields, such as ids and clocks, that differ between replays of one case.
_BOOKKEEPING_FIELD = re.compile(
    r"metadata|(episode|session|request|trace|run|call)_?id|uuid|nonce|timestamp|"
    r"(\w+_)?(elapsed|latency)(_\w+)?|(created|updated|started|finished)_at|\w+_ms",
    re.IGNORECASE,
)
# Names of observation fields that would give the answer or the reward away.
_ANSWER = re.compile(
    r"done|(\w+_)?rewards?(_\w+)?|(\w+_)?(answer|solution|secret)(_\w+)?|ground_truth|label|expected(_\w+)?",
    re.IGNORECASE,
)


def parse_seeds(text: str | None) -> list[int]:
    """Expand text such as `0-63, 70` into a list of seeds. Raises ValueError if it is malformed."""
    if text is None or text.lower() == "none":
        return []
    seeds: list[int] = []
    for part in text.split(","):
        match = _SEED_RANGE.fullmatch(part)
        if match is None or (first := int(match[1])) > (last := int(match[2] or first)):
            raise ValueError("expected seeds and rising ranges such as 0-63, 70; or the word none")
        if len(seeds) + last - first >= MAX_SEEDS:
            raise ValueError(f"must be at most {MAX_SEEDS:,} seeds")
        seeds += range(first, last + 1)
    return seeds


def _seed_list_to_text(value: object) -> object:
    return ", ".join(map(str, value)) or "none" if isinstance(value, list) else value


def _check_seeds(text: str) -> str:
    parse_seeds(text)
    return text


def _check_reference(text: str) -> str:
    if not is_user_reference(text):
        raise ValueError("expected FILE:NAME, a function in the runner's tasks folder")
    return text


Reference = Annotated[Line, AfterValidator(_check_reference)]
Seeds = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=10_000),
    BeforeValidator(_seed_list_to_text),
    AfterValidator(_check_seeds),
]
Sendable = Annotated[JsonObject, AfterValidator(require_sendable)]
Amount = Annotated[float, Field(ge=-MAX_SHAPING, le=MAX_SHAPING)]


class ScenarioSettings(Settings):
    """Cases of one kind: the arguments for `reset`, and the seeds of each split."""

    name: Line = "default"
    reset: Sendable = Field({})
    train_seeds: Seeds | None = None
    validation_seeds: Seeds | None = None
    held_out_seeds: Seeds | None = None

    def seeds(self, split: Split) -> list[int]:
        return parse_seeds(getattr(self, f"{split}_seeds"))

    def with_default_seeds(self, held_out: int) -> Self:
        """Return a copy in which each split that has no seeds gets new ones, after the highest one given."""
        start = 1 + max((seed for split in _DEFAULT_CASES for seed in self.seeds(split)), default=-1)
        filled = {}
        for split, count in {**_DEFAULT_CASES, "held_out": held_out}.items():
            if getattr(self, f"{split}_seeds") is None:
                filled[f"{split}_seeds"], start = f"{start}-{start + count - 1}", start + count
        return self.model_copy(update=filled)

    @model_validator(mode="after")
    def _reject_seed_in_reset(self) -> Self:
        if "seed" in self.reset:
            raise ValueError("give seeds in train_seeds and held_out_seeds, not among the reset arguments")
        return self


class Bonus(Settings):
    """A reward added in each turn in which an observation field changes, rises or falls."""

    field: Line
    when: Literal["changes", "rises", "falls"] = "changes"
    amount: Amount
    per_unit: bool = False

    @property
    def name(self) -> str:
        return f"{self.field} {self.when}"

    @model_validator(mode="after")
    def _check_per_unit(self) -> Self:
        if self.per_unit and self.when == "changes":
            raise ValueError("per_unit needs `when` to be rises or falls")
        return self


class TaskDefinition(Settings):
    """What a server's URL lacks to be a task: scenarios, prompts, a success rule and reward shaping."""

    scenarios: list[ScenarioSettings] = Field(
        [ScenarioSettings()],
        min_length=1,
        max_length=200,
        description="Kinds of case: each has a name, reset arguments, and seeds for each split.",
    )
    system: str | None = Field(
        None,
        max_length=MAX_SYSTEM_CHARACTERS,
        description="The system prompt. Empty drafts one from the action schema.",
    )
    fields: list[Line] | None = Field(
        None,
        max_length=256,
        description="Observation fields that reach the prompt. "
        "Empty means all but ids, clocks, rewards and those named like an answer.",
    )
    template: str = Field(
        DEFAULT_TEMPLATE,
        max_length=20_000,
        description="Turns an observation into a message. It sees observation, reward, turn and max_turns.",
    )
    history: int = Field(
        3, ge=0, le=1000, description="Earlier turns that a prompt repeats, after the first observation."
    )
    shown_once: list[Line] = Field(
        [],
        max_length=256,
        description="Observation fields that a message leaves out if the prompt already holds their value.",
    )
    max_turns: int = Field(10, ge=1, le=1000, description="An episode is cut off after this many actions.")
    success: Line | None = Field(
        None,
        description='A condition at the episode\'s end, such as observation.status == "won". It sees '
        "observation, reward, total_reward, done and turns. Without one, no success rate is reported.",
    )
    actions: list[Sendable] = Field(
        [],
        max_length=1000,
        description="Legal actions for the random policy, where the schema does not tell.",
    )
    unstable_fields: list[Line] = Field(
        [],
        max_length=256,
        description="Observation fields that differ between replays of one case, besides ids and clocks.",
    )
    raised_errors: Literal["unscored", "invalid"] = Field(
        "unscored",
        description="What it means when the environment raises on an action that fits its schema. "
        "Choose invalid only if that is how it refuses illegal moves.",
    )

    reward_weight: Amount = Field(
        1.0, description="Multiplies the sum of the environment's rewards. At 0 they are not used."
    )
    null_rewards: Literal["auto", "unpaid", "failed"] = Field(
        "auto",
        description="Whether a null reward simply pays nothing, or means that the grader failed. "
        "auto goes by what the preflight saw.",
    )
    invalid_penalty: float = Field(
        1.0, ge=0, le=MAX_SHAPING, description="Taken off for an invalid action, which also ends the episode."
    )
    turn_penalty: float = Field(0.0, ge=0, le=MAX_SHAPING, description="Taken off for each turn.")
    success_bonus: Amount = Field(0.0, description="Added when the success condition holds.")
    bonuses: list[Bonus] = Field(
        [], max_length=32, description="Added in each turn in which an observation field changes."
    )
    clip_min: Amount | None = Field(None, description="The least that an episode can earn in all.")
    clip_max: Amount | None = Field(None, description="The most that an episode can earn in all.")

    prompt_function: Reference | None = Field(
        None, description="FILE:NAME of prompt(episode), which returns the user's message or all messages."
    )
    parser_function: Reference | None = Field(
        None, description="FILE:NAME of parser(reply), which returns the action, or None if there is none."
    )
    reward_functions: list[Reference] = Field(
        [], max_length=32, description="FILE:NAME of each reward(episode), which returns a number to add."
    )
    success_function: Reference | None = Field(
        None, description="FILE:NAME of success(episode), which takes the place of the condition."
    )
    expert_function: Reference | None = Field(
        None, description="FILE:NAME of expert(messages, observation), which returns a good reply."
    )

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str) -> str:
        compile_template(template)
        return template

    @field_validator("success")
    @classmethod
    def _check_success_rule(cls, success: str | None) -> str | None:
        if success is not None:
            compile_rule(success)
        return success

    @field_validator("scenarios")
    @classmethod
    def _reject_duplicate_cases(cls, scenarios: list[ScenarioSettings]) -> list[ScenarioSettings]:
        seen: set[tuple[str, int]] = set()
        for scenario in scenarios:
            arguments = json.dumps(scenario.reset, sort_keys=True)
            for seed in (seed for split in _DEFAULT_CASES for seed in scenario.seeds(split)):
                if (arguments, seed) in seen:
                    raise ValueError(
                        f"seed {seed} occurs twice with the reset arguments of {scenario.name}; "
                        "change its arguments or its seeds"
                    )
                seen.add((arguments, seed))
            if len(seen) > 3 * MAX_SEEDS:
                raise ValueError(f"must hold at most {3 * MAX_SEEDS:,} cases in all")
        return scenarios

    @model_validator(mode="after")
    def _check_reward_shaping(self) -> Self:
        if self.clip_min is not None and self.clip_max is not None and self.clip_min >= self.clip_max:
            raise ValueError("clip_min must be less than clip_max")
        if len({bonus.name for bonus in self.bonuses}) < len(self.bonuses):
            raise ValueError("bonuses: name each field and direction once")
        return self

    @property
    def functions(self) -> list[str]:
        """Every function of the tasks folder that it names."""
        single = (self.prompt_function, self.parser_function, self.success_function, self.expert_function)
        return [each for each in (*single, *self.reward_functions) if each]

    @property
    def pays(self) -> bool:
        """Whether any part of the reward is switched on."""
        shaping = (self.success_bonus, self.bonuses, self.turn_penalty, self.reward_functions)
        return bool(self.reward_weight) or any(shaping)

    def seeded_scenarios(self, episodes: int | None) -> list[ScenarioSettings]:
        """Return the scenarios with all seeds filled in, adding enough held-out ones for `episodes`."""
        held_out = math.ceil((episodes or _DEFAULT_CASES["held_out"]) / len(self.scenarios))
        return [scenario.with_default_seeds(held_out) for scenario in self.scenarios]


def prompt_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    """Return those of an observation's field names that reach the prompt."""
    if definition.fields is not None:
        present = set(names)
        return [name for name in definition.fields if name in present]
    return [name for name in compared_fields(definition, names) if not looks_like_an_answer(name)]


def compared_fields(definition: TaskDefinition, names: Iterable[str]) -> list[str]:
    """Return those of an observation's field names that must match between replays of one case.

    A field that `definition.fields` shows to the model is part of the case, even under a bookkeeping name.
    """
    return [
        name
        for name in names
        if name not in definition.unstable_fields
        and (name in (definition.fields or []) or not _BOOKKEEPING_FIELD.fullmatch(name))
    ]


def looks_like_an_answer(name: str) -> bool:
    """Return whether a field's name suggests that showing it would leak the answer or the reward."""
    return bool(_ANSWER.fullmatch(name)) and not name.lower().endswith(("_choices", "_options", "_format"))
