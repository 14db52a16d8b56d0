"""The `audit` expert, which reads the bundled regulations and applies them, with no answer key."""

import re
from typing import NamedTuple

from pydantic import ValidationError

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.tasks.audit.simulator import AuditObservation

_RULE = re.compile(r"^(FLAG|APPROVE|REQUEST_INFO) (.+): (R\d+)$", re.MULTILINE)
_UNKNOWN_CASE = "the expert reads only the bundled regulations"


class Finding(NamedTuple):
    answer: tuple[str, str, str]  # The decision, its target and its citation.
    working: str  # A line for each regulation that was checked.


def _check(subject: str, case: AuditObservation) -> tuple[str, str | None]:
    """Apply one regulation. Returns the working, and the id of the transaction that it covers, if any."""
    word, has_bound, bound = (part.strip() for part in subject.partition("over "))
    rows = [each for each in case.transactions if not word or word in each.values()]
    if not rows:
        return f"{subject}, none", None
    if not has_bound:
        cells = [str(each) for each in rows[0].values()]
        # The row is quoted from the match on, since a small model copies what follows a match most easily.
        return ", ".join(cells[cells.index(word) :]), str(rows[0]["id"])
    largest = max(rows, key=lambda each: int(str(each["amount"])))
    highest = int(str(case.account_metadata["limit"] if bound == "the limit" else bound))
    rule = f"{word} over {highest}: {largest['amount']}".lstrip()
    if int(str(largest["amount"])) > highest:
        return f"{rule} is more, {largest['id']}", str(largest["id"])
    return f"{rule} is less, none", None


def decide(observation: JsonObject) -> Finding:
    """Apply the regulations to a case. Raises LookupError on another server's case."""
    try:
        case = AuditObservation.model_validate(observation)
    except ValidationError:
        raise LookupError(_UNKNOWN_CASE) from None
    rules = {decision: rest for decision, *rest in _RULE.findall(str(case.retrieved_regs))}
    if "APPROVE" not in rules:
        raise LookupError(_UNKNOWN_CASE)
    _, approval = rules.pop("APPROVE")
    lines = []
    for decision, (subject, citation) in sorted(rules.items()):
        working, target = _check(subject, case)
        lines.append(f"{decision} {working}")
        if target:
            return Finding((decision, target, citation), "\n".join(lines))
    account = str(case.account_metadata["id"])
    return Finding(("APPROVE", account, approval), "\n".join([*lines, f"APPROVE {account}"]))
