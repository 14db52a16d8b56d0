"""From a few settings to a whole spec and back, with errors that name the field."""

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
_LENGTHS = ("steps", "epochs")
_MAX_PROBLEMS_SHOWN = 8
SECTIONS: dict[str, type[BaseModel]] = {
    name: kind
    for name, field in RunSpec.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if isinstance(kind, type) and issubclass(kind, BaseModel)
}
_LISTED: dict[object, type[BaseModel]] = {"scenarios": ScenarioSettings, "bonuses": Bonus}


def spec_fields(model: type[BaseModel] = RunSpec, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting under its dotted name, such as `grpo.beta`."""
    for name, field in model.model_fields.items():
        if name in SECTIONS and not prefix:
            yield from spec_fields(SECTIONS[name], f"{name}.")
        else:
            yield prefix + name, field


def flatten(values: Values) -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": each for inner, each in value.items()})
        else:
            flat[key] = value
    return flat


def nest(flat: Values) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for dotted, value in flat.items():
        section, _, key = dotted.partition(".")
        change = {section: {key: value} if key else value}
        if twice := flatten(values).keys() & flatten(change).keys():
            raise BadInput(f"{min(twice)} is set twice. Keep one.")
        values = overlay(values, change)
    return values


def overlay(base: Values, changes: Values) -> dict[str, Any]:
    """`changes` on top of `base`, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = {**base[key], **value} if both_sections else value
    return merged


def override(base: Values, changes: Values) -> dict[str, Any]:
    """Like `overlay`, and a length in either unit replaces the base's length."""
    if any(changes.get(unit) is not None for unit in _LENGTHS):
        base = {key: value for key, value in base.items() if key not in _LENGTHS}
    return overlay(base, changes)


def build_spec(values: Values, presets: Mapping[str, Values]) -> RunSpec:
    """Fill in what `values` leaves out from the preset that it names, and validate the whole."""
    preset = presets.get(str(values.get("preset", "cpu")), presets["cpu"])
    try:
        spec = RunSpec.model_validate(override(preset, values))
        return _as_url_task(spec) if is_address(spec.task) else spec
    except ValidationError as error:
        problems = [_describe(problem) for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]]
        raise BadInput("\n".join(problems)) from None


def _as_url_task(spec: RunSpec) -> RunSpec:
    """With its address in one form and every seed spelt out, so that the stored spec repeats the run."""
    definition = spec.definition or TaskDefinition()
    seeded = [each.model_dump() for each in definition.seeded_scenarios(spec.evaluation.episodes)]
    given = {**definition.model_dump(exclude_unset=True), "scenarios": seeded}
    return RunSpec.model_validate({**spec.model_dump(), "task": http_url(spec.task), "definition": given})


def changed_settings(spec: RunSpec, presets: Mapping[str, Values]) -> dict[str, Any]:
    """The dotted settings in which a spec differs from its preset."""
    plain = flatten(build_spec({"task": spec.task, "preset": spec.preset}, presets).model_dump())
    if spec.model != plain["model"]:
        plain["warm_start.source"] = None  # Always stated, because an adapter has another default.
    return {
        key: value
        for key, value in flatten(spec.model_dump()).items()
        if value != plain.get(key, ...) and not (key in _LENGTHS and value is None)
    }


def _describe(problem: ErrorDetails) -> str:
    """The value is never repeated: it may be a pasted secret."""
    field = ".".join(str(part)[:80] for part in problem["loc"])
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) > 2 and problem["loc"][1] in _LISTED:
        return f"{field}: there is no such setting. Use {', '.join(_LISTED[problem['loc'][1]].model_fields)}."
    if problem["type"] == "extra_forbidden" and field == "sweep":
        return "sweep: these settings make several runs. Start them with `rollboard sweep`."
    if problem["type"] == "extra_forbidden":
        known = [name for name, _ in spec_fields()]
        same_name = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
        close = same_name or difflib.get_close_matches(field.lower(), known, n=1)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Remove it."
        return f"{field}: there is no such setting. {hint}"
    if problem["type"] == "model_type":
        return f"{field}: this is a section; give the settings inside it."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{field}: {message}." if field else f"{message}."
