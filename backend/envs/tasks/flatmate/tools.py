"""The broker's tools and their rules."""

from typing import Any

from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.contract import TABLE_STEPS, Visit
from rollboard.backend.envs.tasks.flatmate.state import EpisodeState

ToolResult = dict[str, Any]


class Violation(Exception):
    """A tool call broke a rule, and so changed nothing. The episode goes on."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(message)
        self.label = label


def run_tool(state: EpisodeState, tool: str, arguments: dict[str, Any]) -> ToolResult:
    """Run a tool, update the state and return the result's own keys, or raise Violation.

    The call must already have passed `contract.find_call_error`.
    """
    _require(
        tool in contract.TOOLS[state.phase], "wrong_phase", f"It is not a tool of the {state.phase} phase."
    )
    is_in_order = state.store_tool in {tool, *state.used}
    _require(is_in_order, "details_not_stored", f"Call {state.store_tool} first.")
    match contract.ARGUMENTS[tool]:
        case ():
            result = _run_plain_tool(state, tool)
        case ("post_ids",):
            result = _run_posts_tool(state, tool, [*dict.fromkeys(arguments["post_ids"])])
            state.posts_of[tool].update(arguments["post_ids"])
        case _:
            visit = (arguments["post_id"], arguments["time_text"])
            result = _run_visit_tool(state, tool, visit)
            state.visits_of[tool].add(visit)
    state.used.add(tool)
    return result


def _require(is_met: object, label: str, message: str) -> None:
    if not is_met:
        raise Violation(label, message)


def _require_known(state: EpisodeState, posts: list[str]) -> None:
    _require(set(posts) <= set(state.known_posts), "unknown_post", "Use only post ids that a tool returned.")


def _run_plain_tool(state: EpisodeState, tool: str) -> ToolResult:
    is_search_empty = state.case.kind == contract.SELLER_FOLLOWUP
    if tool == contract.SEARCH:
        return {"post_ids": [] if is_search_empty else [*state.case.posts]}
    if tool == contract.CLOSE:
        may_close = is_search_empty and contract.SEARCH in state.used
        _require(may_close, "closed_too_early", "Close only after a search that found nothing.")
        state.phase = "seller"
        return {}
    unknown = state.unknown[state.phase]
    _require(not unknown, "fields_missing", f"Still unknown: {', '.join(unknown)}.")
    return {"post_id": state.case.wanted[0]} if tool == contract.STORE_SELLER else {}


def _run_posts_tool(state: EpisodeState, tool: str, names: list[str]) -> ToolResult:
    _require_known(state, names)
    posts = {name: state.case.posts[name] for name in names}
    match tool:
        case contract.MATCH:
            return {"matches": {name: post.is_in_area for name, post in posts.items()}}
        case contract.COMMUTE:
            return {"commute_minutes": {name: post.commute_minutes for name, post in posts.items()}}
        case contract.CALENDAR:
            return {"calendar_slots": {name: post.slots for name, post in posts.items()}}
        case contract.TABLE_SLOTS:
            return {"slot_matches": {name: _shared_slots(state, name) for name in names}}
    state.selected = names
    return {"selected_posts": names}


def _shared_slots(state: EpisodeState, post: str) -> list[str]:
    return [slot for slot in state.case.posts[post].slots if slot in state.case.free_slots]


def _run_visit_tool(state: EpisodeState, tool: str, visit: Visit) -> ToolResult:
    post, slot = visit
    _require_known(state, [post])
    if tool in TABLE_STEPS:
        is_checked = post in state.posts_of[contract.TABLE_SLOTS] and slot in _shared_slots(state, post)
        _require(is_checked, "unchecked_slot", f"Use a slot that {contract.TABLE_SLOTS} returned.")
        for earlier in TABLE_STEPS[: TABLE_STEPS.index(tool)]:
            _require(visit in state.visits_of[earlier], "out_of_order", f"Call {earlier} on this slot first.")
    else:
        _require(visit in state.checked, "unchecked_slot", f"Use a slot that {contract.CALENDAR} returned.")
    if tool == contract.BOOK:
        _require(visit in state.agreed, "buyer_not_agreed", "The buyer has not confirmed this slot.")
        _require(visit in state.visits_of[contract.CONTACT], "poster_not_agreed", "Contact the poster first.")
        _require(visit in state.open_visits, "double_booking", "This time or this post has a visit already.")
    if tool not in (contract.BOOK, TABLE_STEPS[-1]):
        return {}
    state.booked.append(visit)
    return {"booked_visits": state.booked_visits}
