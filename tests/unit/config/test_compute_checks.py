"""Compute and `trl` settings that cannot run are refused, with a message that names the setting."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import Trainer
from trl import GRPOConfig

from rollboard.backend.config import checks
from rollboard.backend.config.building import spec_fields
from rollboard.backend.config.checks import check_runnable, needs_probe
from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.trl_fields import ACCEPTED, REFUSED, REPLACED_BY
from rollboard.backend.core.errors import BadInput
from rollboard.backend.training.models.hardware import Hardware
from rollboard.backend.training.support import require_support
from rollboard.backend.training.trl_config import grpo_config

CPU = Hardware("cpu", "float32")
VLLM = {"compute": {"vllm": "colocate"}}


def train_spec(**values):
    return RunSpec(task="bank", model="tiny", steps=10, **values)


def eval_spec(policy="base", **values):
    return RunSpec(kind="eval", task="bank", model="tiny", evaluation={"policies": [policy]}, **values)


@pytest.fixture(autouse=True)
def every_package_and_no_gpu(monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_every_field_of_trl_is_accepted_or_has_one_reason():
    listed = [*ACCEPTED, *REPLACED_BY, *REFUSED]
    dropped = {"max_prompt_length", "warmup_ratio", "overwrite_output_dir", "evaluation_strategy", "no_cuda"}
    assert sorted(listed) == sorted({each.name for each in fields(GRPOConfig)} | dropped)
    assert set(REPLACED_BY.values()) <= {*dict(spec_fields()), *(f"trl.{name}" for name in ACCEPTED)}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"trl": {"epsilon_hihg": 0.3}},
            "trl.epsilon_hihg: GRPOConfig has no such field. Did you mean trl.eps",
        ),
        ({"trl": {"learnin_rate": 1}}, "Did you mean grpo.learning_rate?"),
        ({"trl": {"beta": 0.1}}, "trl.beta: set grpo.beta instead"),
        ({"trl": {"loss_type": "dr_grpo"}}, "for this value, set grpo.loss_type"),
        ({"trl": {"loss_type": "ppo"}}, "trl.loss_type: must be 'bnpo'"),
        ({"trl": {"epsilon": -1}}, "trl.epsilon: must be greater than 0"),
        ({"trl": {"epsilon": None}}, "trl.epsilon: must be a valid number"),
        ({"trl": {"epsilon_high": True}}, "trl.epsilon_high: must be a valid number"),
        ({"trl": {"mask_truncated_completions": "no"}}, "must be a valid boolean"),
        ({"trl": {"push_to_hub": True}}, "trl.push_to_hub: training uploads nothing"),
        ({"trl": {"generation_kwargs": {"no_repeat_ngram_size": 3}}}, "Rollboard samples by itself"),
        ({"trl": {"num_iterations": 2}}, "trains on them once"),
        ({"trl": {"sapo_temperature_pos": 2}}, "it needs trl.loss_type sapo"),
        ({"trl": {"vllm_enable_sleep_mode": True}}, "it needs compute.vllm colocate"),
        ({"trl": {"optim": "sgd"}, "compute": {"optimizer": "adamw_8bit"}}, "left at adamw"),
        (
            {"trl": {"loss_type": "vespo", "vllm_importance_sampling_mode": "sequence_mask"}, **VLLM},
            "token_truncate or token_mask",
        ),
        ({"trl": {"vllm_importance_sampling_correction": True}, "sampling": {"top_k": 5}, **VLLM}, "top_k 0"),
        ({"tuning": "full", "compute": {"quantization": "4bit"}}, "4-bit weights cannot train"),
        ({"compute": {"vllm": "server"}}, "compute.vllm_url: give"),
        ({"compute": {"vllm_url": "127.0.0.1:9"}}, "compute.vllm_url: it is used only"),
        ({"compute": {"vllm": "colocate", "device": "cpu"}}, "needs a CUDA GPU, but compute.device is cpu"),
    ],
)
def test_a_bad_training_setting_is_refused_both_without_torch_and_by_the_job(values, message):
    for check in (check_runnable, require_support):
        with pytest.raises(BadInput, match=re.escape(message)):
            check(train_spec(**values))
        check(eval_spec(**values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"compute": {"device": "cuda"}}, "compute.device is cuda"),
        ({"compute": {"dtype": "fp16"}}, "compute.dtype is fp16"),
        (VLLM, "compute.vllm: vLLM needs a CUDA GPU"),
        ({"compute": {"optimizer": "paged_adamw_8bit"}}, "compute.optimizer: paging needs a CUDA GPU"),
        ({"trl": {"optim": "paged_lion_8bit"}}, "trl.optim: paging"),
        ({"trl": {"tf32": True}}, "trl.tf32"),
        ({"trl": {"lr_scheduler_type": "cosine_with_min_lr"}}, "trl.lr_scheduler_kwargs: .*min_lr"),
        ({"trl": {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"pwr": 2}}}, "pwr"),
        (
            {"trl": {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"power": "two"}}},
            "do not suit",
        ),
    ],
)
def test_settings_that_need_torch_to_check_are_refused_by_the_probe(values, message):
    spec = train_spec(**values)
    check_runnable(spec)
    assert needs_probe(spec)
    with pytest.raises(BadInput, match=message):
        require_support(spec)
    require_support(eval_spec("expert", **values))


def test_ordinary_runs_need_no_probe():
    assert not needs_probe(train_spec(tuning="full", compute={"activation_checkpointing": True}))
    assert not needs_probe(eval_spec(compute={"vllm": "colocate", "optimizer": "paged_adamw_8bit"}))
    assert needs_probe(eval_spec(compute={"quantization": "4bit"}))


@pytest.mark.parametrize(
    ("spec", "package"),
    [
        (train_spec(compute={"optimizer": "adamw_8bit"}), "bitsandbytes"),
        (train_spec(trl={"optim": "lion_8bit"}), "bitsandbytes"),
        (eval_spec(compute={"quantization": "4bit"}), "bitsandbytes"),
        (train_spec(**VLLM), "vllm"),
    ],
)
def test_a_missing_package_comes_with_its_install_command(spec, package, monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda _: None)
    with pytest.raises(BadInput, match=re.escape(f'pip install ".[{package}]"')):
        check_runnable(spec)


@pytest.mark.parametrize("name", ["hub_token", "model_init_kwargs", "vllm_server_base_url", "WANDB_API_KEY"])
def test_a_secret_is_refused_for_an_evaluation_too_and_never_repeated(name):
    with pytest.raises(BadInput, match=f"trl.{name}: it can hold a secret") as refusal:
        check_runnable(eval_spec("expert", trl={name: "hunter2"}))
    assert "hunter2" not in str(refusal.value)


@given(
    st.sampled_from(list(ACCEPTED)),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
        max_leaves=3,
    ),
)
def test_any_value_is_refused_by_name_or_reaches_trl(name, value):
    spec = train_spec(trl={name: value})
    try:
        require_support(spec)
    except BadInput as refusal:
        assert f"trl.{name}" in str(refusal)
    else:
        assert getattr(grpo_config(spec, CPU, 1, Path("unused")), name) == value


@pytest.mark.parametrize("name", [each for each in get_args(ACCEPTED["optim"]) if "paged" not in each])
def test_every_other_optimiser_takes_a_step(name, tmp_path):
    require_support(spec := train_spec(trl={"optim": name}))
    kind, options = Trainer.get_optimizer_cls_and_kwargs(grpo_config(spec, CPU, 1, tmp_path))
    weight = torch.nn.Parameter(torch.ones(64, 64))
    weight.sum().backward()
    kind([weight], **options).step()
    assert (weight < 1).all()


def test_a_clipping_field_is_accepted_with_a_warning(caplog):
    require_support(train_spec(trl={"epsilon_high": 0.28}))
    assert "trl.epsilon_high will change little or nothing" in caplog.text


def test_vllms_correction_is_off_where_it_would_be_biased(tmp_path):
    configs = [grpo_config(train_spec(sampling={"top_p": p}, **VLLM), CPU, 1, tmp_path) for p in (1, 0.9)]
    assert [each.vllm_importance_sampling_correction for each in configs] == [True, False]


def test_vllm_takes_false_for_off_and_refuses_a_url_with_a_password():
    assert ComputeSettings(vllm=False).vllm == "off"
    with pytest.raises(ValueError, match="no password"):
        ComputeSettings(vllm_url="http://me:pass@127.0.0.1:9")
