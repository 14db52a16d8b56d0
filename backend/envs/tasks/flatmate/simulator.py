"""The `flatmate` environment, and the simulated buyer or seller who answers the broker's messages."""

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
from rollboard.backend.envs.tasks.flatmate.tools import Violation, run_tool

# Each step of the usual order is paid once and a wasted turn costs, so endless talk earns nothing.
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
    """One episode: its state, and the logs that each observation repeats."""

    def __init__(self, state: EpisodeState) -> None:
        self.state = state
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
        """Apply an action and return its reward."""
        done_before, left_before = self.state.progress()
        self.actions.append(action.to_wire())
        self._last_result = {}
        if self.actions[-_FATAL_REPEATS:] == self.actions[-1:] * _FATAL_REPEATS:
            self._fail("repeated_action", "The same action came four times in a row.")
        elif action.action_type == "tool_call":
            self._call(action.tool_name or "", action.tool_arguments or {})
        else:
            self._say(action.assistant_message or "")
        done, left = self.state.progress()
        if done > done_before:
            self._reward = STEP_REWARD * (done - done_before)
        else:  # Part of a step, such as a new slot that the buyer declines, is free.
            self._reward = 0.0 if left < left_before else WASTE_REWARD
        if self.state.is_complete:
            self.status, self._feedback = "completed", "Every visit is booked."
            self._reward = max(0.0, self._reward) + COMPLETION_REWARD
        elif len(self.actions) >= MAX_STEPS:
            self._fail("out_of_turns", f"The episode reached {MAX_STEPS} turns.")
        self._total += self._reward
        return self._reward

    def _greet(self) -> None:
        case, phase = self.state.case, self.state.phase
        self._request = " ".join([case.templates[phase], *_tell_fields(self.state, case.volunteered[phase])])
        self._feedback = f"A {phase} is waiting."
        self._history.append({"role": "user", "content": self._request})

    def _say(self, message: str) -> None:
        reply = _user_answer(self.state, message)
        self._history += [{"role": "assistant", "content": message}, {"role": "user", "content": reply}]
        self.status, self._feedback = "user_response", f"The {self.state.phase} answered."

    def _call(self, tool: str, arguments: JsonObject) -> None:
        phase, found = self.state.phase, None
        self.status, self._feedback = "tool_result", f"{tool} succeeded."
        if error := contract.find_call_error(tool, arguments):
            self._fail(error, f"The call failed the episode: {error.replace('_', ' ')}.")
        else:
            try:
                found = run_tool(self.state, tool, arguments)
            except Violation as violation:
                self._record_violation(violation.label, str(violation))
        outcome: JsonObject = {"tool": tool, "success": found is not None, "message": self._feedback}
        # Only checked arguments are echoed: others may nest too deeply to be sent back.
        checked = {} if error else {name: arguments[name] for name in contract.ARGUMENTS[tool]}
        self._trace.append({"step": len(self.actions), "phase": phase, "args": checked, **outcome})
        self._last_result = {**outcome, **(found or {})}
        self._results.append(self._last_result)
        if self.state.phase != phase:
            self._greet()

    def _record_violation(self, label: str, message: str) -> None:
        self._violations, self._feedback = [*dict.fromkeys([*self._violations, label])], message

    def _fail(self, label: str, message: str) -> None:
        self._record_violation(label, message)
        self.status = "failed"

    def observation(self) -> JsonObject:
        state, used = self.state, self.state.used
        choice = [contract.CHOICES_FIELD] if state.awaits_choice else []
        seller_agrees, buyer_agrees, _ = contract.TABLE_STEPS
        return FlatmateObservation(
            status=self.status,
            scenario_id=state.case.kind,
            phase=state.phase,
            last_user_message=self._history[-1]["content"],
            current_user_request=self._request,
            conversation_history=self._history,
            available_tools=[*contract.TOOLS[state.phase]],
            remaining_required_fields=[*state.unknown[state.phase], *choice],
            selected_posts=state.selected,
            prerequisites_satisfied={
                "details_stored": state.store_tool in used,
                "posts_searched": contract.SEARCH in used,
                "location_matched": contract.MATCH in used,
                "slots_checked": contract.CALENDAR in used or contract.TABLE_SLOTS in used,
                "buyer_confirmed": bool(state.agreed) or buyer_agrees in used,
                "poster_confirmed": contract.CONTACT in used or seller_agrees in used,
            },
            recent_tool_calls=[_summarize_call(call) for call in self._trace[-_RECENT_CALLS:]],
            tool_trace=self._trace,
            last_tool_result=self._last_result,
            tool_results=self._results,
            violations=self._violations,
            booked_visits=state.booked_visits,
            buyer_profile_stored=contract.STORE_BUYER in used,
            seller_profile_stored=contract.STORE_SELLER in used,
            step_reward=self._reward,
            total_reward=self._total,
            feedback_summary=self._feedback,
        ).model_dump()


def _summarize_call(call: JsonObject) -> JsonObject:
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
        args = _Reset.model_validate(arguments)
        kind = args.scenario_id or contract.KINDS[args.seed % len(contract.KINDS)]
        self._session = _Session(EpisodeState(draw_case(kind, args.seed)))
        self._state = FlatmateState(episode_id=f"{kind}-{args.seed}")
        return StepResult(self._session.observation())

    def step(self, action: FlatmateAction) -> StepResult:
        if self._session is None or self._session.is_over:
            raise RuntimeError("No episode is open: send a reset first.")
        reward = self._session.play(action)
        self._state.step_count += 1
        return StepResult(self._session.observation(), reward, self._session.is_over)

    def state(self) -> FlatmateState:
        return self._state


def _user_answer(state: EpisodeState, message: str) -> str:
    """Return the buyer's or seller's answer to a message, and record in the state what it settles."""
    sentences = (
        _answer_fields(state, message) + _answer_choice(state, message) + _answer_offer(state, message)
    )
    return " ".join(sentences) or state.case.templates["puzzled"]


def _tell_fields(state: EpisodeState, fields: list[str]) -> list[str]:
    return [state.case.templates[name].format(state.case.fields[state.phase][name]) for name in fields]


def _answer_fields(state: EpisodeState, message: str) -> list[str]:
    unknown = state.unknown[state.phase]
    named = [name for name in unknown if mentions(message, name) or mentions(message, name.replace("_", " "))]
    state.unknown[state.phase] = [name for name in unknown if name not in named]
    return _tell_fields(state, named)


def _answer_choice(state: EpisodeState, message: str) -> list[str]:
    wanted = state.case.wanted
    if not (state.awaits_choice and all(mentions(message, word) for word in ("which", *wanted))):
        return []
    state.has_chosen, state.selected = True, [*wanted]
    return [state.case.templates["choose"].format(" and ".join(wanted))]


def _answer_offer(state: EpisodeState, message: str) -> list[str]:
    named = {slot for _, slot in state.checked if mentions(message, slot)}
    if "confirm" not in message.lower() or not named or state.awaits_choice:
        return []
    state.offered |= named
    suitable = [slot for _, slot in state.open_visits if slot in named and slot in state.case.free_slots]
    if not suitable:
        return [state.case.templates["decline"]]
    state.agreed |= {visit for visit in state.open_visits if visit[1] == suitable[0]}
    return [state.case.templates["accept"].format(suitable[0])]
