"""What the first release's settings and CPU presets were. These are facts of the past: never edit them.

A setting that is not listed here is "newer". Its default is the first release's behaviour, and only presets
turn it on. Names are dotted, as in `grpo.beta`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from rollboard.backend.core.urls import is_address

_NAMES_BY_PREFIX = {
    "": """kind task preset name model tuning seed steps epochs endpoint endpoint_sessions trl
        endpoint_token_variable endpoint_timeout_seconds endpoint_retries endpoint_outage_seconds
        endpoint_replay endpoint_check_seconds""",
    "definition.": """scenarios system fields template history max_turns success actions unstable_fields
        raised_errors reward_weight null_rewards invalid_penalty turn_penalty success_bonus bonuses clip_min
        clip_max""",
    "dataset.": """source config split held_out held_out_share max_rows question_column answer_column
        solution_column schema_column system grader pattern json_schema""",
    "rollouts.": """mode max_turns turn_discount state_source state_episodes state_turns state_detours
        max_trajectory_tokens agent_client agent_concurrency agent_timeout_seconds""",
    "lora.": "rank alpha dropout target_modules",
    "grpo.": """prompts_per_step group_size learning_rate beta loss_type scale_rewards schedule
        warmup_fraction weight_decay adam_beta1 adam_beta2 max_grad_norm checkpoint_every keep_checkpoints""",
    "sampling.": "max_reply_tokens max_prompt_tokens temperature top_p top_k",
    "warm_start.": "source steps examples_per_step learning_rate",
    "evaluation.": """episodes validate_every validation_episodes held_out_curve policies fallback
        api_key_variable""",
    "compute.": """device dtype processes shared_prefixes batch_tokens quantization optimizer
        activation_checkpointing vllm vllm_url vllm_memory_share trust_remote_code""",
}
SETTINGS = frozenset(prefix + name for prefix, names in _NAMES_BY_PREFIX.items() for name in names.split())
_IN_EVERY_SPEC = frozenset(name for name in SETTINGS if not name.startswith("definition."))

_URL = "any URL"
_COLUMNS = (
    *("steps", "grpo.prompts_per_step", "grpo.group_size", "grpo.learning_rate", "sampling.max_reply_tokens"),
    *("warm_start.source", "warm_start.steps", "warm_start.examples_per_step", "warm_start.learning_rate"),
)
_ROWS = {
    "bank-calls": (40, 16, 12, 7e-5, 16, "expert", 20, 16, 5e-4),
    "audit": (40, 6, 8, 1e-4, 32, "expert", 40, 8, 5e-4),
    "flatmate": (30, 8, 8, 3e-5, 48, "expert", 44, 16, 1e-3),
    _URL: (20, 2, 8, 1e-4, 48, "random", 8, None, 3e-4),
}
_STORED_STATES = {
    "bank-calls": {"rollouts.mode": "states", "rollouts.state_episodes": 270},
    "flatmate": {"rollouts.mode": "states", "rollouts.state_episodes": 48, "rollouts.state_turns": 15},
}


def is_newer(name: str) -> bool:
    """Return whether the first release lacked this setting."""
    return name not in SETTINGS and not name.startswith("trl.")


def is_written_out(names: Collection[str]) -> bool:
    """Return whether these are a whole spec's settings, as stored or printed, less any deleted lines."""
    return len(_IN_EVERY_SPEC.intersection(names)) > len(_IN_EVERY_SPEC) / 2


def without_newer(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not is_newer(name)}


def first_preset(task: str, name: str, current: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task's preset as the first release had it, given its `current` values. The model is kept.

    Of a preset that is not recorded here, this is the current one without the newer settings.
    """
    task = _URL if is_address(task) else task
    if name != "cpu" or task not in _ROWS:
        return without_newer(current)
    row = dict(zip(_COLUMNS, _ROWS[task], strict=True))
    model = {key: value for key, value in current.items() if key == "model"}
    return {**model, **row, "grpo.beta": 0.05, **_STORED_STATES.get(task, {})}
