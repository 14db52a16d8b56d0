"""Recipes of other tools than TRL. They share some keys with TRL's, and would be misread as one of those.

axolotl trains with TRL, so its recipe is restated in TRL's keys. The others are refused by name.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rollboard.backend.core.errors import BadInput

_TELLTALE_KEYS = {
    "verl": {"actor_rollout_ref"},
    "AReaL": {"gconfig", "allocation_mode"},
    "ms-swift": {"rlhf_type", "train_type", "tuner_type"},
    "LLaMA-Factory": {"finetuning_type"},
    "OpenRLHF": {"pretrain", "n_samples_per_prompt"},
}
_AXOLOTL_KEYS = {
    "base_model": "model_name_or_path",
    "micro_batch_size": "per_device_train_batch_size",
    "num_epochs": "num_train_epochs",
    "lr_scheduler": "lr_scheduler_type",
    "optimizer": "optim",
    "revision_of_model": "model_revision",
}
_DATASET_KEYS = {"path": "dataset_name", "name": "dataset_config", "split": "dataset_train_split"}
# Where they differ from TRL's.
_AXOLOTL_DEFAULTS = {
    "per_device_train_batch_size": 1,
    "num_train_epochs": 1.0,
    "lr_scheduler_type": "cosine",
    "lora_dropout": 0.0,
}
_AXOLOTL_WARMUP, _AXOLOTL_MAX_WARMUP_STEPS = 0.03, 100


class Restated(NamedTuple):
    """A recipe in TRL's keys."""

    tool: str
    values: dict[str, Any]
    written_as: dict[str, str]  # The file's own key, where it differs.
    defaults: dict[str, Any]  # The tool's own, to go over TRL's.
    dropped: dict[str, str]  # Why a key has no setting, where there is more to say than that.


def restate(recipe: dict[str, Any], known: Collection[str]) -> Restated:
    """Return a recipe in TRL's keys, which are `known`. Raises BadInput for one that would be misread."""
    if "base_model" in recipe and recipe.keys() & {"rl", "trl", "datasets", "adapter", "micro_batch_size"}:
        return _from_axolotl(recipe)
    for tool, keys in _TELLTALE_KEYS.items():
        if found := recipe.keys() & keys:
            raise BadInput(
                f"it is a recipe for {tool}, as {min(found)} shows. Only TRL's and axolotl's are read."
            )
    for section, values in recipe.items():
        if section in known or section.endswith("kwargs") or not isinstance(values, Mapping):
            continue
        if hidden := [key for key in values if key in known and key not in recipe]:
            raise BadInput(
                f"it sets {hidden[0]} under {section[:60]!r}, where TRL would not read it. "
                "Move the trainer's settings to the top level."
            )
    return Restated("TRL", recipe, {}, {}, {})


def _from_axolotl(recipe: dict[str, Any]) -> Restated:
    if recipe.get("rl") != "grpo":
        raise BadInput(
            "it is an axolotl recipe without `rl: grpo`, so it describes another kind of training."
        )
    restated = Restated(
        "axolotl", {}, {}, dict(_AXOLOTL_DEFAULTS), {"rl": "Rollboard always trains with GRPO."}
    )

    def put(key: str, value: object, written_as: str) -> None:
        if key in restated.values:
            first = restated.written_as[key]
            raise BadInput(f"it is an axolotl recipe that sets both {first} and {written_as}. Keep one.")
        restated.values[key], restated.written_as[key] = value, written_as

    for key, value in recipe.items():
        if key == "trl" and isinstance(value, Mapping):
            for inner, each in value.items():
                put(str(inner), each, f"trl.{inner}")
        elif (
            key == "datasets"
            and isinstance(value, list)
            and len(value) == 1
            and isinstance(value[0], Mapping)
        ):
            for inner, each in value[0].items():
                put(_DATASET_KEYS.get(inner, f"datasets.{inner}"), each, f"datasets.{inner}")
        elif key == "adapter" and value in ("lora", "qlora", None):
            put("use_peft", value is not None, key)
        elif key == "lora_target_linear" and value is True:
            put("lora_target_modules", "all-linear", key)
        elif key == "lora_target_modules" and recipe.get("lora_target_linear") is True:
            put("listed_modules", value, key)
        elif key == "bf16" and value == "auto":
            put("dtype", value, key)
        elif key in ("batch_size", "adapter") and value is not None:
            raise BadInput(
                f"it is an axolotl recipe whose {key} has no equivalent. Rollboard reads `adapter: lora` or "
                "`qlora`, and micro_batch_size with gradient_accumulation_steps."
            )
        else:
            put(_AXOLOTL_KEYS.get(key, key), value, key)
    restated.dropped.update(
        {
            "datasets": "A run has one dataset. Set dataset.source.",
            "datasets.type": "It is code. Set dataset.question_column and dataset.answer_column.",
            "listed_modules": "lora_target_linear covers every linear layer.",
        }
    )
    if recipe.get("warmup_steps") is None and recipe.get("warmup_ratio") is None:
        is_long = (
            type(steps := recipe.get("max_steps")) is int
            and steps > _AXOLOTL_MAX_WARMUP_STEPS / _AXOLOTL_WARMUP
        )
        restated.defaults["warmup_steps"] = _AXOLOTL_MAX_WARMUP_STEPS if is_long else _AXOLOTL_WARMUP
    return restated
