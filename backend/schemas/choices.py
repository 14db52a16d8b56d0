"""Applying and showing the settings that were chosen for a URL task. `envs.url.choosing` makes them."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from rollboard.backend.config.building import Values, flatten, nest, override
from rollboard.backend.config.definition import ScenarioSettings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.schemas.endpoints import Choice

_CHOICES = TypeAdapter(list[Choice])
_LONGEST_CHOICE = 80
_SPLIT_NAMES: dict[Split, str] = {"train": "training", "validation": "validation", "held_out": "held-out"}


def add_choices(values: Values, choices: Sequence[Choice]) -> dict[str, Any]:
    """Return the user's values with the chosen ones."""
    return override(values, nest({name: value for each in choices for name, value in each.settings.items()}))


def choices_in_force(choices: Sequence[Choice], spec: RunSpec) -> list[Choice]:
    """Return the choices that the user has not changed since."""
    settings = flatten(spec.model_dump(mode="json"))
    return [each for each in choices if each.settings.items() <= settings.items()]


def choice_values(choice: Choice) -> str:
    """Write a choice's settings on one line. A prompt or a list of actions is only named."""

    def describe(name: str, value: Any) -> str:
        if name == "definition.scenarios":
            kinds = [ScenarioSettings.model_validate(each) for each in value]
            counts = {split: sum(len(kind.seeds(split)) for kind in kinds) for split in _SPLIT_NAMES}
            return ", ".join(f"{count:,} {_SPLIT_NAMES[split]}" for split, count in counts.items())
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return name if "\n" in text or len(text) > _LONGEST_CHOICE else f"{name}={text}"

    return ", ".join(describe(name, value) for name, value in choice.settings.items())


def recorded_choices(provenance: JsonObject) -> list[Choice]:
    """Return what was chosen for a run. An imported run's provenance may hold anything."""
    try:
        choices = _CHOICES.validate_python(provenance.get("choices", []))
        return [each for each in choices if choice_values(each)]
    except (TypeError, ValueError):
        return []
