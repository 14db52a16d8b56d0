"""Drafting a URL task's success rule from the observations that random play saw."""

import json
import re
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from rollboard.backend.core.episodes import Episode, JsonObject
from rollboard.backend.envs.url.drafting import SUCCESS_FIELDS, draft_success_rule
from rollboard.backend.envs.url.evidence import list_steps
from rollboard.backend.envs.url.plan import Plan
from rollboard.backend.schemas.action_schema import parse_schema

_FLAG = re.compile(
    rf"{'|'.join(SUCCESS_FIELDS)}|(is_|has_)?((task|episode|goal|game|puzzle)_)?"
    r"(success|succeeded|solved|won|win|passed)|goal_(reached|achieved)|reached_goal"
)
_STATUS = re.compile(r"((task|episode|game|final)_)?(status|result|outcome)")
_WON = re.compile(r"won|win|victory|success|succeeded|solved|passed|correct|goal_reached", re.IGNORECASE)
_MAX_DEPTH = 2

Path = tuple[str, ...]


def choose_success(plan: Plan) -> None:
    if not plan.episodes or plan.definition.success_function or "definition.success" in plan.given:
        return None
    declared = draft_success_rule(plan.report.description)
    misleading = []
    for path, value in _candidates(plan):
        if _holds_midway(plan.episodes, path, value):
            misleading.append(_write_rule(path, value))
        elif (rule := _write_rule(path, value)) == declared:
            return None
        else:
            rule = rule if _is_always_there(plan.episodes, path) else _write_rule(path, value, optional=True)
            reason = f"Observations have {'.'.join(path)}, which never said so before an episode's end."
            return plan.choose("Success", {"definition.success": rule}, reason)
    if declared in misleading:
        reason = f"{declared} was also true in mid-episode, so it speaks of one action and not of the task."
        plan.choose("Success", {"definition.success": None}, reason)
    return None


def _candidates(plan: Plan) -> list[tuple[Path, JsonValue]]:
    """Return each field that may mean success with the value that would, the least nested first."""
    seen = [each for step in list_steps(plan.episodes) for each in (step.before, step.after)]
    found: dict[tuple[Path, bool | str], None] = {}
    for path, value in (leaf for observation in seen for leaf in _leaves(observation)):
        if isinstance(value, bool) and _FLAG.fullmatch(path[-1]):
            found[path, True] = None
        elif isinstance(value, str) and _STATUS.fullmatch(path[-1]) and _WON.fullmatch(value):
            found[path, value] = None
    # Random play may never win, but the schema can name the value.
    schema = parse_schema(plan.report.description.schemas.get("observation", {}))
    for name, field in schema.properties.items():
        values = (str(each) for each in field.choices or field.suggestions if _STATUS.fullmatch(name))
        found |= {((name,), each): None for each in values if _WON.fullmatch(each)}
    return [(path, value) for path, value in sorted(found, key=lambda each: len(each[0]))]


def _leaves(value: JsonObject, above: Path = ()) -> Iterator[tuple[Path, JsonValue]]:
    for name, each in value.items():
        if not (name.isidentifier() and name.isascii()) or name.startswith("_"):
            continue
        if isinstance(each, dict) and len(above) + 1 < _MAX_DEPTH:
            yield from _leaves(each, (*above, name))
        else:
            yield (*above, name), each


def _holds_midway(episodes: Sequence[Episode], path: Path, value: JsonValue) -> bool:
    """Whether it held at a reset, or held and then stopped holding, or held in most turns that went on."""
    flags = [
        [dict(_leaves(each or {})).get(path) == value for each in (e.first_observation, *_after(e))]
        for e in episodes
    ]
    return any(each[0] or each != sorted(each) for each in flags) or any(
        sum(each[:-1]) > len(each) / 2
        for e, each in zip(episodes, flags, strict=True)
        if e.stop_reason == "done"
    )


def _after(episode: Episode) -> list[JsonObject | None]:
    return [turn.observation for turn in episode.accepted_turns]


def _is_always_there(episodes: Sequence[Episode], path: Path) -> bool:
    return all(path in dict(_leaves(each.observation)) for each in episodes)


def _write_rule(path: Path, value: JsonValue, optional: bool = False) -> str:
    field = "observation"
    for name in path:
        field = f'({field}.{name} | default("", true))' if optional else f"{field}.{name}"
    return field if value is True else f"{field} == {json.dumps(value)}"
