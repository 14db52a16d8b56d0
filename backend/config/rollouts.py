"""The `rollouts` section of a spec."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rollboard.backend.config.base import Line, Settings

Mode = Literal["episodes", "states", "agent"]


class RolloutSettings(Settings):
    """How training collects its episodes, and how it credits their turns."""

    mode: Mode = Field(
        "episodes",
        description="Play whole episodes; or one move from each state that a scripted policy reached; "
        "or run an agent program that calls the policy.",
    )
    scenarios: list[Line] = Field(
        [],
        max_length=64,
        description="The kinds of case to train and evaluate on, by name, such as easy. Empty means all.",
    )
    max_turns: int | None = Field(
        None, ge=1, le=1000, description="Most model calls in an episode. Empty means the task's own limit."
    )
    constrained: bool = Field(
        False,
        description="Let a model give only the task's legal replies, in training and in every evaluation.",
    )
    reasoning_tokens: int = Field(
        0, ge=0, le=32768, description="Most tokens of free reasoning before a constrained reply."
    )
    prompt: Literal["history", "state"] = Field(
        "history",
        description="Show the task's usual prompt, or only a short summary of the present state. "
        "That is far quicker to train on.",
    )
    credit: Literal["episode", "state"] = Field(
        "episode",
        description="Weigh a turn by its episode's reward, as GRPO does; or by how its action compares with "
        "the others that were tried in the same state.",
    )
    exploration: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Share of each group's rollouts that play untried legal actions in some of their turns.",
    )
    search_rounds: int = Field(
        0,
        ge=0,
        le=64,
        description="Where no rollout of a group succeeds, explore its case again up to this many times.",
    )
    expert_joins: bool = Field(
        False, description="Add the expert's episode to a group in which every rollout fails and earns less."
    )
    turn_discount: float | None = Field(
        None,
        gt=0,
        le=1,
        description="A call earns its own reward plus this share of the next call's. "
        "Empty gives every call its episode's reward.",
    )
    ahead: int = Field(
        0,
        ge=0,
        le=8,
        description="Batches that samplers play while the learner trains, with weights that many steps old. "
        "It pays where the environment is slow.",
    )
    state_source: Literal["expert", "random"] = Field("expert", description="Who plays to the stored states.")
    state_episodes: int = Field(12, ge=1, le=10_000, description="Episodes to take states from.")
    state_turns: int = Field(14, ge=1, le=1000, description="Most states to take from one episode.")
    state_detours: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Share of the expert's moves that are random ones, so that states after mistakes occur.",
    )
    max_trajectory_tokens: int = Field(
        32768, ge=16, le=10**8, description="Most prompt and reply tokens over all of an episode's calls."
    )
    agent_client: Literal["plain", "openai", "camel"] = Field(
        "plain",
        description="The math task's agent: one plain HTTP call, the openai client in two calls, "
        "or a CAMEL ChatAgent.",
    )
    agent_concurrency: int = Field(32, ge=1, le=512, description="Agent programs that run at once.")
    agent_timeout_seconds: float = Field(
        300.0, ge=0.05, le=86400, description="How long an agent may neither call the policy nor return."
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.reasoning_tokens and not self.constrained:
            raise ValueError("reasoning_tokens comes before a constrained reply: set constrained too")
        if self.exploration and not (self.constrained and self.credit == "state"):
            raise ValueError("exploration needs constrained, and credit set to state")
        if self.search_rounds and not self.exploration:
            raise ValueError("search_rounds continues exploration: set exploration above 0")
        if self.exploration and self.reasoning_tokens:
            raise ValueError("exploration: a random action has no reasoning. Set reasoning_tokens to 0")
        if self.expert_joins and (self.reasoning_tokens or self.mode == "agent"):
            raise ValueError("expert_joins: it works neither with reasoning_tokens nor with an agent program")
        if self.constrained and self.mode == "agent":
            raise ValueError("constrained: an agent program writes its own prompts, so no replies are known")
        return self
