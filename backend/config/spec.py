"""`RunSpec`, the one description of a run, and its smaller sections."""

from typing import Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from rollboard.backend.config.base import MAX_REPLIES_PER_STEP, MAX_STEPS, Line, Settings, TemplateArguments
from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.definition import TaskDefinition
from rollboard.backend.config.evaluation import EvaluationSettings
from rollboard.backend.config.judge import JudgeSettings
from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.config.warm_start import WarmStartSettings
from rollboard.backend.core.urls import http_url, is_address

SCRIPTED_POLICIES = ("expert", "random")
REPLAYED_STATES = 16  # In each of `grpo.updates_per_step` after the first.
NAMED_POLICIES = (*SCRIPTED_POLICIES, "base")
MAX_CHECK_SECONDS = 600
_OUTAGE_SECONDS = {"train": 1800.0, "eval": 30.0}


class LoraSettings(Settings):
    """The LoRA adapter that is trained when `tuning` is lora."""

    rank: int = Field(
        16, ge=1, le=1024, description="Size of the adapter. Higher can learn more and costs more."
    )
    alpha: int = Field(
        32, ge=1, le=4096, description="Scales the adapter by alpha / rank. Twice the rank is usual."
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on the adapter's input while training.")
    target_modules: list[Line] = Field(
        [],
        max_length=64,
        description="Layers to adapt, such as q_proj and v_proj. Empty means every linear layer "
        "but the output's, which cannot be adapted.",
    )


class GrpoSettings(Settings):
    """GRPO's batch, loss and optimiser, and how often checkpoints are saved."""

    prompts_per_step: int = Field(8, ge=1, le=1024, description="Scenarios played in each step.")
    group_size: int = Field(
        4,
        ge=2,
        le=256,
        description="Tries at each scenario. GRPO learns from the differences within a group.",
    )
    refills: int = Field(
        0,
        ge=0,
        le=32,
        description="Replace groups that teach nothing with new cases, up to this many batches a step.",
    )
    updates_per_step: int = Field(
        1,
        ge=1,
        le=64,
        description="Under credit by state: one update on the batch, and the rest on earlier states.",
    )
    learning_rate: float = Field(1e-5, gt=0, le=1, description="AdamW's step size.")
    beta: float = Field(
        0.04, ge=0, le=100, description="Weight of the KL penalty. At 0 KL is neither computed nor shown."
    )
    loss_type: Literal["dapo", "grpo", "dr_grpo"] = Field(
        "dapo",
        description="Average the loss over all tokens (dapo), by reply (grpo) or by a constant (dr_grpo).",
    )
    scale_rewards: Literal["group", "batch", "none"] = Field(
        "group",
        description="Divide advantages by the spread of rewards in the group, in the batch, or not at all.",
    )
    schedule: Literal["constant", "linear", "cosine"] = Field(
        "constant", description="How the learning rate falls over the run."
    )
    warmup_fraction: float = Field(
        0.0, ge=0, lt=1, description="Share of the steps in which the rate rises from 0."
    )
    weight_decay: float = Field(0.0, ge=0, le=10, description="AdamW's weight decay.")
    adam_beta1: float = Field(0.9, ge=0, lt=1, description="AdamW's decay of the mean gradient.")
    adam_beta2: float = Field(0.999, ge=0, lt=1, description="AdamW's decay of the squared gradient.")
    max_grad_norm: float = Field(1.0, gt=0, description="Larger gradients are scaled down to this norm.")
    checkpoint_every: int = Field(25, ge=1, le=MAX_STEPS, description="Steps between checkpoints.")
    keep_checkpoints: int | None = Field(
        None, ge=1, le=MAX_STEPS, description="Older checkpoints than this many are deleted. Empty keeps all."
    )

    @model_validator(mode="after")
    def _check_step_size(self) -> Self:
        if self.prompts_per_step * self.group_size > MAX_REPLIES_PER_STEP:
            raise ValueError(f"prompts_per_step times group_size must be at most {MAX_REPLIES_PER_STEP}")
        return self


class SamplingSettings(Settings):
    """How a model's replies are sampled, and how long prompts and replies may be."""

    max_reply_tokens: int = Field(128, ge=1, le=32768, description="A reply is cut off at this length.")
    max_prompt_tokens: int | None = Field(
        None,
        ge=1,
        le=10**7,
        description="A longer prompt ends its episode; none is ever cut. Empty means the model's context.",
    )
    temperature: float = Field(
        1.0,
        ge=0.01,
        le=10,
        description="Higher explores more. In an evaluation it stands for evaluation.temperature.",
    )
    top_p: float = Field(1.0, gt=0, le=1, description="Sample from the likeliest tokens that add up to this.")
    top_k: int = Field(
        0, ge=0, le=1_000_000, description="Sample from this many likeliest tokens. 0 means all."
    )
    chat_template_kwargs: TemplateArguments = Field(
        {}, description='Arguments for the chat template, such as {"enable_thinking": false}.'
    )


class RunSpec(Settings):
    """Every setting of one training or evaluation run.

    The launch form, spec files, the command line and the API all follow from these fields, so a new setting
    is added here or in a section. Make one with `build_spec`, which applies the task's preset and words
    errors for users. A spec is frozen, and is stored with its run and shown to others, so it never holds a
    secret: only the name of an environment variable that does.

    Validation covers the values alone. `config.checks` and the runner's admission decide whether it can run.
    """

    kind: Literal["train", "eval"] = Field("train", description="Train and then evaluate, or only evaluate.")
    task: Line = Field(
        description="What to learn: a bundled task's name, an OpenEnv server's URL, "
        "or FILE:NAME from the tasks folder."
    )
    preset: Literal["cpu", "gpu"] = Field(
        "cpu", description="The task's values for settings that are left out."
    )
    name: Line | None = Field(None, description="A label for the run. Empty makes one up.")
    model: Line = Field(description="A Hub name, a folder on the runner, or an earlier run's id or name.")
    tuning: Literal["lora", "full"] = Field("lora", description="Train a LoRA adapter, or every weight.")
    engine: Literal["trl", "unsloth", "areal"] = Field(
        "trl",
        description="What takes the GRPO steps: the built-in TRL, or Unsloth or AReaL in its own Python.",
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the adapter, the order of scenarios and sampling."
    )
    steps: int | None = Field(
        None, ge=0, le=MAX_STEPS, description="Length in optimiser steps. 0 is the warm start alone."
    )
    epochs: float | None = Field(
        None, gt=0, le=10_000, description="Length in passes over the training scenarios."
    )

    endpoint: Line | None = Field(
        None, description="An OpenEnv server to use instead of the task's bundled environment."
    )
    endpoint_sessions: int | None = Field(
        None, ge=1, le=256, description="Most sessions to hold at once. Empty means what the preflight finds."
    )
    endpoint_token_variable: Line | None = Field(
        None, description="Name of the runner's environment variable that holds the endpoint's bearer token."
    )
    endpoint_timeout_seconds: float = Field(
        60.0, ge=0.05, le=3600, description="How long the server has for each answer."
    )
    code_timeout_seconds: float = Field(
        300.0,
        ge=0.05,
        le=86400,
        description="How long one call of your own function, or of a judge's server, may take.",
    )
    endpoint_retries: int = Field(
        4, ge=0, le=20, description="Further tries, each a replay from reset, before an episode is unscored."
    )
    endpoint_outage_seconds: float | None = Field(
        None,
        ge=1,
        le=7 * 86400,
        description="How long to pause for a server that is down. "
        "Empty means 30 minutes for training and 30 s for an evaluation.",
    )
    endpoint_replay: bool = Field(
        True,
        description="Where the server replays, score equal replies once and share few sessions by replaying. "
        "Turn it off if steps are slow or cost money.",
    )
    endpoint_check_seconds: float = Field(
        22.0, ge=1, le=MAX_CHECK_SECONDS, description="The most that the preflight may take."
    )

    definition: TaskDefinition | None = Field(None, description="How a URL becomes a task.")
    dataset: DatasetSettings = DatasetSettings()
    judge: JudgeSettings = JudgeSettings()
    rollouts: RolloutSettings = RolloutSettings()
    lora: LoraSettings = LoraSettings()
    grpo: GrpoSettings = GrpoSettings()
    sampling: SamplingSettings = SamplingSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    compute: ComputeSettings = ComputeSettings()
    trl: dict[Line, JsonValue] = Field(
        {},
        max_length=100,
        description="Other fields of TRL's GRPOConfig. One that would have no effect is refused.",
    )

    @field_validator("task", "endpoint")
    @classmethod
    def _check_address(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is not None and (info.field_name == "endpoint" or is_address(value)):
            http_url(value)
        return value

    @property
    def server(self) -> str | None:
        """The address of the server that episodes are played on; None for the task's bundled environment."""
        return self.endpoint or (self.task if is_address(self.task) else None)

    @property
    def runs_grpo(self) -> bool:
        """Whether the run takes any GRPO step. An evaluation takes none, and nor does a warm start alone."""
        return self.kind == "train" and self.steps != 0

    @property
    def uses_stored_states(self) -> bool:
        """Whether training plays single moves from stored states instead of whole episodes."""
        return self.runs_grpo and self.rollouts.mode == "states"

    @property
    def outage_seconds(self) -> float:
        """How long to wait for a server that is down, with the default for this kind of run filled in."""
        return self.endpoint_outage_seconds or _OUTAGE_SECONDS[self.kind]

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        policies = self.evaluation.policies
        if self.definition is not None and not is_address(self.task):
            raise ValueError(
                "definition: only a task that is a URL has one; a bundled task has its own rules"
            )
        if self.definition is not None and not (self.definition.pays or self.judge.is_on):
            raise ValueError(
                "definition: with reward_weight at 0 nothing is paid; add success_bonus or bonuses"
            )
        if self.dataset.grader == "judge" and not self.judge.is_on:
            raise ValueError("judge.model, judge.rubric: the grader judge needs both")
        if self.kind == "train" and (self.steps is None) == (self.epochs is None):
            raise ValueError("steps, epochs: give exactly one of the two")
        if self.kind == "train" and self.steps == 0 and self.warm_start.source == "none":
            raise ValueError("steps: 0 is the warm start alone, so it needs a warm_start.source")
        if (
            self.runs_grpo
            and self.grpo.beta
            and (self.rollouts.credit == "state" or self.rollouts.expert_joins)
        ):
            # TRL's estimate of KL holds only for tokens that the policy sampled, and is huge for others.
            name = "expert_joins" if self.rollouts.expert_joins else "credit"
            raise ValueError(
                f"rollouts.{name}: it trains on replies that the model did not sample, and KL cannot be "
                "measured on those. Set grpo.beta to 0"
            )
        if self.runs_grpo and self.rollouts.search_rounds and self.judge.is_on and self.judge.mode == "rank":
            raise ValueError(
                "rollouts.search_rounds: each round would be ranked apart. Set judge.mode to score"
            )
        if self.runs_grpo and self.grpo.updates_per_step > 1 and self.rollouts.credit != "state":
            raise ValueError("grpo.updates_per_step: more than one needs rollouts.credit set to state")
        if self.kind == "train" and policies:
            raise ValueError("evaluation.policies: a training run evaluates its own; leave this out")
        if self.kind == "eval" and not policies:
            raise ValueError("evaluation.policies: name at least one, such as expert or base")
        if len(set(policies)) < len(policies):
            raise ValueError("evaluation.policies: name each policy once")
        return self

    def total_steps(self, train_scenarios: int) -> int:
        """Return the run's length in optimiser steps, converting from `epochs` if needed."""
        if self.steps is not None:
            return self.steps
        # TRL drops the scenarios that do not fill an epoch's last step.
        return max(1, round((self.epochs or 0) * (train_scenarios // self.grpo.prompts_per_step)))
