"""Generating a call: the caller's request, their security code and how they give it."""

import random
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import BaseModel

from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR, Intent, load_utterances
from rollboard.backend.envs.tasks.bank_calls.held_out_requests import EXTRA_REQUESTS
from rollboard.backend.envs.tasks.common import CaseSplit, take_split

# The caller gives the code when asked; or at once; or when asked, but a wrong one first.
Manner = Literal["asked", "unasked", "wrong_first"]

_MANNERS: tuple[Manner, ...] = ("asked", "unasked", "asked", "wrong_first")
_CODE_TEMPLATES = (
    "My code is {}.",
    "The code is {}.",
    "Use code {}.",
    "Code {}, I think.",
    "I have {} as my code.",
    "My security code is {}.",
    "{} is my code.",
    "The code should be {}.",
    "Try the code {}.",
    "Here is my code: {}.",
    "I was given code {}.",
    "For the code, put {}.",
    "My code reads {}.",
    "You can use {} for the code.",
    "I wrote down code {}.",
    "Code number {}.",
    "The code I have is {}.",
    "Enter {} as the code.",
)


class CallRequest(BaseModel):
    """Reset arguments. The seed picks whatever is left out."""

    seed: int = 0
    intent: Intent | None = None
    manner: Manner | None = None
    split: CaseSplit = "train"


@dataclass(frozen=True)
class Call:
    """One case. `first_code` is what the caller says first, which is wrong if the manner is `wrong_first`."""

    request: str
    tool: str
    manner: Manner
    code: str
    first_code: str
    code_template: str


def manner_for(seed: int) -> Manner:
    return _MANNERS[seed % len(_MANNERS)]


@cache
def _codes(split: CaseSplit) -> list[int]:
    return take_split(range(1000, 10_000), split, shuffle=True)


def _request(intent: Intent, split: CaseSplit, number: int) -> str:
    shared, extra = load_utterances(intent, split), EXTRA_REQUESTS[intent] if split == "held_out" else ()
    if 0 <= number - len(shared) < len(extra):
        return extra[number - len(shared)]
    # Higher seeds go round the shared wordings alone, so adding a request does not change their calls.
    return shared[number % len(shared)]


def make_call(args: CallRequest) -> Call:
    """Generate the call for these reset arguments. The same arguments always give the same call."""
    round_number, index = divmod(args.seed, len(TOOL_FOR))
    intent, manner = args.intent or list(TOOL_FOR)[index], args.manner or manner_for(args.seed)
    rng = random.Random(derive_seed(args.seed, "call", args.split))
    code, wrong_code = map(str, rng.sample(_codes(args.split), 2))
    return Call(
        request=_request(intent, args.split, round_number),
        tool=TOOL_FOR[intent],
        manner=manner,
        code=code,
        first_code=wrong_code if manner == "wrong_first" else code,
        code_template=rng.choice(take_split(_CODE_TEMPLATES, args.split, shuffle=True)),
    )
