"""The `flatmate` prompt, and the compact replies that the model writes in place of wire actions."""

import json

from pydantic import JsonValue, ValidationError

from rollboard.backend.core.episodes import Episode, JsonObject, Message
from rollboard.backend.envs.environment import InvalidAction
from rollboard.backend.envs.parsing import require_json_object
from rollboard.backend.envs.tasks.flatmate.contract import CHOICES_FIELD, FlatmateAction
from rollboard.backend.envs.tasks.flatmate.observations import as_object, as_text
from rollboard.backend.envs.tasks.flatmate.situation import read_situation

_INSTRUCTIONS = """\
You book flat visits. Reply {"say":TEXT} or {"tool":NAME}. \
Ask for missing fields, which posts to pursue, or to confirm a slot.
Tools: store_user_details, search_posts, close_buyer_conversation, store_seller_details
With "posts": match_location_preference, get_commute_time, check_calendar_slots, check_table_slot_matches
With "post", "time": contact_poster, book_viewing, \
confirm_seller_match, offer_matched_listing_to_buyer, schedule_table_visit"""
_WIRE_NAMES = {"posts": "post_ids", "post": "post_id", "time": "time_text"}
_MAX_SLOTS = 4
_MAX_QUOTED_CHARACTERS = 160


def prompt(episode: Episode) -> list[Message]:
    """Return the instructions and a summary of the latest observation, with no chat history."""
    return [
        Message(role="system", content=_INSTRUCTIONS),
        Message(role="user", content=format_summary(episode.observation)),
    ]


def format_summary(observation: JsonObject) -> str:
    """Describe where the episode stands, one labelled line for each fact.

    What decides the next move comes last, and only where it applies, or a small model misses it.
    """
    if "status" not in observation:  # Some other kind of server.
        raise KeyError("status")
    now, result = read_situation(observation), as_object(observation.get("last_tool_result"))
    speaker = "Seller" if observation.get("phase") == "seller" else "Buyer"
    message = as_text(observation.get("last_user_message"))  # Shown only until a tool has run.
    lines = {
        "Phase": speaker == "Seller" and "seller",
        "Done": now.done,
        "Failed": not result.get("success") and _one_line(as_text(result.get("tool"))),
        speaker: not observation.get("last_tool_result") and _one_line(message),
        "Undecided between" if CHOICES_FIELD in now.missing else "Posts": ", ".join(now.posts or ()),
        "Search": now.posts is not None and not now.posts and "found nothing",
        "Untried slots": now.slots is not None and (", ".join(now.slots[:_MAX_SLOTS]) or "none"),
        "Visit": now.visit and ", ".join(now.visit),
        "Missing": ", ".join(name for name in now.missing if name != CHOICES_FIELD),
    }
    return "\n".join(f"{label}: {text}" for label, text in lines.items() if text)


def _one_line(text: str) -> str:
    """Shorten text to one line, so that nobody's words can pose as another line of the summary."""
    return " ".join(text.split())[:_MAX_QUOTED_CHARACTERS]


def say(text: str) -> str:
    """Return the compact reply that sends a message."""
    return _to_json({"say": text})


def call(tool: str, **arguments: JsonValue) -> str:
    """Return the compact reply that calls a tool."""
    return _to_json({"tool": tool, **arguments})


def _to_json(reply: JsonObject) -> str:
    return json.dumps(reply, separators=(",", ":"), ensure_ascii=False)


def parse(reply: str) -> JsonObject:
    """Return the wire action for a reply in the compact or the wire form, or raise InvalidAction.

    An unknown tool or a missing argument passes, since by the contract the server then fails the episode.
    """
    found = require_json_object(reply)
    if "action_type" not in found:
        found = _expand_compact(found)
    try:
        return FlatmateAction.model_validate(found).to_wire()
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")])
        raise InvalidAction(f"The reply is not an action: {cause}.") from None


def _expand_compact(reply: JsonObject) -> JsonObject:
    if ("say" in reply) == ("tool" in reply):
        raise InvalidAction('The reply needs exactly one of "say" and "tool".')
    if "say" in reply:
        return {"action_type": "assistant_message", "assistant_message": reply["say"]}
    arguments = {_WIRE_NAMES.get(name, name): value for name, value in reply.items() if name != "tool"}
    return {"action_type": "tool_call", "tool_name": reply["tool"], "tool_arguments": arguments}
