"""The `flatmate` rewards: for a whole episode, and for one move from a stored state."""

from rollboard.backend.core.episodes import FALLBACK, Episode, JsonObject, Turn
from rollboard.backend.envs.task import Rewards, Ungradable
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate import observations as read

_FIRST_TOOLS = (contract.STORE_BUYER, contract.SEARCH, contract.MATCH)
_BUYER_TOOLS = {*_FIRST_TOOLS, contract.COMMUTE, contract.CALENDAR, contract.CONTACT}
_SELLER_TOOLS = {
    *_FIRST_TOOLS,
    contract.CLOSE,
    contract.STORE_SELLER,
    contract.TABLE_SLOTS,
    contract.TABLE_STEPS[0],
}
_MAX_TRANSITION = 2.0
# Together no more than giving up costs, so that it never pays to give up.
_MAX_TURN_COST = _MAX_VIOLATION_COST = 0.25


def _kind(episode: Episode) -> object:
    return episode.observation.get("scenario_id") or episode.scenario.reset_arguments.get("scenario_id")


def _is_solved(observation: JsonObject, kind: object) -> bool:
    """Check the status and the bookings. `done` says nothing here, since a failure sets it too."""
    has_bookings = len(read.bookings(observation)) >= contract.required_bookings(kind)
    return observation.get("status") == "completed" and has_bookings


def success(episode: Episode) -> bool:
    return _is_solved(episode.observation, _kind(episode))


def columns(episode: Episode) -> dict[str, float]:
    return {
        "done": episode.stop_reason == "done",
        "bookings": len(read.bookings(episode.observation)),
        "violations": len(read.violations(episode.observation)),
    }


def _progress(episode: Episode) -> float:
    """Return the share of the scenario's milestones reached. Each counts once, so repeating gains nothing."""
    if success(episode):
        return 1.0
    observation, kind = episode.observation, _kind(episode)
    used = {call.tool for call in read.calls(observation) if call.succeeded}
    seen = [turn.observation or {} for turn in episode.accepted_turns]
    unknown = [each["remaining_required_fields"] for each in seen if "remaining_required_fields" in each]
    milestones = [
        any(set(read.as_texts(fields)) <= {contract.CHOICES_FIELD} for fields in unknown),
        *(tool in used for tool in (_SELLER_TOOLS if kind == contract.SELLER_FOLLOWUP else _BUYER_TOOLS)),
        read.is_satisfied(observation, "buyer_confirmed"),
        *(len(read.bookings(observation)) > number for number in range(contract.required_bookings(kind))),
    ]
    return sum(milestones) / len(milestones)


def _has_failed(episode: Episode) -> bool:
    return episode.stop_reason == "done" and not success(episode)


# The server's own reward is left out: a real one pays more for 100 empty messages than for solving.
EPISODE_REWARDS: Rewards = {
    "format": lambda episode: -1.0 if episode.outcome == "invalid" else 0.0,
    "progress": _progress,
    "ending": lambda episode: 2.0 if success(episode) else -0.5 if _has_failed(episode) else 0.0,
    "violations": lambda episode: -min(0.05 * len(read.violations(episode.observation)), _MAX_VIOLATION_COST),
    "turns": lambda episode: -min(0.01 * len(episode.accepted_turns), _MAX_TURN_COST),
}


def _policy_move(episode: Episode) -> tuple[JsonObject, Turn]:
    """Return the policy's last turn, never a fallback's, after the observation that it answered."""
    index = max(number for number, turn in enumerate(episode.turns) if turn.player != FALLBACK)
    return episode.model_copy(update={"turns": episode.turns[:index]}).observation, episode.turns[index]


def _move_format(episode: Episode) -> float:
    return -1.0 if _policy_move(episode)[1].invalid_reason else 0.25


def _transition(episode: Episode) -> float:
    before, turn = _policy_move(episode)
    if (after := turn.observation) is None:
        return 0.0
    if turn.reward is None:
        raise Ungradable("The server sent no reward for the move, and null is not 0.")
    total = turn.reward + 0.15
    total -= 0.75 * bool(read.violations(after) - read.violations(before))
    total += 1.0 * (len(read.bookings(after)) > len(read.bookings(before)))
    total += 0.5 * _is_solved(after, _kind(episode))
    return max(-_MAX_TRANSITION, min(total, _MAX_TRANSITION))


MOVE_REWARDS: Rewards = {"format": _move_format, "transition": _transition}
