"""Adapters and models that TRL and PEFT treat in their own way."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.tiny_model import load, on_device, save_tiny_model

from parity.test_same_update import _learn, _learner, _one_step, _prepare
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.trl_config import grpo_config


def spec_with(beta=0.3, **more):
    grpo = {"prompts_per_step": 3, "group_size": 4, "beta": beta}
    return RunSpec(task="bank", model="tiny", steps=1, grpo=grpo, **more)


def adapted(folder, **lora):
    model = load(folder)
    config = LoraConfig(**{"target_modules": ["q_proj"], "task_type": "CAUSAL_LM", **lora})
    model.network = get_peft_model(model.network, config)
    model.speed_up_layers()
    return model


@pytest.mark.parametrize(
    "lora",
    [
        {"target_modules": ["q_proj", "embed_tokens"]},
        {"trainable_token_indices": [10, 11, 12]},
        {"modules_to_save": ["lm_head"]},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
    ],
    ids=str,
)
def test_grpo_and_its_reference_start_from_the_adapter_as_given(tiny_model, tmp_path, lora):
    model, spec, tokens = adapted(tiny_model, **lora), spec_with(), on_device([list(range(10, 20))])
    prepare_to_train(model, spec)
    for weight in trainable_weights(model):
        weight.data += 0.05 * torch.randn_like(weight)
    before = model.network(tokens).logits
    learner = _learner(model, grpo_config(spec, model.hardware, 1, tmp_path))
    torch.testing.assert_close(model.network(tokens).logits, before)
    assert _learn(learner)["kl"] < 1e-6
    learner.save_checkpoint()
    saved = LoraConfig.from_pretrained(tmp_path / "checkpoint-1")
    assert saved.init_lora_weights == lora.get("init_lora_weights", True)


def test_what_trl_would_refuse_is_refused_before_the_warm_start(tiny_model):
    with pytest.raises(RollboardError, match=r"lora\.target_modules: .*output layer"):
        prepare_to_train(load(tiny_model), spec_with(lora={"target_modules": ["q_proj", "lm_head"]}))
    with pytest.raises(RollboardError, match=r"model: .*output layer"):
        prepare_to_train(adapted(tiny_model, target_modules=["lm_head"]), spec_with())
    with pytest.raises(RollboardError, match=r"grpo\.beta to 0"):
        prepare_to_train(adapted(tiny_model, bias="all"), spec_with())
    prepare_to_train(adapted(tiny_model, bias="all"), spec_with(beta=0))
    prepare_to_train(adapted(tiny_model, target_modules=["lm_head"]), spec_with(tuning="full"))


@pytest.mark.parametrize("loss_type", ["dapo", "grpo"])
def test_the_routers_loss_counts_once_however_a_step_is_split(tmp_path, loss_type):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    losses = []
    for weight in (0.0, 0.1):
        folder = save_tiny_model(tmp_path / str(weight), "qwen3_moe", router_aux_loss_coef=weight, **experts)
        model, config = _prepare(folder, folder / "run", {"loss_type": loss_type})
        model.batch_tokens = 64
        logged = _one_step(_learner(model, config))[1]
        losses.append(logged["loss"])
    assert losses[1] - losses[0] == pytest.approx(0.1 * logged["aux_loss"], rel=1e-3)
