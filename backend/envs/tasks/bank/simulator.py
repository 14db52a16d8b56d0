"""The `bank` environment: one caller, one action."""

import json
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.bank.callers import TOOL_FOR, Intent, load_utterances

_TOOL_RESULTS = {
    "check_balance": "The balance was read to the caller.",
    "freeze_card": "The card is frozen and a new one is on its way.",
    "dispute_charge": "A dispute was opened for the charge.",
}


class BankAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    message: str = Field(
        description='JSON text: {"tool": NAME} calls a tool, {"say": TEXT} speaks.',
        examples=[json.dumps({"tool": tool}) for tool in _TOOL_RESULTS],
    )
    metadata: JsonObject = {}

    @field_validator("message")
    @classmethod
    def _speaks_or_calls_a_tool(cls, message: str) -> str:
        match json.loads(message):
            case {"tool": str(tool)} if tool in _TOOL_RESULTS:
                return message
            case {"tool": tool}:
                raise ValueError(f"there is no tool {json.dumps(tool)}")
            case {"say": str()}:
                return message
        raise ValueError('the action needs a "tool" or a "say"')


class BankObservation(BaseModel):
    caller: str
    status: Literal["waiting", "resolved", "unresolved"]
    tool_result: str | None = None


class BankState(BaseModel):
    episode_id: str | None = None
    step_count: int = 0


class _Reset(BaseModel):
    seed: int = 0
    intent: Intent | None = None
    split: Split = "train"


class BankSimulator:
    """A caller asks for a balance, reports a lost card or disputes a charge. The right tool earns 1."""

    action_type = BankAction
    observation_type = BankObservation

    def __init__(self) -> None:
        self._state = BankState()
        self._needed_tool: str | None = None

    def reset(self, arguments: JsonObject) -> StepResult:
        call = _Reset.model_validate(arguments)
        intent = call.intent or list(TOOL_FOR)[call.seed % len(TOOL_FOR)]
        choices = load_utterances(intent, call.split)
        self._needed_tool = TOOL_FOR[intent]
        self._state = BankState(episode_id=f"{call.split}-{intent}-{call.seed}")
        waiting = BankObservation(caller=choices[call.seed % len(choices)], status="waiting")
        return StepResult(waiting.model_dump(exclude_none=True))

    def step(self, action: BankAction) -> StepResult:
        if self._needed_tool is None:
            raise RuntimeError("No call is open: send a reset first.")
        tool = json.loads(action.message).get("tool")
        resolved = tool == self._needed_tool
        self._needed_tool = None
        self._state.step_count += 1
        answer = BankObservation(
            caller="Thank you, that is what I needed." if resolved else "That is not what I called about.",
            status="resolved" if resolved else "unresolved",
            tool_result=_TOOL_RESULTS.get(tool),
        )
        return StepResult(answer.model_dump(exclude_none=True), reward=float(resolved), done=True)

    def state(self) -> BankState:
        return self._state
