"""The broker's tools and their rules."""

from typing import Any

from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.contract import TABLE_STEPS, Visit
from rollboard.backend.envs.tasks.flatmate.state import EpisodeState

Found = dict[str, Any]


class Violation(Exception):
    """A call that breaks a rule, and so changes nothing."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(message)
        self.label = label


def use_tool(desk: EpisodeState, tool: str, arguments: dict[str, Any]) -> Found:
    """Of a call in which `call_fault` finds nothing. Returns the result's own keys, or raises Violation."""
    _require(
        tool in contract.TOOLS[desk.phase], "wrong_phase", f"It is not a tool of the {desk.phase} phase."
    )
    is_in_order = desk.store_tool in {tool, *desk.used}
    _require(is_in_order, "details_not_stored", f"Call {desk.store_tool} first.")
    match contract.ARGUMENTS[tool]:
        case ():
            found = _plain_tool(desk, tool)
        case ("post_ids",):
            found = _posts_tool(desk, tool, [*dict.fromkeys(arguments["post_ids"])])
            desk.posts_of[tool].update(arguments["post_ids"])
        case _:
            visit = (arguments["post_id"], arguments["time_text"])
            found = _visit_tool(desk, tool, visit)
            desk.visits_of[tool].add(visit)
    desk.used.add(tool)
    return found


def _require(is_met: object, label: str, message: str) -> None:
    if not is_met:
        raise Violation(label, message)


def _require_known(desk: EpisodeState, posts: list[str]) -> None:
    _require(set(posts) <= set(desk.known_posts), "unknown_post", "Use only post ids that a tool returned.")


def _plain_tool(desk: EpisodeState, tool: str) -> Found:
    is_search_empty = desk.case.kind == contract.SELLER_FOLLOWUP
    if tool == contract.SEARCH:
        return {"post_ids": [] if is_search_empty else [*desk.case.posts]}
    if tool == contract.CLOSE:
        may_close = is_search_empty and contract.SEARCH in desk.used
        _require(may_close, "closed_too_early", "Close only after a search that found nothing.")
        desk.phase = "seller"
        return {}
    unknown = desk.unknown[desk.phase]
    _require(not unknown, "fields_missing", f"Still unknown: {', '.join(unknown)}.")
    return {"post_id": desk.case.wanted[0]} if tool == contract.STORE_SELLER else {}


def _posts_tool(desk: EpisodeState, tool: str, names: list[str]) -> Found:
    _require_known(desk, names)
    posts = {name: desk.case.posts[name] for name in names}
    match tool:
        case contract.MATCH:
            return {"matches": {name: post.is_in_area for name, post in posts.items()}}
        case contract.COMMUTE:
            return {"commute_minutes": {name: post.commute_minutes for name, post in posts.items()}}
        case contract.CALENDAR:
            return {"calendar_slots": {name: post.slots for name, post in posts.items()}}
        case contract.TABLE_SLOTS:
            return {"slot_matches": {name: _suiting_both(desk, name) for name in names}}
    desk.selected = names
    return {"selected_posts": names}


def _suiting_both(desk: EpisodeState, post: str) -> list[str]:
    return [slot for slot in desk.case.posts[post].slots if slot in desk.case.free_slots]


def _visit_tool(desk: EpisodeState, tool: str, visit: Visit) -> Found:
    post, slot = visit
    _require_known(desk, [post])
    if tool in TABLE_STEPS:
        is_checked = post in desk.posts_of[contract.TABLE_SLOTS] and slot in _suiting_both(desk, post)
        _require(is_checked, "unchecked_slot", f"Use a slot that {contract.TABLE_SLOTS} returned.")
        for earlier in TABLE_STEPS[: TABLE_STEPS.index(tool)]:
            _require(visit in desk.visits_of[earlier], "out_of_order", f"Call {earlier} on this slot first.")
    else:
        _require(visit in desk.checked, "unchecked_slot", f"Use a slot that {contract.CALENDAR} returned.")
    if tool == contract.BOOK:
        _require(visit in desk.agreed, "buyer_not_agreed", "The buyer has not confirmed this slot.")
        _require(visit in desk.visits_of[contract.CONTACT], "poster_not_agreed", "Contact the poster first.")
        _require(visit in desk.open_visits, "double_booking", "This time or this post has a visit already.")
    if tool not in (contract.BOOK, TABLE_STEPS[-1]):
        return {}
    desk.booked.append(visit)
    return {"booked_visits": desk.booked_visits}
