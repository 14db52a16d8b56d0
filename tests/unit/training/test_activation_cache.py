"""On a CPU, sampling's passes serve as the loss's forward pass, and the gradients are the plain ones."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.tiny_model import DEVICE, load, sample_ids, save_tiny_model
from transformers import AutoModelForCausalLM
from trl.trainer.utils import use_adapter

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.training.models import cpu_linear, hardware
from rollboard.backend.training.models.adapters import load_named_adapter, trainable_weights
from rollboard.backend.training.models.download import ModelFiles
from rollboard.backend.training.models.loading import load_model
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Prompt
from rollboard.backend.training.models.scoring import micro_batches, scores_with_gradients
from rollboard.backend.training.reference import Reference

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="A GPU keeps no activation cache")

PROMPTS = [[*range(10, 30), case] for case in (40, 41, 42) for _ in range(3)]
TEMPERATURE = 0.7


def _add_noise(weights, size):
    generator = torch.Generator().manual_seed(1)
    for weight in weights:
        weight.data += size * torch.randn(weight.shape, generator=generator)


def _fast_and_plain(folder, architecture="llama", batch_tokens=1024, stored_as=torch.float32, **lora):
    """Return one model on the fast path and one on the plain path.

    Norms start at 1 and biases at 0, which would hide mistakes, so they get noise.
    """
    network = AutoModelForCausalLM.from_pretrained(save_tiny_model(folder / "new", architecture))
    _add_noise([each for each in network.parameters() if each.dim() == 1], 0.2)
    network.to(stored_as).save_pretrained(save_tiny_model(folder / "shaken", architecture))
    models = [
        load(folder / "shaken", shared_prefixes=each, batch_tokens=batch_tokens) for each in (True, False)
    ]
    for model in models:
        torch.manual_seed(0)
        model.network = get_peft_model(model.network, LoraConfig(**{"target_modules": "all-linear", **lora}))
        model.speed_up_layers()
        _add_noise(trainable_weights(model), 0.03)
    return models


def _sample_two_turns(model, cache):
    torch.manual_seed(0)
    rows, replies = PROMPTS, []
    for turn in range(2):
        prompts = [Prompt(row, 6, lambda ids, n=n: len(ids) > n % 5) for n, row in enumerate(rows)]
        drawn = sample_ids(model, prompts, cache, SamplingSettings(temperature=TEMPERATURE))
        replies += [Reply(text="", prompt_ids=a, token_ids=b) for a, b in zip(rows, drawn, strict=True)]
        rows = [[*row, *ids, 60 + turn] for row, ids in zip(rows, drawn, strict=True)]
    return replies


def _plain_log_probs(model, reply):
    logits = model.network(torch.tensor([reply.prompt_ids + reply.token_ids[:-1]])).logits[0] / TEMPERATURE
    return logits[len(reply.prompt_ids) - 1 :].log_softmax(-1)[range(len(reply.token_ids)), reply.token_ids]


def _check_gradients(fast, plain, tolerance=1e-4):
    """Assert that both paths give the same gradients. Return how many tokens the fast one computed again."""
    cache, read = PrefixCache(fast, for_training=True), []
    # As if some episodes were unscored: their tokens are in the cache, and must add no gradient.
    replies = _sample_two_turns(fast, cache)[2:-4]
    batches = [[replies[index] for index in indices] for indices in micro_batches(fast, replies)]
    fast.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    for batch, scores in zip(
        batches, scores_with_gradients(fast, batches, TEMPERATURE, sampled=cache), strict=True
    ):
        expected = torch.cat([_plain_log_probs(plain, reply) for reply in batch])
        assert (scores.log_probs - expected).norm() < tolerance * expected.norm()
        for each in (scores.log_probs, expected):
            each.square().sum().backward()
    for ours, theirs in zip(trainable_weights(fast), trainable_weights(plain), strict=True):
        assert (ours.grad - theirs.grad).norm() < tolerance * theirs.grad.norm()
    return sum(read)


@pytest.fixture(params=["usual", "one_dnn", "weight_first"])
def every_product(request, monkeypatch):
    if request.param == "one_dnn" and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This build of torch has no oneDNN")
    for kind in ("one_dnn", "weight_first"):
        monkeypatch.setattr(cpu_linear, f"prefers_{kind}", lambda kind=kind: kind == request.param)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_sampled_tokens_are_not_computed_again(architecture, every_product, tmp_path):
    assert _check_gradients(*_fast_and_plain(tmp_path, architecture)) == 0


@pytest.mark.parametrize("rows", [1, 4, 9])
def test_a_frozen_layer_equals_torchs_and_takes_an_update_in_place(rows, every_product):
    torch.manual_seed(0)
    plain, inputs = torch.nn.Linear(5, 7).requires_grad_(False), torch.randn(rows, 5, requires_grad=True)
    cpu_linear.speed_up_cpu_layers(fast := copy.deepcopy(plain))
    ours, theirs = fast(inputs).add_(1), plain(inputs) + 1
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(fast(inputs[:, None]), plain(inputs[:, None]))
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (ours, theirs)))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_bf16_layers_give_the_same_gradients_but_for_rounding(architecture, tmp_path):
    fast, plain = _fast_and_plain(tmp_path, architecture, stored_as=torch.bfloat16)
    assert cpu_linear.store_in_bf16(fast.network)
    assert _check_gradients(fast, plain, tolerance=0.1) == 0
    with pytest.raises(AssertionError):
        _check_gradients(fast, plain)


def test_adapters_load_unrounded_onto_bf16_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bf16", lambda: True)
    _, plain = _fast_and_plain(tmp_path, stored_as=torch.bfloat16)
    plain.network.save_pretrained(tmp_path / "adapter")
    settings, folder = ComputeSettings(), tmp_path / "shaken"
    model = load_model(ModelFiles("shaken", None, folder), hardware.detect_hardware(settings), settings)
    assert model.multiplies_in_bf16
    for name in ("first", "second"):
        load_named_adapter(model, tmp_path / "adapter", name)
        loaded = [weight for key, weight in model.network.named_parameters() if f".{name}." in key]
        assert all(torch.equal(*pair) for pair in zip(loaded, trainable_weights(plain), strict=True))
    ours, expected = (each.network(torch.tensor(PROMPTS[:1])).logits for each in (model, plain))
    assert (ours - expected).norm() < 0.05 * expected.norm()


def test_weights_that_bf16_would_round_stay_in_float32(tmp_path):
    fast, plain = _fast_and_plain(tmp_path)
    assert not cpu_linear.store_in_bf16(fast.network)
    assert _check_gradients(fast, plain) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"batch_tokens": 40},
        {"target_modules": ["v_proj"]},
        {"target_modules": ["down_proj"], "layers_to_transform": [1]},
        {"use_rslora": True},
    ],
    ids=str,
)
def test_the_cache_serves_several_micro_batches_and_any_choice_of_layers(options, tmp_path):
    assert _check_gradients(*_fast_and_plain(tmp_path, **options)) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"batch_tokens": 16},
        {"use_dora": True},
        {"lora_dropout": 1e-12},
        {"modules_to_save": ["norm"]},
        {"target_modules": ["v_proj", "lm_head"]},
    ],
    ids=str,
)
def test_what_the_cache_cannot_hold_is_computed_again(options, tmp_path):
    assert _check_gradients(*_fast_and_plain(tmp_path, **options)) > 0


@pytest.mark.parametrize("targets", [["v_proj"], ["v_proj", "lm_head"]], ids=str)
def test_the_reference_keeps_its_own_adapter_in_later_steps(targets, tmp_path):
    fast, plain = _fast_and_plain(tmp_path, target_modules=targets)
    fast.network.add_adapter("ref", LoraConfig(target_modules=targets))
    fast.speed_up_layers()
    reference = Reference(fast, TEMPERATURE, lambda: use_adapter(fast.network, "ref"))
    replies = _sample_two_turns(fast, PrefixCache(fast))
    for step in (replies[:9], replies[9:]):
        with plain.network.disable_adapter():
            expected = torch.cat([_plain_log_probs(plain, reply) for reply in step])
        assert (torch.cat(reference.finish_step(step)) - expected).norm() < 1e-4 * expected.norm()
