"""The `audit` expert, which reads the bundled regulations and applies them, with no answer key."""

import re

from pydantic import ValidationError

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.tasks.audit.simulator import AuditObservation

_RULE = re.compile(r"^(FLAG|APPROVE|REQUEST_INFO) (.+): (R\d+)$", re.MULTILINE)
_UNKNOWN_CASE = "the expert reads only the bundled regulations"


def _covers(subject: str, transaction: JsonObject, account: JsonObject) -> bool:
    word, has_bound, bound = (part.strip() for part in subject.partition("over "))
    if has_bound:
        highest = account["limit"] if bound == "the limit" else bound
        if int(str(transaction["amount"])) <= int(str(highest)):
            return False
    return not word or word in transaction.values()


def decide(observation: JsonObject) -> tuple[str, str, str]:
    """Return the decision, its target and its citation. Raises LookupError on another server's case."""
    try:
        case = AuditObservation.model_validate(observation)
    except ValidationError:
        raise LookupError(_UNKNOWN_CASE) from None
    rules = {decision: rest for decision, *rest in _RULE.findall(str(case.retrieved_regs))}
    if "APPROVE" not in rules:
        raise LookupError(_UNKNOWN_CASE)
    _, approval = rules.pop("APPROVE")
    for decision, (subject, citation) in rules.items():
        for transaction in case.transactions:
            if _covers(subject, transaction, case.account_metadata):
                return decision, str(transaction["id"]), citation
    return "APPROVE", str(case.account_metadata["id"]), approval
