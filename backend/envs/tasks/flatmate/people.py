"""How the buyer and the seller answer a message."""

from rollboard.backend.envs.tasks.flatmate.contract import mentions
from rollboard.backend.envs.tasks.flatmate.state import Desk


def greeting(desk: Desk) -> str:
    return " ".join([desk.case.wordings[desk.phase], *_tell(desk, desk.case.volunteered[desk.phase])])


def answer(desk: Desk, message: str) -> str:
    """It also notes on the desk what the answer settles."""
    sentences = [*_reveal(desk, message), *_choose(desk, message), *_weigh_offer(desk, message)]
    return " ".join(sentences) or desk.case.wordings["puzzled"]


def _tell(desk: Desk, fields: list[str]) -> list[str]:
    return [desk.case.wordings[name].format(desk.case.fields[desk.phase][name]) for name in fields]


def _reveal(desk: Desk, message: str) -> list[str]:
    unknown = desk.unknown[desk.phase]
    named = [name for name in unknown if mentions(message, name) or mentions(message, name.replace("_", " "))]
    desk.unknown[desk.phase] = [name for name in unknown if name not in named]
    return _tell(desk, named)


def _choose(desk: Desk, message: str) -> list[str]:
    wanted = desk.case.wanted
    if not (desk.awaits_choice and all(mentions(message, word) for word in ("which", *wanted))):
        return []
    desk.has_chosen, desk.selected = True, [*wanted]
    return [desk.case.wordings["choose"].format(" and ".join(wanted))]


def _weigh_offer(desk: Desk, message: str) -> list[str]:
    named = {slot for _, slot in desk.checked if mentions(message, slot)}
    if "confirm" not in message.lower() or not named or desk.awaits_choice:
        return []
    desk.offered |= named
    suitable = [slot for _, slot in desk.open_visits if slot in named and slot in desk.case.free_slots]
    if not suitable:
        return [desk.case.wordings["decline"]]
    desk.agreed |= {visit for visit in desk.open_visits if visit[1] == suitable[0]}
    return [desk.case.wordings["accept"].format(suitable[0])]
