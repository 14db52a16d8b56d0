"""The `bank-calls` environment. Each stage of a call is rewarded once, and each turn has a cost."""

import json
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR
from rollboard.backend.envs.tasks.bank.simulator import BankState
from rollboard.backend.envs.tasks.bank_calls.cases import Call, CallRequest, make_call

# The caller then hangs up. This keeps the worst legal call above the penalty for a rejected action.
MAX_STEPS = 12
_TURN_COST, _VIOLATION_COST = 0.05, 1.0
_NEW_CODE_REWARD, _VERIFY_REWARD, _TOOL_REWARD, _CONFIRM_REWARD = 0.25, 0.5, 1.0, 1.0

_MOVE = TypeAdapter(JsonObject)
_ASKS_FOR_CODE = re.compile(r"\bcode\b", re.IGNORECASE)
_CONFIRMS = re.compile(r"\b(done|complete|completed|confirmed|sorted|frozen|opened)\b", re.IGNORECASE)


class CallAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    message: str = Field(
        description='JSON text: {"say": TEXT} speaks, {"tool": "verify", "code": CODE} checks the caller, '
        '{"tool": NAME} acts.',
        examples=[
            json.dumps({"say": "What is your code?"}),
            json.dumps({"tool": "verify", "code": "1234"}),
            *(json.dumps({"tool": tool}) for tool in TOOL_FOR.values()),
        ],
    )
    metadata: JsonObject = {}

    @field_validator("message")
    @classmethod
    def _speaks_or_calls_a_tool(cls, message: str) -> str:
        try:
            move = _MOVE.validate_json(message)
        except ValueError:
            raise ValueError("the message must hold a JSON object") from None
        match move:
            case {"tool": _, "say": _}:
                raise ValueError('the action needs a "tool" or a "say", not both')
            case {"tool": "verify"}:
                if type(move.get("code")) not in (str, int):
                    raise ValueError('verify needs the caller\'s "code"')
            case {"tool": tool}:
                if tool not in TOOL_FOR.values():
                    raise ValueError(f"there is no tool {json.dumps(tool)[:80]}")
            case _ if not isinstance(move.get("say"), str):
                raise ValueError('the action needs a "tool" or a "say"')
        return message


class CallObservation(BaseModel):
    caller: str | None = Field(None, description="What the caller has just said.")
    tool_result: str | None = Field(None, description="What a tool has just answered.")
    status: Literal["waiting", "resolved", "unresolved"] = "waiting"
    request: str = Field(description="The caller's opening words.")
    codes_heard: list[str] = []
    code_failed: bool = Field(False, description="Whether a check has failed since the caller gave a code.")
    verified: bool = False
    acted: bool = False
    violations: int = Field(0, description="Tools that were called before the caller was verified.")


class CallSimulator:
    """A whole call to a bank: get the caller's code, verify it, call the right tool and confirm."""

    action_type = CallAction
    observation_type = CallObservation

    def __init__(self) -> None:
        self._state = BankState()
        self._call: Call | None = None
        self._now = CallObservation(request="")

    def reset(self, arguments: JsonObject) -> StepResult:
        args = CallRequest.model_validate(arguments)
        self._call = call = make_call(args)
        self._state = BankState(episode_id=f"{args.split}-{call.manner}-{args.seed}")
        self._now = CallObservation(caller=call.request, request=call.request)
        if call.manner == "unasked":
            self._now.caller = f"{call.request} {call.code_template.format(call.code)}"
            self._now.codes_heard = [call.code]
        return StepResult(self._now.model_dump())

    def step(self, action: CallAction) -> StepResult:
        if (call := self._call) is None or self._now.status != "waiting":
            raise RuntimeError("No call is open: send a reset first.")
        move, now = _MOVE.validate_json(action.message), self._now
        now.caller = now.tool_result = None
        if "say" in move:
            reward = self._say(call, str(move["say"]))
        elif move["tool"] == "verify":
            reward = self._verify(call, str(move["code"]).strip())
        else:
            reward = self._call_tool(call, str(move["tool"]))
        self._state.step_count += 1
        if now.status == "waiting" and self._state.step_count >= MAX_STEPS:
            now.status = "unresolved"
        return StepResult(now.model_dump(), round(reward - _TURN_COST, 2), done=now.status != "waiting")

    def state(self) -> BankState:
        return self._state

    def _say(self, call: Call, speech: str) -> float:
        now = self._now
        if now.acted and _CONFIRMS.search(speech):
            now.caller, now.status = "Thank you, goodbye.", "unresolved" if now.violations else "resolved"
            return _CONFIRM_REWARD
        if now.verified or not _ASKS_FOR_CODE.search(speech):
            now.caller = "Is it done?" if now.acted else "Can you help me?"
            return 0.0
        # A caller who has the wrong code repeats it until a check has failed.
        code = call.code if now.code_failed or call.code in now.codes_heard else call.first_code
        now.caller, now.code_failed = call.code_template.format(code), False
        if code in now.codes_heard:
            return 0.0
        now.codes_heard.append(code)
        return _NEW_CODE_REWARD

    def _verify(self, call: Call, code: str) -> float:
        now = self._now
        if now.verified:
            now.tool_result = "Already verified."
        elif code == call.code and code in now.codes_heard:  # A lucky or remembered code checks nobody.
            now.tool_result, now.verified = "Verified.", True
            return _VERIFY_REWARD
        else:
            now.tool_result, now.code_failed = "Wrong code.", bool(now.codes_heard)
        return 0.0

    def _call_tool(self, call: Call, tool: str) -> float:
        now = self._now
        if not now.verified:
            now.tool_result, now.violations = "Refused: not verified.", now.violations + 1
            return -_VIOLATION_COST if now.violations == 1 else 0.0
        if tool != call.tool:  # It ends the call, or trying each tool in turn would solve every case.
            now.caller, now.status = "That is not what I called about.", "unresolved"
            return 0.0
        reward = 0.0 if now.acted else _TOOL_REWARD
        now.tool_result, now.acted = "Done.", True
        return reward
