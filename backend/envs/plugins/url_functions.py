"""Load the functions that a URL task names in its definition. This runs the user's code."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.crashes import USER_ERRORS
from rollboard.backend.core.episodes import Episode, JsonObject, Message, require_sendable
from rollboard.backend.core.home import Home
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.envs.environment import EnvironmentFailure, InvalidAction
from rollboard.backend.envs.plugins.building import Limits
from rollboard.backend.envs.plugins.calling import failure_report
from rollboard.backend.envs.plugins.loading import load_function, load_policy
from rollboard.backend.envs.plugins.values import WrongValue, require_flag, require_number
from rollboard.backend.envs.task import Ungradable
from rollboard.backend.envs.url.task import LoadedFunctions

_MESSAGES, _ACTION = TypeAdapter(list[Message]), TypeAdapter(JsonObject)


def load_functions(home: Home, spec: RunSpec) -> LoadedFunctions:
    """Import the spec's functions. One that fails or returns a wrong value leaves its episode unscored."""
    named, limit = spec.definition or TaskDefinition(), Limits.of(spec).function

    def limited(reference: str) -> Callable[[Any], Any]:
        function = load_function(home, reference)
        return lambda argument: limit.call(partial(function, argument))

    def of_episode(reference: str, check: Callable[[Any, str], Any]) -> Callable[[Episode], Any]:
        return partial(_call_on_episode, reference, limited(reference), check)

    prompt, parser, success = named.prompt_function, named.parser_function, named.success_function
    return LoadedFunctions(
        prompt=of_episode(prompt, partial(_to_messages, named.system)) if prompt else None,
        parse=partial(_parse, parser, limited(parser)) if parser else None,
        rewards={each: of_episode(each, require_number) for each in named.reward_functions},
        success=partial(_succeeds, of_episode(success, require_flag)) if success else None,
        expert=load_policy(home, named.expert_function, spec) if named.expert_function else None,
    )


def _as_plain_data(episode: Episode) -> dict[str, Any]:
    turns = episode.accepted_turns
    return copy.deepcopy(
        {
            "scenario": episode.scenario.name,
            "observations": [episode.first_observation, *(each.observation for each in turns)],
            "replies": [each.reply.text for each in turns],
            "actions": [each.action for each in turns],
            "rewards": [each.reward for each in turns],
            "done": episode.stop_reason == "done",
            "invalid": episode.stop_reason == "invalid_action",
        }
    )


def _call_on_episode(
    name: str, function: Callable[[Any], Any], check: Callable[[Any, str], Any], episode: Episode
) -> Any:
    try:
        return check(function(_as_plain_data(episode)), f"What {name} returns")
    except WrongValue as error:
        raise Ungradable(f"{error}.") from None
    except USER_ERRORS as error:
        raise Ungradable(failure_report(name, error)) from None


def _succeeds(function: Callable[[Episode], bool], episode: Episode) -> bool:
    return episode.stop_reason != "invalid_action" and function(episode)


def _to_messages(system: str | None, value: object, what: str) -> list[Message]:
    if isinstance(value, str):
        value = [Message(role="system", content=system or ""), Message(role="user", content=value)]
    try:
        messages = _MESSAGES.validate_python(value, strict=True)
    except ValueError:
        messages = []
    if not messages:
        raise WrongValue(f'{what} must be text, or a list of {{"role": ..., "content": ...}}')
    return [Message(role=each["role"], content=valid_utf8(each["content"])) for each in messages]


def _parse(name: str, function: Callable[[str], Any], reply: str) -> JsonObject:
    """Return the action that the user's parser finds in a reply.

    A parser's own crash is no fault of the policy's, so it is not an invalid action.
    """
    try:
        action = function(reply)
    except InvalidAction:
        raise
    except USER_ERRORS as error:
        raise EnvironmentFailure(failure_report(name, error)) from None
    if action is None:
        raise InvalidAction(f"{name} found no action in the reply.")
    try:
        checked = _ACTION.validate_python(action)
    except ValueError:
        raise EnvironmentFailure(f"What {name} returns must be a dict of JSON values, or None.") from None
    try:
        return require_sendable(checked)
    except ValueError as error:
        raise InvalidAction(f"The action cannot be sent: {error}.") from None
