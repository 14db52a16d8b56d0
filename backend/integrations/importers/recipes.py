"""Translate a recipe (a GRPO config in YAML, for TRL or axolotl) into a run's settings."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from rollboard.backend.config.building import build_spec, flatten, nest
from rollboard.backend.config.files import parse_typed_yaml
from rollboard.backend.config.trl_fields import ACCEPTED, REFUSED, REPLACED_BY, check_trl_fields
from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.other_recipes import restate

_RENAMED = """run_name seed num_generations learning_rate beta weight_decay adam_beta1 adam_beta2
    max_grad_norm max_completion_length temperature top_p top_k gradient_checkpointing
    activation_checkpointing warmup_ratio vllm_gpu_memory_utilization chat_template_kwargs"""
_SAME_VALUE = {
    **{key: REPLACED_BY[key] for key in _RENAMED.split()},
    "model_name_or_path": "model",
    "dataset_name": "dataset.source",
    "dataset_config": "dataset.config",
    "dataset_train_split": "dataset.split",
    "dataset_prompt_column": "dataset.question_column",
    "system_prompt": "dataset.system",
    "lora_r": "lora.rank",
    "lora_alpha": "lora.alpha",
    "lora_dropout": "lora.dropout",
    "loss_type": "grpo.loss_type",
}
_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "float32", "auto": "auto"}
_BY_VALUE: dict[str, tuple[str, dict[Any, Any]]] = {
    "use_peft": ("tuning", {True: "lora", False: "full"}),
    "load_in_4bit": ("compute.quantization", {True: "4bit", False: "none"}),
    "torch_dtype": ("compute.dtype", _DTYPES),
    "dtype": ("compute.dtype", _DTYPES),
    "bf16": ("compute.dtype", {True: "bf16"}),
    "fp16": ("compute.dtype", {True: "fp16"}),
    "use_cpu": ("compute.device", {True: "cpu", False: "auto"}),
    "scale_rewards": (
        "grpo.scale_rewards",
        {True: "group", False: "none", **{each: each for each in ("group", "batch", "none")}},
    ),
    "lr_scheduler_type": (
        "grpo.schedule",
        {"constant_with_warmup": "constant", **{each: each for each in ("constant", "linear", "cosine")}},
    ),
    "optim": (
        "compute.optimizer",
        {
            **dict.fromkeys(("adamw_torch", "adamw_torch_fused"), "adamw"),
            **dict.fromkeys(("adamw_8bit", "adamw_bnb_8bit"), "adamw_8bit"),
            "paged_adamw_8bit": "paged_adamw_8bit",
        },
    ),
}
# Where the recipe is silent, TRL would have used these. A test checks them against TRL's.
TRL_DEFAULTS: dict[str, Any] = {
    "num_generations": 8,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 1,
    "learning_rate": 1e-6,
    "beta": 0.0,
    "lr_scheduler_type": "linear",
    "max_completion_length": 512,
    "num_train_epochs": 3.0,
    "warmup_steps": 0,
    "weight_decay": 0.0,
    "adam_beta2": 0.999,
    "use_peft": False,
    "lora_dropout": 0.05,
}
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
_WHY_DROPPED = {
    **{key: f"{cause[0].upper()}{cause[1:]}." for key, cause in REFUSED.items()},
    "max_prompt_length": "TRL has removed it, and Rollboard never cuts a prompt.",
    "reward_funcs": "Rewards come from the task. For a dataset, choose dataset.grader.",
    "model_revision": "The newest revision is used, and recorded with the run.",
    "attn_implementation": "Rollboard uses its own attention, which shares prefixes.",
    "save_strategy": "Checkpoints are saved every grpo.checkpoint_every steps.",
    **dict.fromkeys(("do_eval", "eval_strategy"), "Rollboard evaluates by itself."),
}


class RecipeKey(BaseModel):
    """What became of one key of a recipe."""

    key: str
    fate: Literal["kept", "translated", "dropped"]
    setting: str | None = None
    note: str = ""  # It never repeats a dropped value, which may be a secret.


class Recipe(BaseModel):
    """A translated recipe: the settings, and what became of each of its keys."""

    values: dict[str, Any]  # For `submit`. They name a task only if the recipe names a dataset.
    keys: list[RecipeKey]
    assumed: list[str]  # Settings that took the tool's default.
    tool: str = "TRL"  # Whose recipe it is.


def read_recipe(data: bytes, name: str) -> Recipe:
    """Translate a recipe, with its tool's defaults for the keys that it leaves out.

    A key that has no equivalent, or an invalid value, is dropped with a note. Raises BadInput, beginning with
    `name`, if the file is not a recipe.
    """
    found = parse_typed_yaml(data, name)
    written = {key.strip().lower(): value for key, value in found.items()} if isinstance(found, dict) else {}
    if written and len(written) < len(found):
        raise BadInput(f"{name}: it sets a key twice, in other letter case. Keep one.")
    known = {*_SAME_VALUE, *_BY_VALUE, *REPLACED_BY} - {"seed"}
    try:
        tool, written, written_as, defaults, dropped = restate(written, known)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    if not written.keys() & known:
        raise BadInput(f"{name}: it is not a TRL recipe, which has lines such as `learning_rate: 5e-6`.")
    given = {key: _unquote_count(key, value) for key, value in written.items() if value is not None}
    translation = _Translation({**TRL_DEFAULTS, **defaults, **given})
    translation.translate()
    fates = [translation.fates.get(key) or _dropped_key(key, key in given) for key in written]
    for each in fates:
        each.note = dropped.get(each.key, each.note)
        if (own_key := written_as.get(each.key, each.key)) != each.key:
            each.key, each.fate = own_key, "dropped" if each.fate == "dropped" else "translated"
    own = {each.setting for each in fates}
    assumed = [
        each.setting for each in translation.fates.values() if each.setting and each.setting not in own
    ]
    task = {"task": "dataset"} if "dataset.source" in translation.flat else {}
    return Recipe(
        values={**task, **nest(translation.flat)}, keys=fates, assumed=list(dict.fromkeys(assumed)), tool=tool
    )


def _unquote_count(key: str, value: Any) -> Any:
    """Read a count in quotes as an integer. The spec reads other numbers from text by itself."""
    is_count = key in (*_BATCH, "generation_batch_size", "max_steps", "warmup_steps")
    return int(value) if is_count and re.fullmatch(r"\s*-?[0-9]{1,15}\s*", str(value)) else value


def _dropped_key(key: str, has_value: bool) -> RecipeKey:
    note = (
        f"Set {REPLACED_BY[key]} if you need it." if key in REPLACED_BY else "Rollboard has no such setting."
    )
    return RecipeKey(
        key=key, fate="dropped", note=_WHY_DROPPED.get(key, note) if has_value else "It is empty."
    )


@dataclass
class _Translation:
    """A translation in progress: `flat` holds the dotted settings so far, and `fates` each key's result."""

    recipe: dict[str, Any]
    flat: dict[str, Any] = field(default_factory=lambda: {"warm_start.source": "none"})
    fates: dict[str, RecipeKey] = field(default_factory=dict)

    def translate(self) -> None:
        recipe = self.recipe
        for key, setting in _SAME_VALUE.items():
            if key in recipe:
                self._set(key, setting, 0 if (key, recipe[key]) == ("top_k", -1) else recipe[key])
        for key, (setting, table) in _BY_VALUE.items():
            if isinstance(recipe.get(key), str | bool) and recipe[key] in table:
                self._set(key, setting, table[recipe[key]])
        if (modules := recipe.get("lora_target_modules")) is not None:
            listed = [modules] if isinstance(modules, str) else modules
            self._set(
                "lora_target_modules", "lora.target_modules", [] if listed == ["all-linear"] else listed
            )
        self._translate_vllm()
        self._translate_batch()
        self._translate_length()
        for key in sorted(recipe.keys() & ACCEPTED.keys(), key=list(ACCEPTED).index):
            if key not in self.fates or self.fates[key].fate == "dropped":
                self._set(key, f"trl.{key}", recipe[key])

    def _translate_vllm(self) -> None:
        if isinstance(wanted := self.recipe.get("use_vllm"), bool):
            mode = self.recipe.get("vllm_mode", "colocate") if wanted else "off"
            self._set("use_vllm", "compute.vllm", mode)
            if "vllm_mode" in self.recipe:
                self._set("vllm_mode", "compute.vllm", mode)

    def _translate_batch(self) -> None:
        keys = ("generation_batch_size",) if "generation_batch_size" in self.recipe else _BATCH
        replies, group = 1, self.flat.get("grpo.group_size", 0)
        for key in keys:
            replies *= self.recipe[key] if type(self.recipe[key]) is int else 0
        for key in keys:
            if replies > 0 and group:
                note = f"{replies} replies a step in groups of {group}, on one device."
                self._set(key, "grpo.prompts_per_step", -(-replies // group), note)
            else:
                self._drop(key, "The batch's size and num_generations must be whole numbers above 0.")

    def _translate_length(self) -> None:
        recipe = self.recipe
        if type(steps := recipe.get("max_steps", -1)) is int and steps <= 0:
            self._drop("max_steps", "At 0 or less, the epochs set the length.")
            self._set("num_train_epochs", "epochs", recipe["num_train_epochs"])
        else:
            self._set("max_steps", "steps", steps)
            self._drop("num_train_epochs", "max_steps sets the length.")
        for key, setting in (
            ("save_steps", "grpo.checkpoint_every"),
            ("eval_steps", "evaluation.validate_every"),
        ):
            if key in recipe:
                self._set(key, setting, recipe[key])
        warm_up = recipe["warmup_steps"]
        if not warm_up and "warmup_ratio" in recipe:
            self._drop("warmup_steps", "warmup_ratio sets the warm-up.")
        elif type(warm_up) in (int, float) and warm_up >= 1 and "steps" not in self.flat:
            self._drop("warmup_steps", "The length is in epochs. Set grpo.warmup_fraction.")
        else:
            is_count = type(warm_up) in (int, float) and 1 <= warm_up < 2**53
            self._set(
                "warmup_steps", "grpo.warmup_fraction", warm_up / self.flat["steps"] if is_count else warm_up
            )

    def _set(self, key: str, setting: str, value: object, note: str = "") -> None:
        """Apply a setting if the settings so far stay valid with it, and else drop the key."""
        placeholders = {"task": "dataset", "model": "any", "steps": 1, "grpo": {"prompts_per_step": 1}}
        try:
            spec = build_spec(nest(self.flat | {setting: value}), {"cpu": placeholders})
            check_trl_fields(spec)
        except BadInput as error:
            self._drop(key, str(error))
            return
        self.flat[setting] = flatten(spec.model_dump(mode="json"))[setting]
        is_kept = setting.rpartition(".")[2] == key and self.flat[setting] == self.recipe[key]
        self.fates[key] = RecipeKey(
            key=key, fate="kept" if is_kept else "translated", setting=setting, note=note
        )

    def _drop(self, key: str, note: str) -> None:
        self.fates[key] = RecipeKey(key=key, fate="dropped", note=note)
