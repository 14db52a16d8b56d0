"""Who is on the line in a whole call: the request, the security code and how the caller gives it."""

import random
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import BaseModel

from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR, Intent, wordings
from rollboard.backend.envs.tasks.common import DealtSplit, dealt

# The caller gives the code when asked; or at once; or when asked, but a wrong one first.
Manner = Literal["asked", "unasked", "wrong_first"]

_MANNERS: tuple[Manner, ...] = ("asked", "unasked", "asked", "wrong_first")
_CODE_WORDINGS = (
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
    split: DealtSplit = "train"


@dataclass(frozen=True)
class Call:
    request: str
    tool: str
    manner: Manner
    code: str
    first_code: str
    code_wording: str


def manner_for(seed: int) -> Manner:
    return _MANNERS[seed % len(_MANNERS)]


@cache
def _codes(split: DealtSplit) -> list[int]:
    return dealt(range(1000, 10_000), split)


def make_call(asked: CallRequest) -> Call:
    round_number, place = divmod(asked.seed, len(TOOL_FOR))
    intent, manner = asked.intent or list(TOOL_FOR)[place], asked.manner or manner_for(asked.seed)
    requests = wordings(intent, asked.split)
    rng = random.Random(derive_seed(asked.seed, "call", asked.split))
    code, wrong_code = map(str, rng.sample(_codes(asked.split), 2))
    return Call(
        request=requests[round_number % len(requests)],
        tool=TOOL_FOR[intent],
        manner=manner,
        code=code,
        first_code=wrong_code if manner == "wrong_first" else code,
        code_wording=rng.choice(dealt(_CODE_WORDINGS, asked.split)),
    )
