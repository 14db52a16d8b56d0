"""Generating accounts to audit. At most one transaction in each breaks a regulation."""

import random
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args

from pydantic import BaseModel

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.seeds import derive_seed
from rollboard.backend.envs.tasks.common import CaseSplit, take_split


def _comma_list(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]


MERCHANTS = _comma_list(
    """bakery, casino, hotel, garage, airline, pharmacy, dentist, cinema, museum, gym, cafe, florist, tailor,
    plumber, lawyer, printer, gallery, brewery, farm, clinic, salon, taxi, theater, zoo, butcher, laundry,
    college, library, nursery, ferry, studio, quarry, vineyard, courier, builder, broker"""
)
COUNTRIES = _comma_list(
    """Peru, Chile, Spain, France, Italy, Japan, Kenya, Egypt, India, Canada, Brazil, Norway, Sweden, Poland,
    Greece, Mexico, Ghana, Nepal, Fiji, Ireland, Austria, Belgium, Denmark, Finland, Hungary, Iceland,
    Jamaica, Morocco, Portugal, Thailand, Vietnam, Uganda, Bolivia, Ecuador, Germany, Malta"""
)
SUSPICIOUS_NOTES = _comma_list(
    """forged invoice, stolen card, fake name, forged check, stolen funds, fake address, hidden bribe,
    fake receipt, stolen identity, forged signature, known scam, fraud alert, illegal goods, fake company,
    stolen check, hacked login, forged passport, cash bribe, illegal trade, known fraud, phone scam,
    hacked card, fake refund, stolen password"""
)
INCOMPLETE_NOTES = _comma_list(
    """missing receipt, blank form, unknown sender, missing invoice, unclear purpose, missing date,
    unknown payee, blank address, missing contract, unclear source, unsigned form, missing name, lost receipt,
    unknown purpose, blank invoice, lost paperwork, unsigned order, missing address, unclear terms,
    unknown owner, lost contract, missing signature, blank reference, unclear date"""
)
ROUTINE_NOTES = _comma_list(
    """monthly bill, usual order, regular fee, weekly supplies, annual plan, staff event, routine service,
    monthly plan, usual fee, regular visit, weekly order, annual fee, staff gift, routine visit, normal bill,
    agreed price, planned purchase, standard rate, normal order, agreed deposit, planned visit, standard fee,
    regular booking, usual service"""
)


Tier = Literal["easy", "medium", "hard"]
Decision = Literal["FLAG", "APPROVE", "REQUEST_INFO"]
TIERS: tuple[Tier, ...] = get_args(Tier)
DECISIONS: tuple[Decision, ...] = get_args(Decision)

_VOCABULARY = {
    "merchant": MERCHANTS,
    "country": COUNTRIES,
    "suspicious": SUSPICIOUS_NOTES,
    "incomplete": INCOMPLETE_NOTES,
    "routine": ROUTINE_NOTES,
}


class CaseRequest(BaseModel):
    """Reset arguments. The seed picks whatever is left out."""

    seed: int = 0
    tier: Tier | None = None
    split: CaseSplit = "train"


@dataclass(frozen=True)
class Case:
    """An account to audit. `answer` is the right action, which the policy never sees."""

    tier: Tier
    transactions: list[JsonObject]
    account: JsonObject
    regulations: str
    answer: dict[str, str]


@dataclass(frozen=True)
class _Draft:
    """A case before it has ids. Unless it is approved, its first transaction is the target."""

    transactions: list[JsonObject]
    to_flag: str
    to_query: str
    account: JsonObject


@cache
def _words(kind: str, split: CaseSplit) -> list[str]:
    return take_split(_VOCABULARY[kind], split, shuffle=True)


@cache
def _numbers(digits: int, split: CaseSplit) -> list[int]:
    return take_split(range(10 ** (digits - 1), 10**digits), split, shuffle=True)


def _easy(rng: random.Random, split: CaseSplit, decision: Decision) -> _Draft:
    """Draft a case in which a regulation quotes a transaction's note, whose meaning points the same way."""
    to_flag, to_query = (rng.choice(_words(kind, split)) for kind in ("suspicious", "incomplete"))
    notes = rng.sample(_words("routine", split), 2)
    notes[0] = {"FLAG": to_flag, "REQUEST_INFO": to_query}.get(decision, notes[0])
    rows = zip(
        rng.sample(_numbers(3, split), 2), rng.sample(_words("merchant", split), 2), notes, strict=True
    )
    return _Draft([{"amount": a, "merchant": m, "note": n} for a, m, n in rows], to_flag, to_query, {})


def _medium(rng: random.Random, split: CaseSplit, decision: Decision) -> _Draft:
    """Draft a case in which regulations name a country and a merchant, and nothing else marks the target."""
    columns = {kind: rng.sample(_words(kind, split), 4) for kind in ("merchant", "country")}
    kinds = dict(zip(("FLAG", "REQUEST_INFO"), rng.sample(list(columns), 2), strict=True))
    to_flag, to_query = (columns[kind][0 if each == decision else 3] for each, kind in kinds.items())
    rows = zip(rng.sample(_numbers(3, split), 3), columns["merchant"], columns["country"], strict=False)
    return _Draft([{"amount": a, "merchant": m, "country": c} for a, m, c in rows], to_flag, to_query, {})


def _hard(rng: random.Random, split: CaseSplit, decision: Decision) -> _Draft:
    """Draft a case in which amounts must be compared. Two decoys each meet half of the rule that flags."""
    small, threshold, *large, limit, excess = sorted(rng.sample(_numbers(3, split), 6))
    rng.shuffle(large)
    watched, *others = rng.sample(_words("country", split), 3)
    amount = excess if decision == "REQUEST_INFO" else large[0]
    rows = [(amount, watched if decision == "FLAG" else others[0]), (small, watched), (large[1], others[1])]
    transactions: list[JsonObject] = [{"amount": a, "country": c} for a, c in rows]
    return _Draft(transactions, f"{watched} over {threshold}", "over the limit", {"limit": limit})


def tier_for(seed: int) -> Tier:
    return TIERS[seed % len(TIERS)]


def make_case(args: CaseRequest) -> Case:
    """Generate the case for these reset arguments. The same arguments always give the same case."""
    tier, split = args.tier or tier_for(args.seed), args.split
    # Every three seeds hold each decision, and every nine each decision in each tier.
    decision = DECISIONS[sum(divmod(args.seed, len(TIERS))) % len(DECISIONS)]
    rng = random.Random(derive_seed(args.seed, "audit", tier, split))
    draft = {"easy": _easy, "medium": _medium, "hard": _hard}[tier](rng, split, decision)
    numbers = iter(rng.sample(_numbers(2, split), 1 + len(DECISIONS) + len(draft.transactions)))
    # Ids come last, since a small model copies what follows a match more easily than what precedes it.
    account = {**draft.account, "id": f"A{next(numbers)}"}
    transactions = [{**each, "id": f"T{next(numbers)}"} for each in draft.transactions]
    citations = {each: f"R{next(numbers)}" for each in DECISIONS}
    target = account if decision == "APPROVE" else transactions[0]
    subjects = {"FLAG": draft.to_flag, "REQUEST_INFO": draft.to_query, "APPROVE": "if no other rule applies"}
    rules = [f"{each} {subjects[each]}: {citations[each]}" for each in DECISIONS]
    rng.shuffle(rules)
    rng.shuffle(transactions)
    answer = {
        "action_type": decision,
        "target_id": str(target["id"]),
        "regulation_citation": citations[decision],
    }
    return Case(tier, transactions, account, "\n".join(["Invented rules.", *rules]), answer)
