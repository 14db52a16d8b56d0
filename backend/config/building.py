"""Building a complete `RunSpec` from the few values that a user gives, and going back.

Values come nested (`{"grpo": {"beta": 0}}`) or flat, under dotted names (`{"grpo.beta": 0}`).
"""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from rollboard.backend.config.definition import Bonus, ScenarioSettings, TaskDefinition
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import http_url, is_address

Values = Mapping[str, Any]
_LENGTH_UNITS = ("steps", "epochs")
_MAX_PROBLEMS_SHOWN = 8
SECTIONS: dict[str, type[BaseModel]] = {
    name: kind
    for name, field in RunSpec.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if isinstance(kind, type) and issubclass(kind, BaseModel)
}
_ITEM_MODELS: dict[object, type[BaseModel]] = {"scenarios": ScenarioSettings, "bonuses": Bonus}


def spec_fields(model: type[BaseModel] = RunSpec, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every setting's dotted name, such as `grpo.beta`, with its pydantic field."""
    for name, field in model.model_fields.items():
        if name in SECTIONS and not prefix:
            yield from spec_fields(SECTIONS[name], f"{name}.")
        else:
            yield prefix + name, field


def flatten(values: Values) -> dict[str, Any]:
    """Turn nested values into dotted names. Only the first level is flattened."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": each for inner, each in value.items()})
        else:
            flat[key] = value
    return flat


def nest(flat: Values) -> dict[str, Any]:
    """Turn dotted names into nested values. Raises BadInput if a setting is given twice."""
    values: dict[str, Any] = {}
    for dotted, value in flat.items():
        section, _, key = dotted.partition(".")
        change = {section: {key: value} if key else value}
        if twice := flatten(values).keys() & flatten(change).keys():
            raise BadInput(f"{min(twice)} is set twice. Keep one.")
        values = overlay(values, change)
    return values


def overlay(base: Values, changes: Values) -> dict[str, Any]:
    """Return `base` updated with `changes`. A section that both have is merged, not replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = {**base[key], **value} if both_sections else value
    return merged


def override(base: Values, changes: Values) -> dict[str, Any]:
    """Merge as `overlay` does, except that `steps` or `epochs` in `changes` replaces both in `base`."""
    if any(changes.get(unit) is not None for unit in _LENGTH_UNITS):
        base = {key: value for key, value in base.items() if key not in _LENGTH_UNITS}
    return overlay(base, changes)


def branch_values(values: Values) -> dict[str, Any]:
    """Return a run's settings as a branch of it starts with them.

    A warm start would undo what it has learnt. After a warm start alone, the length is the preset's.
    """
    dropped = _LENGTH_UNITS if values.get("steps") == 0 else ()
    kept = {key: value for key, value in values.items() if key not in dropped}
    return overlay(kept, {"name": None, "warm_start": {"source": "none"}})


def build_spec(values: Values, presets: Mapping[str, Values]) -> RunSpec:
    """Validate a user's values as a `RunSpec`, taking what they leave out from the preset that they name.

    `values` is nested, as a spec file or an API request gives it, and `presets` are the task's, by name. A
    setting that is in neither gets its field's default. Nothing is read from disk or the network; whether the
    spec can run here is checked later.

    Raises BadInput with a line for each of the first few problems, naming the setting but never its value.
    """
    preset = presets.get(str(values.get("preset", "cpu")), presets["cpu"])
    try:
        spec = RunSpec.model_validate(override(preset, values))
        return _as_url_task(spec) if is_address(spec.task) else spec
    except ValidationError as error:
        problems = [_format_error(problem) for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]]
        raise BadInput("\n".join(problems)) from None


def _as_url_task(spec: RunSpec) -> RunSpec:
    """Normalise the address and spell out every seed, so that the stored spec repeats the run."""
    definition = spec.definition or TaskDefinition()
    seeded = [each.model_dump() for each in definition.seeded_scenarios(spec.evaluation.episodes)]
    given = {**definition.model_dump(exclude_unset=True), "scenarios": seeded}
    return RunSpec.model_validate({**spec.model_dump(), "task": http_url(spec.task), "definition": given})


def changed_settings(spec: RunSpec, presets: Mapping[str, Values]) -> dict[str, Any]:
    """Return the settings in which a spec differs from its preset, by dotted name."""
    plain = flatten(build_spec({"task": spec.task, "preset": spec.preset}, presets).model_dump())
    if spec.model != plain["model"]:
        plain["warm_start.source"] = None  # Always stated, because an adapter has another default.
    return {
        key: value
        for key, value in flatten(spec.model_dump()).items()
        if value != plain.get(key, ...) and not (key in _LENGTH_UNITS and value is None)
    }


def _format_error(problem: ErrorDetails) -> str:
    """Word a validation error for the user, without the value, which may be a pasted secret."""
    field = ".".join(str(part)[:80] for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        if len(problem["loc"]) > 2 and (item_model := _ITEM_MODELS.get(problem["loc"][1])):
            return f"{field}: there is no such setting. Use {', '.join(item_model.model_fields)}."
        if field == "sweep":
            return "sweep: these settings make several runs. Start them with `rollboard sweep`."
        known = [name for name, _ in spec_fields()]
        same_name = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
        close = same_name or difflib.get_close_matches(field.lower(), known, n=1)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Remove it."
        return f"{field}: there is no such setting. {hint}"
    if problem["type"] == "model_type":
        return f"{field}: this is a section; give the settings inside it."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{field}: {message}." if field else f"{message}."
