"""Choosing the settings that a URL task's user left out, from what the preflight saw.

Each choice sees the spec as the user and the earlier choices have made it. The numbers are in `defaults`.
"""

from collections.abc import Sequence
from typing import Any

from rollboard.backend.config.building import Values, flatten, nest, overlay
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject
from rollboard.backend.core.external_values import as_number
from rollboard.backend.core.urls import is_address
from rollboard.backend.envs.url import learning_choices as learning
from rollboard.backend.envs.url import task_choices as task
from rollboard.backend.envs.url.defaults import EXPLORATION
from rollboard.backend.envs.url.plan import Plan, apply_settings
from rollboard.backend.envs.url.success import choose_success
from rollboard.backend.schemas.endpoints import Choice, Preflight

_TASK = (
    task.choose_constraint,
    task.choose_prompt,
    task.choose_history,
    task.choose_system_prompt,
    task.choose_repeats,
    task.choose_turn_limit,
    choose_success,
)
_LIMITS = (task.choose_reply_length, task.choose_episode_tokens, task.choose_invalid_penalty)
_TRAINING = (learning.choose_credit, learning.choose_warm_start, learning.choose_cases)
_CPU_TRAINING = (
    learning.choose_sessions,
    learning.choose_batch,
    learning.choose_search,
    learning.choose_updates,
    learning.choose_checks,
    learning.choose_steps,
    learning.choose_optimiser,
)
# Every release has written these into a stored spec, and nobody sets them all by hand.
_MARKS_OF_A_STORED_SPEC = {"definition.system", "definition.clip_max", "rollouts.state_turns", "lora.dropout"}


def choose_settings(
    spec: RunSpec,
    given: Values,
    report: Preflight,
    episodes: Sequence[Episode],
    state: JsonObject | None = None,
) -> list[Choice]:
    """Return the choices for a run.

    `given` is what the user set, `episodes` are of random play, and `state` is the server's after a reset.
    """
    plan = Plan(spec, flatten(given), report, episodes, state or {})
    training = (*_TRAINING, *(_CPU_TRAINING if spec.preset == "cpu" else ())) if spec.runs_grpo else ()
    for choose in (*_TASK, *_LIMITS, *training):
        choose(plan)
    return plan.choices


def is_open_to_choices(spec: RunSpec, values: Values) -> bool:
    """Return whether anything may be chosen for the spec that `values` resolved to.

    A spec from before there were constraints leaves them out, and means none. An evaluation of a run takes
    that run's settings.
    """
    if spec.definition is None:
        return False
    given = flatten(values).keys()
    is_older = given >= _MARKS_OF_A_STORED_SPEC and "rollouts.constrained" not in given
    inherited = {f"definition.{name}" for name in spec.definition.model_fields_set - {"scenarios"}} - given
    return not (is_older or inherited)


def with_prerequisites(values: dict[str, Any]) -> dict[str, Any]:
    """Add what a URL task's parser, exploration, replay or reasoning needs, unless the user set it."""
    given, needed = flatten(values), dict[str, Any]()
    if not (isinstance(values.get("task"), str) and is_address(values["task"].strip())):
        return values

    def is_on(name: str, off: int = 0) -> bool:
        return as_number(given.get(name)) not in (None, off)  # A file or a flag gives a number as text.

    if given.get("definition.parser_function"):  # Random replies are JSON, which it may not read.
        needed["warm_start.source"] = "expert" if given.get("definition.expert_function") else "none"
    if is_on("rollouts.search_rounds"):
        needed["rollouts.exploration"] = EXPLORATION
    explores = is_on("rollouts.exploration") or is_on("rollouts.search_rounds")
    if explores or is_on("rollouts.reasoning_tokens"):
        needed["rollouts.constrained"] = True
    if explores or is_on("grpo.updates_per_step", off=1):
        needed |= {"rollouts.credit": "state", "grpo.beta": 0}
    return overlay(nest(needed), values)


def with_choices(spec: RunSpec, choices: Sequence[Choice]) -> RunSpec:
    return apply_settings(spec, {name: value for each in choices for name, value in each.settings.items()})
