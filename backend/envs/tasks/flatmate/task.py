"""The `flatmate` Task: its scenarios and presets, with the functions from the modules beside it."""

from rollboard.backend.core.episodes import JsonObject, Scenario, Split
from rollboard.backend.envs.environment import HungUp, Refusal
from rollboard.backend.envs.parsing import has_json_object
from rollboard.backend.envs.presets import CPU_MODEL, GPU_PRESET
from rollboard.backend.envs.task import Suspicion, Task
from rollboard.backend.envs.tasks.flatmate.contract import KINDS, FlatmateAction, find_call_error
from rollboard.backend.envs.tasks.flatmate.expert import empty_reply, expert, junk_reply, random_reply
from rollboard.backend.envs.tasks.flatmate.observations import stable_part
from rollboard.backend.envs.tasks.flatmate.pools import SEEDS_PER_SPLIT, SPLITS
from rollboard.backend.envs.tasks.flatmate.prompt import parse, prompt
from rollboard.backend.envs.tasks.flatmate.rewards import EPISODE_REWARDS, MOVE_REWARDS, columns, success
from rollboard.backend.envs.tasks.flatmate.simulator import FlatmateSimulator


def _scenarios(split: Split, count: int) -> list[Scenario]:
    """Interleave the kinds of scenario, so that the first few cases are balanced too."""
    first_seed = SEEDS_PER_SPLIT * SPLITS.index(split)
    kinds = [KINDS[number % len(KINDS)] for number in range(count)]
    return [
        Scenario(name=kind, seed=seed, reset_arguments={"scenario_id": kind})
        for seed, kind in enumerate(kinds, first_seed)
    ]


def _suspicion(failure: Refusal | HungUp, action: JsonObject, _observation: JsonObject) -> Suspicion:
    try:
        sent = FlatmateAction.model_validate(action)
    except ValueError:
        return "certain" if failure.names_action else "strong"
    if sent.action_type == "tool_call" and find_call_error(sent.tool_name or "", sent.tool_arguments or {}):
        return "strong"
    return "none"


FLATMATE = Task(
    name="flatmate",
    description="A flat-share broker interviews a buyer, searches posts and books visits "
    "that both sides have agreed to, in 9 to 15 turns.",
    simulator=FlatmateSimulator,
    train=_scenarios("train", 96),
    validation=_scenarios("validation", 12),
    held_out=_scenarios("held_out", 168),
    max_turns=20,
    prompt=prompt,
    parse=parse,
    suspicion=_suspicion,
    stable_part=stable_part,
    is_complete=has_json_object,
    rewards=EPISODE_REWARDS,
    move_rewards=MOVE_REWARDS,
    success=success,
    columns=columns,
    random_reply=random_reply,
    junk_reply=junk_reply,
    empty_reply=empty_reply,
    expert=expert,
    presets={
        "cpu": {
            "model": CPU_MODEL,
            "steps": 16,
            # The warm start gets most states right and a few always wrong. Both kinds of group would tie.
            "rollouts": {
                "mode": "states",
                "state_episodes": 48,
                "state_turns": 15,
                "expert_joins": True,
                "credit": "state",
            },
            "grpo": {
                "prompts_per_step": 12,
                "group_size": 4,
                "refills": 1,
                # Mending one side of a decision breaks the other, unless both are trained on again.
                "updates_per_step": 4,
                "learning_rate": 3e-4,
                "schedule": "linear",
                "adam_beta1": 0.6,
                "beta": 0.0,
            },
            "evaluation": {"validate_every": 4},
            "sampling": {"max_reply_tokens": 48},
            "warm_start": {"source": "expert", "steps": 44, "examples_per_step": 16, "learning_rate": 1e-3},
        },
        "gpu": {
            "model": GPU_PRESET["model"],
            "steps": 30,
            "rollouts": {"mode": "states", "state_source": "expert", "state_episodes": 12, "state_turns": 14},
            "lora": {"rank": 16, "alpha": 32, "dropout": 0.05},
            "grpo": {"group_size": 4, "learning_rate": 1e-5},
            "sampling": {"max_reply_tokens": 160, "max_prompt_tokens": 1536},
            "warm_start": {"source": "expert", "steps": 44, "examples_per_step": 16},
            "compute": GPU_PRESET["compute"],
        },
    },
)
