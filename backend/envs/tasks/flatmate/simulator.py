"""The flat-share environment: actions in, observations and rewards out."""

import json

from pydantic import BaseModel

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.flatmate import contract
from rollboard.backend.envs.tasks.flatmate.cases import draw_case
from rollboard.backend.envs.tasks.flatmate.contract import (
    FlatmateAction,
    FlatmateObservation,
    Kind,
    Status,
    mentions,
)
from rollboard.backend.envs.tasks.flatmate.state import EpisodeState
from rollboard.backend.envs.tasks.flatmate.tools import Violation, use_tool

# A step is paid once and a wasted turn costs, so talk earns nothing however long it goes on.
STEP_REWARD, WASTE_REWARD, COMPLETION_REWARD = 0.5, -0.5, 1.0
MAX_STEPS = 200
_FATAL_REPEATS = 4
_RECENT_CALLS = 5


class FlatmateState(BaseModel):
    episode_id: str | None = None
    step_count: int = 0


class _Reset(BaseModel):
    scenario_id: Kind | None = None
    seed: int = 0


class _Session:
    def __init__(self, desk: EpisodeState) -> None:
        self.desk = desk
        self.status: Status = "ready"
        self.actions: list[JsonObject] = []
        self._history: list[dict[str, str]] = []
        self._trace: list[JsonObject] = []
        self._results: list[JsonObject] = []
        self._last_result: JsonObject = {}
        self._violations: list[str] = []
        self._reward = self._total = 0.0
        self._greet()

    @property
    def is_over(self) -> bool:
        return self.status in ("completed", "failed")

    def play(self, action: FlatmateAction) -> float:
        done_before, left_before = self.desk.standing()
        self.actions.append(action.on_the_wire())
        self._last_result = {}
        if self.actions[-_FATAL_REPEATS:] == self.actions[-1:] * _FATAL_REPEATS:
            self._fail("repeated_action", "The same action came four times in a row.")
        elif action.action_type == "tool_call":
            self._call(action.tool_name or "", action.tool_arguments or {})
        else:
            self._say(action.assistant_message or "")
        done, left = self.desk.standing()
        if done > done_before:
            self._reward = STEP_REWARD * (done - done_before)
        else:  # Part of a step, such as a new slot that the buyer declines, is free.
            self._reward = 0.0 if left < left_before else WASTE_REWARD
        if self.desk.is_complete:
            self.status, self._feedback = "completed", "Every visit is booked."
            self._reward = max(0.0, self._reward) + COMPLETION_REWARD
        elif len(self.actions) >= MAX_STEPS:
            self._fail("out_of_turns", f"The episode reached {MAX_STEPS} turns.")
        self._total += self._reward
        return self._reward

    def _greet(self) -> None:
        self._request, self._feedback = greeting(self.desk), f"A {self.desk.phase} is waiting."
        self._history.append({"role": "user", "content": self._request})

    def _say(self, message: str) -> None:
        reply = answer(self.desk, message)
        self._history += [{"role": "assistant", "content": message}, {"role": "user", "content": reply}]
        self.status, self._feedback = "user_response", f"The {self.desk.phase} answered."

    def _call(self, tool: str, arguments: JsonObject) -> None:
        phase, found = self.desk.phase, None
        self.status, self._feedback = "tool_result", f"{tool} succeeded."
        if fault := contract.call_fault(tool, arguments):
            self._fail(fault, f"The call failed the episode: {fault.replace('_', ' ')}.")
        else:
            try:
                found = use_tool(self.desk, tool, arguments)
            except Violation as violation:
                self._note(violation.label, str(violation))
        outcome: JsonObject = {"tool": tool, "success": found is not None, "message": self._feedback}
        # Only checked arguments are echoed: others may nest too deeply to be sent back.
        checked = {} if fault else {name: arguments[name] for name in contract.ARGUMENTS[tool]}
        self._trace.append({"step": len(self.actions), "phase": phase, "args": checked, **outcome})
        self._last_result = {**outcome, **(found or {})}
        self._results.append(self._last_result)
        if self.desk.phase != phase:
            self._greet()

    def _note(self, label: str, message: str) -> None:
        self._violations, self._feedback = [*dict.fromkeys([*self._violations, label])], message

    def _fail(self, label: str, message: str) -> None:
        self._note(label, message)
        self.status = "failed"

    def observation(self) -> JsonObject:
        desk, used = self.desk, self.desk.used
        choice = [contract.CHOICES_FIELD] if desk.awaits_choice else []
        seller_agrees, buyer_agrees, _ = contract.TABLE_STEPS
        return FlatmateObservation(
            status=self.status,
            scenario_id=desk.case.kind,
            phase=desk.phase,
            last_user_message=self._history[-1]["content"],
            current_user_request=self._request,
            conversation_history=self._history,
            available_tools=[*contract.TOOLS[desk.phase]],
            remaining_required_fields=[*desk.unknown[desk.phase], *choice],
            selected_posts=desk.selected,
            prerequisites_satisfied={
                "details_stored": desk.store_tool in used,
                "posts_searched": contract.SEARCH in used,
                "location_matched": contract.MATCH in used,
                "slots_checked": contract.CALENDAR in used or contract.TABLE_SLOTS in used,
                "buyer_confirmed": bool(desk.agreed) or buyer_agrees in used,
                "poster_confirmed": contract.CONTACT in used or seller_agrees in used,
            },
            recent_tool_calls=[_summary(call) for call in self._trace[-_RECENT_CALLS:]],
            tool_trace=self._trace,
            last_tool_result=self._last_result,
            tool_results=self._results,
            violations=self._violations,
            booked_visits=desk.booked_visits,
            buyer_profile_stored=contract.STORE_BUYER in used,
            seller_profile_stored=contract.STORE_SELLER in used,
            step_reward=self._reward,
            total_reward=self._total,
            feedback_summary=self._feedback,
        ).model_dump()


def _summary(call: JsonObject) -> JsonObject:
    arguments = json.dumps(call["args"])
    return {"tool_name": call["tool"], "tool_arguments_summary": arguments, "success": call["success"]}


class FlatmateSimulator:
    """A broker interviews a buyer, finds a flat to share, and books a visit that both sides agreed to."""

    action_type = FlatmateAction
    observation_type = FlatmateObservation

    def __init__(self) -> None:
        self._session: _Session | None = None
        self._state = FlatmateState()

    def reset(self, arguments: JsonObject) -> StepResult:
        wanted = _Reset.model_validate(arguments)
        kind = wanted.scenario_id or contract.KINDS[wanted.seed % len(contract.KINDS)]
        self._session = _Session(EpisodeState(draw_case(kind, wanted.seed)))
        self._state = FlatmateState(episode_id=f"{kind}-{wanted.seed}")
        return StepResult(self._session.observation())

    def step(self, action: FlatmateAction) -> StepResult:
        if self._session is None or self._session.is_over:
            raise RuntimeError("No episode is open: send a reset first.")
        reward = self._session.play(action)
        self._state.step_count += 1
        return StepResult(self._session.observation(), reward, self._session.is_over)

    def state(self) -> FlatmateState:
        return self._state


def greeting(desk: EpisodeState) -> str:
    return " ".join([desk.case.wordings[desk.phase], *_tell(desk, desk.case.volunteered[desk.phase])])


def answer(desk: EpisodeState, message: str) -> str:
    """It also notes on the desk what the answer settles."""
    sentences = [*_reveal(desk, message), *_choose(desk, message), *_weigh_offer(desk, message)]
    return " ".join(sentences) or desk.case.wordings["puzzled"]


def _tell(desk: EpisodeState, fields: list[str]) -> list[str]:
    return [desk.case.wordings[name].format(desk.case.fields[desk.phase][name]) for name in fields]


def _reveal(desk: EpisodeState, message: str) -> list[str]:
    unknown = desk.unknown[desk.phase]
    named = [name for name in unknown if mentions(message, name) or mentions(message, name.replace("_", " "))]
    desk.unknown[desk.phase] = [name for name in unknown if name not in named]
    return _tell(desk, named)


def _choose(desk: EpisodeState, message: str) -> list[str]:
    wanted = desk.case.wanted
    if not (desk.awaits_choice and all(mentions(message, word) for word in ("which", *wanted))):
        return []
    desk.has_chosen, desk.selected = True, [*wanted]
    return [desk.case.wordings["choose"].format(" and ".join(wanted))]


def _weigh_offer(desk: EpisodeState, message: str) -> list[str]:
    named = {slot for _, slot in desk.checked if mentions(message, slot)}
    if "confirm" not in message.lower() or not named or desk.awaits_choice:
        return []
    desk.offered |= named
    suitable = [slot for _, slot in desk.open_visits if slot in named and slot in desk.case.free_slots]
    if not suitable:
        return [desk.case.wordings["decline"]]
    desk.agreed |= {visit for visit in desk.open_visits if visit[1] == suitable[0]}
    return [desk.case.wordings["accept"].format(suitable[0])]
