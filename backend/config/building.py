"""Building a complete `RunSpec` from the few values that a user gives, and going back.

Values come nested (`{"grpo": {"beta": 0}}`) or flat, under dotted names (`{"grpo.beta": 0}`).
"""

import difflib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from rollboard.backend.config import released
from rollboard.backend.config.definition import Bonus, ScenarioSettings, TaskDefinition
from rollboard.backend.config.engines import engine_preset
from rollboard.backend.config.references import runs_outside_code
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.yielding import yield_in_advance, yield_until_accepted
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import http_url, is_address

Values = Mapping[str, Any]
Check = Callable[[RunSpec], None]  # Raises BadInput if the spec could not run.
# What a model is shown and may reply. It must be played with those that it was trained with.
PLAY_SETTINGS = (
    "rollouts.constrained",
    "rollouts.reasoning_tokens",
    "rollouts.prompt",
    "sampling.chat_template_kwargs",
)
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


_DEFAULTS = {name: field.get_default() for name, field in spec_fields() if not field.is_required()}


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


def with_evaluation_temperature(values: Values) -> dict[str, Any]:
    """Return an evaluation's values with `sampling.temperature` as its own, unless they give that too.

    A whole spec is left alone: there it is only what a training run left behind.
    """
    given, sampling = flatten(values), values.get("sampling")
    is_meant = "evaluation.temperature" not in given and not released.is_written_out(given)
    if not (is_meant and isinstance(sampling, Mapping) and "temperature" in sampling):
        return dict(values)
    rest = {name: value for name, value in sampling.items() if name != "temperature"}
    return overlay({"evaluation": {"temperature": sampling["temperature"]}}, {**values, "sampling": rest})


def build_spec(values: Values, presets: Mapping[str, Values], check: Check | None = None) -> RunSpec:
    """Validate a user's values as a `RunSpec`, taking what they leave out from the preset that they name.

    `values` is nested, as a spec file or an API request gives it, and `presets` are the task's, by name. A
    setting that is in neither gets its field's default. Where a value of the preset's conflicts with the
    user's, or `check` refuses it, it gives way: see `yielding`. Nothing is read from disk or the network.

    Raises BadInput with a line for each of the first few problems, naming the setting but never its value.
    """
    given = flatten(values)
    preset, first = _presets_now_and_first(given, presets)
    if released.is_written_out(given):
        # What it lacks is newer than the release that wrote it, and must stay off.
        preset = first = released.without_newer(preset) if any(map(released.is_newer, given)) else first
    fallbacks = _fallbacks(preset, first, given)
    preset |= (taken := yield_in_advance(preset, fallbacks, given))
    return yield_until_accepted(
        {name: value for name, value in fallbacks.items() if name not in taken},
        lambda more: _validate(override(nest(preset | more), values), check),
    )


def revise(
    start: Values, changes: Values, presets: Mapping[str, Values], check: Check | None = None
) -> dict[str, Any]:
    """Return a run's whole settings, `start`, with `changes`, for a clone, a branch or an edit.

    Values in which the run agrees with its preset give way to conflicting changes, as the preset's would.
    Raises BadInput as `build_spec` does.
    """
    start = _for_engine(start, changes.get("engine"), presets)
    own = flatten(start)
    preset, first = _presets_now_and_first(own, presets)
    fallbacks = {
        name: value
        for name, value in _fallbacks(preset, first, flatten(changes)).items()
        if name in own and own[name] == preset.get(name, _DEFAULTS[name])
    }

    def attempt(taken: Values) -> dict[str, Any]:
        build_spec(values := override(overlay(start, nest(taken)), changes), presets, check)
        return values

    return yield_until_accepted(fallbacks, attempt)


def _for_engine(start: Values, engine: object, presets: Mapping[str, Values]) -> Values:
    """Move a run's settings to another engine: those that were its preset's become the other's."""
    own = flatten(start)
    if engine in (None, own.get("engine", "trl")):
        return start
    old, new = (_presets_now_and_first(each, presets)[0] for each in (own, own | {"engine": engine}))
    moved = {
        name: new.get(name, _DEFAULTS.get(name))
        for name in (old | new).keys() - {*_LENGTH_UNITS, "kind"}
        if name in own and own[name] == old.get(name, _DEFAULTS.get(name))
    }
    values = overlay(start, nest(moved | {"engine": engine}))
    return values if engine == "trl" else values | {"trl": {}}


def _presets_now_and_first(
    given: Values, presets: Mapping[str, Values]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the preset that flat values name, and the same as the first release had it. Both are flat."""
    name = name if (name := str(given.get("preset"))) in presets else "cpu"
    if given.get("engine") == "areal" and "gpu" in presets:  # It has no use for a CPU's values.
        name = "gpu"
    preset = flatten(presets[name])
    first = released.first_preset(str(given.get("task")).strip(), name, preset)
    # The present presets lean on methods that only the built-in engine has.
    for_engine = engine_preset(given, first)
    return (preset, first) if for_engine is None else (for_engine, dict(for_engine))


def _fallbacks(preset: Values, first: Values, given: Values) -> dict[str, Any]:
    """Return the first preset's values, where the present one has others and the user has given none."""
    if runs_outside_code(str(given.get("task")).strip()):
        return {}  # Its presets are the user's own values.
    return {
        name: first.get(name, default)
        for name, default in _DEFAULTS.items()
        if name not in given and first.get(name, default) != preset.get(name, default)
    }


def _validate(values: Values, check: Check | None) -> RunSpec:
    try:
        spec = RunSpec.model_validate(values)
        spec = seeded(spec) if is_address(spec.task) else spec
    except ValidationError as error:
        problems = [_format_error(problem) for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]]
        raise BadInput("\n".join(problems)) from None
    if check is not None:
        check(spec)
    return spec


def seeded(spec: RunSpec) -> RunSpec:
    """Normalise a URL task's address and spell out every seed, so that the stored spec repeats the run."""
    definition = spec.definition or TaskDefinition()
    seeded = [each.model_dump() for each in definition.seeded_scenarios(spec.evaluation.episodes)]
    given = {**definition.model_dump(exclude_unset=True), "scenarios": seeded}
    return RunSpec.model_validate({**spec.model_dump(), "task": http_url(spec.task), "definition": given})


def changed_settings(spec: RunSpec, presets: Mapping[str, Values]) -> dict[str, Any]:
    """Return the settings that must be given to get this spec from its preset, by dotted name."""
    named, own = {"task": spec.task, "preset": spec.preset}, flatten(spec.model_dump())
    named |= {"engine": spec.engine} if spec.kind == "train" else {}  # It has defaults of its own.
    plain = flatten(build_spec(named, presets).model_dump()) | {"engine": "trl"}
    fallbacks = _fallbacks(*_presets_now_and_first(named, presets), named)
    if spec.model != plain["model"]:
        # Always stated, because an adapter has another default, and a run brings its prompt and constraint.
        stated = [name for name in PLAY_SETTINGS if name in fallbacks and "/" not in spec.model]
        plain |= dict.fromkeys(["warm_start.source", *stated])
    changed = {
        key: value
        for key, value in own.items()
        if (key in fallbacks or value != plain.get(key, ...)) and not (key in _LENGTH_UNITS and value is None)
    }
    # A value that is the preset's must be stated too if it would otherwise give way.
    # The second pass drops a switch that only the values dropped in the first would have turned.
    for name in 2 * [name for name in changed if changed[name] == plain.get(name, ...)]:
        fewer = {key: value for key, value in changed.items() if key != name}
        with suppress(BadInput):
            changed = fewer if build_spec(nest(named | fewer), presets) == spec else changed
    if spec.kind == "eval" and "sampling.temperature" in changed:  # Alone, it would stand for this.
        changed["evaluation.temperature"] = spec.evaluation.temperature
    return changed


def _format_error(problem: ErrorDetails) -> str:
    """Word a validation error for the user, without the value, which may be a pasted secret."""
    field = ".".join(str(part)[:80] for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        if len(problem["loc"]) > 2 and (item_model := _ITEM_MODELS.get(problem["loc"][1])):
            return f"{field}: there is no such setting. Use {', '.join(item_model.model_fields)}."
        if field == "sweep":
            return "sweep: these settings make several runs. Start them with `rollboard sweep`."
        known = [name for name, _ in spec_fields()]
        last = "learning_rate" if problem["loc"][-1] == "lr" else problem["loc"][-1]
        same_name = [name for name in known if name.endswith(f".{last}")]
        close = same_name or difflib.get_close_matches(field.lower(), known, n=1)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Remove it."
        return f"{field}: there is no such setting. {hint}"
    if problem["type"] == "model_type":
        return f"{field}: this is a section; give the settings inside it."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{field}: {message}." if field else f"{message}."
