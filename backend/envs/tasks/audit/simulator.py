"""The `audit` environment: one account, one decision."""

from pydantic import BaseModel, ConfigDict, Field

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.envs.environment import StepResult
from rollboard.backend.envs.tasks.audit.cases import Case, CaseRequest, Decision, Tier, make_case

_FIELD_REWARDS = {"action_type": 0.4, "target_id": 0.3, "regulation_citation": 0.3}


class AuditAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action_type: Decision
    target_id: str = Field(description="A transaction's id, or the account's to approve it.")
    regulation_citation: str = Field(description="A regulation's id.")
    metadata: JsonObject = {}


class AuditObservation(BaseModel):
    transactions: list[JsonObject]
    account_metadata: JsonObject
    retrieved_regs: str | list[str]
    fields_right: dict[str, bool] = Field({}, description="For each field of the action, after the step.")


class AuditState(BaseModel):
    episode_id: str | None = None
    step_count: int = 0
    current_tier: Tier | None = None


def _observation(case: Case, fields_right: dict[str, bool]) -> JsonObject:
    return AuditObservation(
        transactions=case.transactions,
        account_metadata=case.account,
        retrieved_regs=case.regulations,
        fields_right=fields_right,
    ).model_dump()


class AuditSimulator:
    """Flag a transaction, ask about one or approve the account, and cite one of the invented regulations."""

    action_type = AuditAction
    observation_type = AuditObservation

    def __init__(self) -> None:
        self._state = AuditState()
        self._case: Case | None = None

    def reset(self, arguments: JsonObject) -> StepResult:
        args = CaseRequest.model_validate(arguments)
        self._case = case = make_case(args)
        self._state = AuditState(episode_id=f"{args.split}-{case.tier}-{args.seed}", current_tier=case.tier)
        return StepResult(_observation(case, {}))

    def step(self, action: AuditAction) -> StepResult:
        case, self._case = self._case, None
        if case is None:
            raise RuntimeError("No case is open: send a reset first.")
        self._state.step_count += 1
        right = {name: getattr(action, name).strip().upper() == case.answer[name] for name in _FIELD_REWARDS}
        reward = sum(weight for name, weight in _FIELD_REWARDS.items() if right[name])
        return StepResult(_observation(case, right), round(float(reward), 2), done=True)

    def state(self) -> AuditState:
        return self._state
