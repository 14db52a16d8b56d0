"""The wire format, which our simulator shares with the real flat-share server."""

import re
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rollboard.backend.core.episodes import JsonObject

Kind = Literal[
    "task_visit_single",
    "task_visit_single_hidden_flex",
    "task_visit_multi",
    "task_visit_single_seller_followup",
]
Phase = Literal["buyer", "seller"]
Status = Literal["ready", "user_response", "tool_result", "completed", "failed"]
Visit = tuple[str, str]  # A post and a slot.

KINDS: tuple[Kind, ...] = get_args(Kind)
SINGLE, HIDDEN_FLEX, MULTI, SELLER_FOLLOWUP = KINDS
CHOICES_FIELD = "listing_choices"
# Every later observation repeats an action, so its size is bounded.
MAX_ACTION_CHARACTERS = 4000

STORE_BUYER, STORE_SELLER = "store_user_details", "store_seller_details"
SEARCH, CLOSE = "search_posts", "close_buyer_conversation"
MATCH, COMMUTE, SHORTLIST = "match_location_preference", "get_commute_time", "shortlist"
CALENDAR, CONTACT, BOOK = "check_calendar_slots", "contact_poster", "book_viewing"
TABLE_SLOTS = "check_table_slot_matches"
# The seller phase's three tools that book a visit, in the order that they must be called.
TABLE_STEPS = ("confirm_seller_match", "offer_matched_listing_to_buyer", "schedule_table_visit")

TOOLS: dict[Phase, tuple[str, ...]] = {
    "buyer": (STORE_BUYER, SEARCH, MATCH, COMMUTE, SHORTLIST, CALENDAR, CONTACT, BOOK, CLOSE),
    "seller": (STORE_SELLER, MATCH, TABLE_SLOTS, *TABLE_STEPS),
}
ARGUMENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((STORE_BUYER, STORE_SELLER, SEARCH, CLOSE), ()),
    **dict.fromkeys((MATCH, COMMUTE, SHORTLIST, CALENDAR, TABLE_SLOTS), ("post_ids",)),
    **dict.fromkeys((CONTACT, BOOK, *TABLE_STEPS), ("post_id", "time_text")),
}


def required_bookings(scenario_id: object) -> int:
    return 2 if scenario_id == MULTI else 1


def mentions(text: str, phrase: str) -> bool:
    """Return whether the text holds the phrase as whole words, in any case: p1 is not found in p12."""
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE) is not None


def find_call_error(tool: str, arguments: JsonObject) -> str | None:
    """Return the label of an error that fails the episode in any state, or None.

    An argument of the wrong type counts as missing.
    """
    if tool not in ARGUMENTS:
        return "unknown_tool"
    for name in ARGUMENTS[tool]:
        texts = arguments.get(name) if name == "post_ids" else [arguments.get(name)]
        if not (isinstance(texts, list) and texts and all(isinstance(each, str) and each for each in texts)):
            return "missing_arguments"
    return None


class FlatmateAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action_type: Literal["assistant_message", "tool_call"]
    assistant_message: str | None = Field(None, description="What to say, for an assistant_message.")
    tool_name: str | None = Field(None, description="For a tool_call.", examples=[*ARGUMENTS])
    tool_arguments: JsonObject | None = None
    metadata: JsonObject = {}

    @model_validator(mode="after")
    def _says_or_calls_something(self) -> Self:
        name = "tool_name" if self.action_type == "tool_call" else "assistant_message"
        if not (getattr(self, name) or "").strip():
            raise ValueError(f"{name} is blank")
        if len(self.model_dump_json(exclude_defaults=True)) > MAX_ACTION_CHARACTERS:
            raise ValueError(f"the action is longer than {MAX_ACTION_CHARACTERS} characters")
        return self

    def to_wire(self) -> JsonObject:
        """Return the action as it is sent, with only the fields that its type uses."""
        if self.action_type == "assistant_message":
            return {"action_type": self.action_type, "assistant_message": self.assistant_message}
        arguments = self.tool_arguments or {}
        return {"action_type": self.action_type, "tool_name": self.tool_name, "tool_arguments": arguments}


class FlatmateObservation(BaseModel):
    status: Status
    scenario_id: Kind
    phase: Phase
    last_user_message: str
    current_user_request: str
    conversation_history: list[dict[str, str]]
    available_tools: list[str]
    remaining_required_fields: list[str]
    selected_posts: list[str]
    prerequisites_satisfied: dict[str, bool]
    recent_tool_calls: list[JsonObject]
    tool_trace: list[JsonObject]
    last_tool_result: JsonObject
    tool_results: list[JsonObject]
    violations: list[str]
    booked_visits: list[dict[str, str]]
    buyer_profile_stored: bool
    seller_profile_stored: bool
    step_reward: float
    total_reward: float
    feedback_summary: str
