"""Translating TRL recipes into a run's settings."""

import dataclasses

import pytest
from support.logs import write_file
from support.processes import command_json

from rollboard.backend.config.building import build_spec
from rollboard.backend.config.files import read_spec_file
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import get_presets
from rollboard.backend.integrations.importers.recipes import TRL_DEFAULTS, read_recipe

RECIPE = """
model_name_or_path: ada/small
dataset_name: ada/sums
learning_rate: 5e-6
num_generations: 16
per_device_train_batch_size: 16
gradient_accumulation_steps: 4
max_steps: 200
warmup_steps: 20
use_peft: True
lora_r: 8
epsilon_high: 0.28
lr_scheduler_type: polynomial
temperature: 0
max_prompt_length: 512
push_to_hub: true
hub_token: hf_not_to_be_repeated
report_to: [wandb]
"""


@pytest.mark.parametrize("save", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_each_key_is_kept_translated_or_dropped(save):
    recipe = read_recipe(save(RECIPE), "r.yaml")
    fates = {fate: [each.key for each in recipe.keys if each.fate == fate] for fate in ("kept", "dropped")}
    assert fates == {
        "kept": ["learning_rate", "epsilon_high", "lr_scheduler_type"],
        "dropped": ["temperature", "max_prompt_length", "push_to_hub", "hub_token", "report_to"],
    }
    assert len(recipe.keys) == 17 and "hf_not" not in recipe.model_dump_json()
    spec = build_spec(recipe.values, get_presets("dataset"))
    assert (spec.grpo.learning_rate, spec.grpo.prompts_per_step, spec.grpo.warmup_fraction) == (5e-6, 4, 0.1)
    assert (spec.steps, spec.tuning, spec.lora.rank, spec.dataset.source) == (200, "lora", 8, "ada/sums")
    assert spec.trl == {"epsilon_high": 0.28, "lr_scheduler_type": "polynomial"}
    assert spec.grpo.beta == 0 and "grpo.beta" in recipe.assumed


def test_the_assumed_defaults_are_trls():
    from trl import GRPOConfig, ModelConfig

    theirs = {
        each.name: each.default for kind in (GRPOConfig, ModelConfig) for each in dataclasses.fields(kind)
    }
    assert {name: theirs[name] for name in TRL_DEFAULTS} == TRL_DEFAULTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [("task: bank", "not a TRL recipe"), ("beta: 1\nbeta: 2", "second time"), ("beta: [", "line 1")],
)
def test_a_file_that_is_not_a_recipe_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_recipe(text.encode(), "r.yaml")


def test_the_command_writes_a_spec_that_reads_back(home, tmp_path):
    values = command_json(home, "recipe", write_file(tmp_path, RECIPE), "--to", tmp_path / "spec.yaml")[
        "values"
    ]
    presets = get_presets("dataset")
    assert build_spec(read_spec_file(tmp_path / "spec.yaml"), presets) == build_spec(values, presets)


def test_numbers_in_quotes_are_numbers():
    settings = {"max_steps": 10, "warmup_steps": 2, "per_device_train_batch_size": 16, "beta": 0.1}
    plain, quoted = (
        read_recipe("".join(form.format(*each) for each in settings.items()).encode(), "recipe").values
        for form in ("{}: {}\n", '{}: "{}"\n')
    )
    assert (quoted, plain["steps"], plain["grpo"]["prompts_per_step"]) == (plain, 10, 2)


AXOLOTL = """
base_model: ada/small
rl: grpo
trl: {beta: 0.03, num_generations: 3, max_completion_length: 48, reward_funcs: [mine.right]}
datasets: [{path: ada/sums, name: easy, split: dev, type: mine.transform}]
adapter: lora
lora_r: 4
lora_target_linear: true
micro_batch_size: 6
gradient_accumulation_steps: 2
learning_rate: 3.0e-6
num_epochs: 2
"""


def test_an_axolotl_recipe_keeps_its_own_values_and_defaults():
    recipe = read_recipe(AXOLOTL.encode(), "r.yaml")
    spec = build_spec(recipe.values, get_presets("dataset"))
    assert (recipe.tool, spec.model, spec.tuning, spec.lora.rank) == ("axolotl", "ada/small", "lora", 4)
    assert (spec.dataset.source, spec.dataset.config, spec.dataset.split) == ("ada/sums", "easy", "dev")
    grpo = spec.grpo
    assert (grpo.beta, grpo.group_size, grpo.prompts_per_step, grpo.learning_rate) == (0.03, 3, 4, 3e-6)
    assert (spec.sampling.max_reply_tokens, spec.epochs) == (48, 2)
    assert (grpo.schedule, grpo.warmup_fraction, spec.lora.dropout) == ("cosine", 0.03, 0)
    dropped = [each.key for each in recipe.keys if each.fate == "dropped"]
    assert dropped == ["rl", "trl.reward_funcs", "datasets.type"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (AXOLOTL.replace("grpo", "dpo"), "axolotl recipe without `rl: grpo`"),
        (f"{AXOLOTL}beta: 1", "both trl.beta and beta"),
        (f"{AXOLOTL}batch_size: 8", "whose batch_size has no equivalent"),
        ("model_name_or_path: a/b\nfinetuning_type: lora\nlora_rank: 4", "LLaMA-Factory"),
        ("rlhf_type: grpo\nlearning_rate: 1e-6", "ms-swift"),
        ("actor_rollout_ref: {rollout: {n: 4}}", "verl"),
        ("learning_rate: 1e-6\ntraining: {beta: 0.1}", "sets beta under 'training'"),
    ],
)
def test_a_recipe_that_would_be_misread_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_recipe(text.encode(), "r.yaml")
