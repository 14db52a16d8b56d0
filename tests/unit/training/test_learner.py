"""What passes between the sampler and the learner."""

import math

import pytest
import torch
from support.tiny_model import DEVICE, load

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.policy import Request
from rollboard.backend.training.advantages import WeightedCall
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.cpu_decoder import CpuDecoder
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.trl_config import grpo_config

SPEC = RunSpec(task="bank", model="tiny", steps=3, grpo={"beta": 0}, sampling={"max_reply_tokens": 5})
HELLO = Request([{"role": "user", "content": "Hello"}], {})


@pytest.fixture
def learner(tiny_model, tmp_path):
    prepare_to_train(model := load(tiny_model), SPEC)
    return Learner(model, grpo_config(SPEC, model.hardware, 3, tmp_path), 1)


def sample_calls(learner):
    policy = ModelPolicy(learner.model, SPEC.sampling, lambda _: False, sampler=learner.sampler())
    return [WeightedCall(*each, 0) for each in zip(policy.reply([HELLO] * 2), (1.0, -1.0), strict=True)]


def test_replies_carry_the_version_that_drew_them_and_a_stale_one_is_refused(learner):
    for version in range(2):
        calls = sample_calls(learner)
        assert [call.reply.policy_version for call in calls] == [version, version]
        learner.step(calls)
    with pytest.raises(ValueError, match="must be of these weights"):
        learner.step(calls)
    assert learner.steps_done == 2


def test_older_replies_are_weighed_token_by_token_and_masked_outside_the_bounds(tiny_model, tmp_path):
    spec = SPEC.model_copy(update={"rollouts": SPEC.rollouts.model_copy(update={"ahead": 1})})
    prepare_to_train(model := load(tiny_model), spec)
    learner = Learner(model, grpo_config(spec, model.hardware, 3, tmp_path), 1, max_staleness=1)
    (call, _), ratios = sample_calls(learner), [0.4, 0.6, 1.0, 4.0, 6.0]
    learner.step([call])
    reply, weights = call.reply, trainable_weights(model)
    ids = torch.tensor([reply.prompt_ids + reply.token_ids], device=DEVICE)
    logits = model.network(input_ids=ids).logits[0, len(reply.prompt_ids) - 1 : -1]
    now = logits.log_softmax(-1)[range(5), reply.token_ids]
    expected = torch.autograd.grad(-(now * now.new_tensor([0, 0.6, 1, 4, 0])).mean(), weights)

    reply.log_probs = [each - math.log(ratio) for each, ratio in zip(now.tolist(), ratios, strict=True)]
    metrics = learner._accumulate_gradients([call])
    torch.testing.assert_close([each.grad for each in weights], list(expected), rtol=1e-3, atol=1e-6)
    assert metrics["sampling/frac_modified_importance_sampling_ratio"] == pytest.approx(0.4)
    learner.step([call])
    with pytest.raises(ValueError, match="at most 1 steps older"):
        learner.step([call])


def test_the_loss_reuses_the_samplers_forward_passes_on_a_cpu(learner, monkeypatch):
    calls, passes, embed = sample_calls(learner), [], CpuDecoder.embed
    monkeypatch.setattr(CpuDecoder, "embed", lambda *given: passes.append(1) or embed(*given))
    assert learner.step(calls)["grad_norm"] > 0
    assert not passes
    learner.step([WeightedCall(calls[0].reply.model_copy(update={"policy_version": None}), 1.0, 0)])
    assert bool(passes) == (DEVICE == "cpu"), "a reply that was not just sampled needs a pass of its own"


def test_a_step_with_no_calls_changes_no_weight_and_reports_no_loss(learner):
    before = [each.clone() for each in trainable_weights(learner.model)]
    assert learner.step([]).keys() == {"learning_rate", "num_tokens", "epoch"}
    torch.testing.assert_close(trainable_weights(learner.model), before, rtol=0, atol=0)
    assert learner.steps_done == 1
