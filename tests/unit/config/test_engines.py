"""The defaults and limits of the engines Unsloth and AReaL."""

import re

import pytest

from rollboard import BadInput
from rollboard.backend.config.building import build_spec, changed_settings, nest, revise
from rollboard.backend.config.engines import check_engine
from rollboard.backend.envs.registry import get_presets

UNSLOTH, AREAL = {"task": "bank", "engine": "unsloth"}, {"task": "math", "engine": "areal"}


def build(flat):
    spec = build_spec(nest(flat), get_presets(flat["task"]))
    check_engine(spec, task_turns=1)
    return spec


def test_an_engine_brings_its_defaults_to_training_alone():
    assert build(UNSLOTH).compute.quantization == "4bit"
    areal = build(AREAL)
    assert (areal.tuning, areal.compute.processes, areal.rollouts.turn_discount) == ("full", 2, 0.9)
    assert build(UNSLOTH | {"kind": "eval", "evaluation.policies": ["base"]}).compute.quantization == "none"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (UNSLOTH | {"rollouts.constrained": True}, "rollouts.constrained: with Unsloth it must be false"),
        (UNSLOTH | {"evaluation.patience": 2}, "evaluation.patience: with Unsloth it must be empty"),
        (UNSLOTH | {"tuning": "full"}, "tuning: with Unsloth it must be lora"),
        (UNSLOTH | {"rollouts.max_turns": 3}, "has several turns"),
        (UNSLOTH | {"task": "math", "rollouts.mode": "agent"}, "cannot train an agent program"),
        (UNSLOTH | {"trl.epsilon": 0.1}, "trl: these fields do not reach Unsloth"),
        (AREAL | {"task": "bank"}, "AReaL trains the task math alone"),
        (AREAL | {"grpo.beta": 0.1}, "grpo.beta: with AReaL it must be 0.0"),
        (AREAL | {"compute.processes": 1}, "another to sample on"),
        (AREAL | {"compute.processes": 4, "grpo.prompts_per_step": 5}, "a multiple of the 2 GPUs"),
        (AREAL | {"sampling.top_k": 5}, "sampling.top_k"),
    ],
)
def test_a_setting_that_the_engine_would_ignore_is_refused(values, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        build(values)


@pytest.mark.parametrize("changes", [{}, {"compute.quantization": "none"}, {"grpo.beta": 0.04}])
def test_the_command_states_the_engine_and_what_differs_from_its_defaults(changes):
    assert changed_settings(build(UNSLOTH | changes), get_presets("bank")) == {"engine": "unsloth", **changes}


@pytest.mark.parametrize(("old", "new"), [("trl", "unsloth"), ("unsloth", "areal"), ("areal", "trl")])
def test_a_clone_for_another_engine_takes_its_defaults_and_keeps_the_users_values(old, new):
    own, presets = {"task": "math", "grpo.group_size": 6, "steps": 7}, get_presets("math")
    values = revise(build(own | {"engine": old}).model_dump(mode="json"), {"engine": new}, presets)
    assert build_spec(values, presets) == build(own | {"engine": new})


def test_a_clone_for_another_engine_leaves_trls_own_fields_behind():
    start = build({"task": "math", "trl.epsilon_high": 0.28}).model_dump(mode="json")
    assert revise(start, {"engine": "unsloth"}, get_presets("math"))["trl"] == {}
