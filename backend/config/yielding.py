"""How a preset gives way to the values that a user gives.

A preset is a recipe whose values lean on each other, and one of the user's may not fit it. Such a preset's
value then takes its *fallback*, which is what the first release's preset had. So a command that was accepted
once still is. A new setting needs nothing here: its fallback is its default. All names are dotted.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rollboard.backend.config.released import is_newer
from rollboard.backend.config.spec import NAMED_POLICIES
from rollboard.backend.core.errors import BadInput

T = TypeVar("T")
Flat = Mapping[str, Any]
_HOW_A_POLICY_IS_ASKED = (
    "rollouts.constrained",
    "rollouts.reasoning_tokens",
    "rollouts.prompt",
    "sampling.max_reply_tokens",
)


def yield_in_advance(preset: Flat, fallbacks: Flat, given: Flat) -> dict[str, Any]:
    """Return the fallbacks to take where no check would refuse the run, but it would go wrong."""
    if given.get("endpoint") and preset.get("rollouts.prompt") == "state" and "rollouts.prompt" not in given:
        # Another server may lack the fields that the short prompt reads, and the rest is tuned to it.
        return dict(fallbacks)
    names: list[str] = []
    policies = given.get("evaluation.policies")
    if isinstance(policies, list) and any(each not in NAMED_POLICIES for each in policies):
        # A server may not take a constraint, and no model or function from elsewhere was made for the prompt.
        names += _HOW_A_POLICY_IS_ASKED
    # To tune a warm start or stored states is to ask for them, where the preset used to have them.
    for prefix, switch, off, is_implied in (
        ("warm_start.", "warm_start.source", "none", str(given.get("steps")) == "0"),
        ("rollouts.state_", "rollouts.mode", "episodes", False),
    ):
        is_tuned = is_implied or any(name.startswith(prefix) for name in given)
        if preset.get(switch, off) == off and (given[switch] != off if switch in given else is_tuned):
            names += [switch, *(name for name in fallbacks if name.startswith(prefix) and name not in preset)]
    return {name: fallbacks[name] for name in names if name in fallbacks}


def yield_until_accepted(fallbacks: Flat, attempt: Callable[[dict[str, Any]], T]) -> T:
    """Return what `attempt` makes of the fewest fallbacks with which it raises no BadInput.

    A refusal names the settings that conflict, so those are tried first, and at last all the fallbacks. If
    nothing helps, the error is one that blames no value of the preset's.
    """
    queue: list[frozenset[str]] = [frozenset()]
    own_errors: list[BadInput] = []
    for taken in queue:  # It grows as it is read.
        try:
            return attempt({name: fallbacks[name] for name in fallbacks if name in taken})
        except BadInput as error:
            words = set(re.findall(r"\w+", str(error)))
            blamed = [name for name in fallbacks if name not in taken and name.rpartition(".")[2] in words]
            blamed.sort(key=is_newer, reverse=True)
            queue += [more for name in blamed if (more := taken | {name}) not in queue]
            own_errors += [] if blamed else [error]
    if frozenset(fallbacks) in queue:
        raise own_errors[0]
    try:
        return attempt(dict(fallbacks))
    except BadInput:
        raise own_errors[0] from None
