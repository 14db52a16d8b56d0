"""The engines that train in an interpreter of their own, Unsloth and AReaL: their defaults and their limits.

An engine takes fewer settings than the built-in one. A setting that it would ignore is *fixed*: the presets
give it the one value that describes what the engine does, and any other is refused. Names are dotted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.config.spec import GrpoSettings, RunSpec
from rollboard.backend.core.errors import BadInput

_SECTIONS = {"grpo": GrpoSettings(), "rollouts": RolloutSettings(), "compute": ComputeSettings()}
# Within those sections, a setting that is added later is fixed until it is listed.
_ALWAYS_TAKEN = """grpo.prompts_per_step grpo.group_size grpo.learning_rate grpo.scale_rewards grpo.schedule
    grpo.warmup_fraction grpo.weight_decay grpo.adam_beta1 grpo.adam_beta2 grpo.max_grad_norm
    grpo.checkpoint_every grpo.keep_checkpoints rollouts.scenarios rollouts.max_turns
    rollouts.max_trajectory_tokens rollouts.agent_concurrency rollouts.agent_timeout_seconds compute.device
    compute.shared_prefixes compute.batch_tokens compute.activation_checkpointing"""
_NEVER_TAKEN = {"evaluation.patience": None, "evaluation.held_out_curve": False}


@dataclass(frozen=True)
class Engine:
    title: str
    description: str
    packages: tuple[str, ...]  # What its interpreter must be able to import.
    takes: str  # Settings, beyond those that every engine takes.
    defaults: Mapping[str, Any]  # They replace the preset's.

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """The settings that cannot be changed, with their values."""
        taken = {*_ALWAYS_TAKEN.split(), *self.takes.split()}
        usual = {f"{section}.{name}": value for section, each in _SECTIONS.items() for name, value in each}
        usual |= {"tuning": "lora", **_NEVER_TAKEN}
        return {name: self.defaults.get(name, value) for name, value in usual.items() if name not in taken}


ENGINES = {
    "unsloth": Engine(
        "Unsloth",
        "Unsloth trains a LoRA adapter on a 4-bit model. It learns from single replies, so a task of several "
        "turns is played from stored states.",
        packages=("unsloth", "trl", "transformers", "peft", "torch"),
        takes="""grpo.beta grpo.loss_type rollouts.mode rollouts.prompt rollouts.state_source
            rollouts.state_episodes rollouts.state_turns rollouts.state_detours compute.dtype
            compute.quantization compute.optimizer compute.trust_remote_code""",
        # On a GPU it measures KL from the base model, so a usual weight would undo a warm start.
        defaults={
            "compute.quantization": "4bit",
            "compute.activation_checkpointing": True,
            "grpo.beta": 1e-3,
        },
    ),
    "areal": Engine(
        "AReaL",
        "AReaL trains every weight on half of the GPUs, while a CAMEL agent samples on the others. "
        "The agent solves a problem, then checks its answer.",
        packages=("areal", "camel", "sglang", "flash_attn", "transformers", "torch"),
        takes="rollouts.turn_discount compute.processes",
        defaults={
            "tuning": "full",
            "rollouts.mode": "agent",
            "rollouts.agent_client": "openai",  # It makes the same two calls, and needs no CAMEL here.
            "grpo.beta": 0.0,
            "grpo.keep_checkpoints": 3,
            "compute.processes": 2,
            "compute.activation_checkpointing": True,
        },
    ),
}


def engine_of(spec: RunSpec) -> Engine | None:
    """Return the engine that takes the run's GRPO steps, or None if it is the built-in one or none does."""
    return ENGINES.get(spec.engine) if spec.runs_grpo else None


def engine_preset(given: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a flat preset as the engine that `given` names needs it, or None if it names none."""
    if (engine := ENGINES.get(str(given.get("engine")))) is None or given.get("kind") == "eval":
        return None
    values = {name: value for name, value in preset.items() if not name.startswith("trl.")}
    if (given.get("engine"), given.get("task")) == ("unsloth", "math"):  # Its agent makes one call anyway.
        values |= {"rollouts.mode": "episodes", "rollouts.max_turns": 1}
    return {**values, **engine.fixed, **engine.defaults}


def check_engine(spec: RunSpec, task_turns: int) -> None:
    """Raise BadInput if the spec's engine cannot train it. `task_turns` is the task's own turn limit."""
    if (engine := engine_of(spec)) is None:
        return
    if spec.engine == "areal":
        _check_areal(spec)
    elif spec.rollouts.mode == "agent":
        raise BadInput("rollouts.mode: Unsloth cannot train an agent program. Use the engine trl.")
    elif has_several_turns(spec, task_turns):
        raise BadInput(
            f"rollouts.mode: Unsloth trains on single replies, and {spec.task} has several turns. Set it to "
            "states if the task has them, set rollouts.max_turns to 1, or use the engine trl."
        )
    for name, value in engine.fixed.items():
        section, _, field = name.rpartition(".")
        if getattr(getattr(spec, section) if section else spec, field) != value:
            shown = "empty" if value is None else str(value).lower()
            raise BadInput(f"{name}: with {engine.title} it must be {shown}. Leave it out, or use trl.")
    if spec.trl:
        raise BadInput(f"trl: these fields do not reach {engine.title}. Remove them, or use the engine trl.")


def has_several_turns(spec: RunSpec, task_turns: int) -> bool:
    """Return whether a training episode may ask the model for more than one reply."""
    return spec.rollouts.mode != "states" and (spec.rollouts.max_turns or task_turns) > 1


def _check_areal(spec: RunSpec) -> None:
    if spec.task != "math":
        raise BadInput("engine: AReaL trains the task math alone. Give it your problems with dataset.source.")
    if spec.compute.device == "cpu":
        raise BadInput("compute.device: AReaL trains only on GPUs.")
    if (gpus := spec.compute.processes) < 2:
        raise BadInput("compute.processes: AReaL needs a GPU to train on and another to sample on.")
    if spec.grpo.prompts_per_step % (gpus // 2):
        raise BadInput(f"grpo.prompts_per_step: must be a multiple of the {gpus // 2} GPUs that train.")
    if spec.grpo.scale_rewards == "batch":
        raise BadInput("grpo.scale_rewards: AReaL's groups are scored one by one. Use group or none.")
    if spec.sampling.top_k:
        raise BadInput("sampling.top_k: AReaL's client has none. Set it to 0.")
