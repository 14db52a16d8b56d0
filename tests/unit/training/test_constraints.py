"""Constrained replies: they are legal, and the loss sees the distribution that they were drawn from."""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product

import jsonschema
import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support.constraints import (
    DIGITS,
    FITTING,
    HOT,
    MOVES,
    SCHEMA,
    SETTINGS,
    ask,
    plain_log_probs,
    replies_to,
)
from support.fake_vllm import FakeVllm
from support.tiny_model import load, save_tiny_model
from tokenizers.models import BPE
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rollboard.backend.config.spec import RunSpec, SamplingSettings
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.training.advantages import WeightedCall
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.models import prefix_cache, scoring
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Prompt
from rollboard.backend.training.models.token_masks import Guides
from rollboard.backend.training.trl_config import grpo_config

BETA = 0.3
both_paths = pytest.mark.parametrize("shared", [True, False], ids=["fast", "plain"])


@both_paths
def test_a_random_model_gives_only_legal_replies_and_can_give_each(shared, tiny_model):
    model = load(tiny_model, shared_prefixes=shared)
    replies = replies_to(model, [ask(MOVES), ask(DIGITS), ask(FITTING)] * 60, HOT)
    assert {each.finish_reason for each in replies} == {"complete_action"}
    assert {each.text for each in replies[::3]} == set(MOVES.choices)
    assert {each.text for each in replies[1::3]} == set(DIGITS.choices)
    actions = [json.loads(each.text) for each in replies[2::3]]
    for action in actions:
        jsonschema.validate(action, SCHEMA)
    assert {len(action) for action in actions} == {2, 3}
    for reply in replies_to(model, [ask(MOVES), ask(DIGITS), ask(FITTING)] * 3):
        reported = [reply.log_probs[index] for index in reply.sampled_positions]
        assert reported == pytest.approx(plain_log_probs(model.network, reply).tolist(), abs=1e-4)


def test_listed_replies_are_drawn_with_the_probability_that_is_reported(tiny_model):
    replies = replies_to(load(tiny_model), [ask(DIGITS)] * 2000, HOT)
    chances = {each.text: np.exp(sum(each.log_probs)) for each in replies}
    assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
    seen, total = Counter(each.text for each in replies), sum(chances.values())
    assert (
        chisquare([seen[text] for text in chances], [2000 * p / total for p in chances.values()]).pvalue
        > 0.001
    )


@both_paths
def test_forced_tokens_cost_no_decoding_step(shared, tiny_model):
    model, passes = load(tiny_model, shared_prefixes=shared), []
    model.network.get_output_embeddings().register_forward_hook(lambda *_: passes.append(1))
    (only,) = replies_to(model, [ask(Constraint.one_of(["the only legal reply"]))])
    assert (only.text, only.sampled_positions, passes) == ("the only legal reply", [], [])
    (reply,) = replies_to(
        model, [ask(Constraint.one_of(['{"move": "up", "x": 1}', '{"move": "down", "x": 1}']))]
    )
    assert len(reply.token_ids) > 5
    assert len(passes) == len(reply.sampled_positions) == 1


def test_both_paths_give_the_same_greedy_replies(tiny_model):
    requests = [ask(each, text) for each in (MOVES, DIGITS, FITTING) for text in ("Hello", "A longer prompt")]
    fast, plain = (
        replies_to(load(tiny_model, shared_prefixes=each), requests, greedy=True) for each in (True, False)
    )
    assert [each.token_ids for each in fast] == [each.token_ids for each in plain]


def test_a_reply_past_the_token_limit_is_cut_off_and_says_so(tiny_model):
    model = load(tiny_model)
    (whole,) = replies_to(model, [ask(FITTING)], greedy=True)
    for limit, reason in ((len(whole.token_ids), "complete_action"), (len(whole.token_ids) - 1, "length")):
        (reply,) = replies_to(model, [ask(FITTING)], SamplingSettings(max_reply_tokens=limit), greedy=True)
        assert (reply.token_ids, reply.finish_reason) == (whole.token_ids[:limit], reason)


def test_a_listed_reply_that_spells_a_special_token_stays_text(tiny_model):
    model = load(tiny_model)
    choices = [f"a{model.tokenizer.eos_token}b", "é€"]
    assert {each.text for each in replies_to(model, [ask(Constraint.one_of(choices))] * 30, HOT)} == set(
        choices
    )


@both_paths
def test_reasoning_is_free_and_bounded_and_the_action_after_it_is_legal(shared, tiny_model):
    replies = replies_to(
        load(tiny_model, shared_prefixes=shared), [ask(replace(MOVES, reasoning_tokens=5))] * 8
    )
    thoughts, actions = zip(*(each.text.split("</think>\n\n") for each in replies), strict=True)
    assert all(each.startswith("<think>") for each in thoughts)
    assert len(set(thoughts)) == 8
    assert set(actions) <= set(MOVES.choices)
    assert all(5 < len(each.sampled_positions) <= 7 for each in replies)


@pytest.mark.parametrize("field", [{"type": "array", "uniqueItems": True}, {"enum": [float("nan")]}], ids=str)
def test_a_schema_that_cannot_be_enforced_fails_only_its_own_reply(field, tiny_model):
    broken = Constraint.fitting(object_schema({"x": field}))
    failure, reply = replies_to(load(tiny_model), [ask(broken), ask(FITTING)])
    assert failure.cause == f"The action's schema cannot be enforced: {broken.find_problem()}"
    assert (reply.finish_reason, FITTING.find_problem()) == ("complete_action", None)


def test_a_model_that_ends_its_reasoning_goes_on_to_the_action_in_the_tokens_of_a_warm_start(tiny_model):
    model = load(tiny_model)
    # As in SmolLM2, a blank line is one token at the end of a text, and two before a word.
    backend = model.tokenizer.backend_tokenizer
    bpe = json.loads(backend.to_str())["model"]
    merges = [*map(tuple, bpe["merges"]), ("Ċ", "Ċ")]
    backend.model = BPE(bpe["vocab"] | {"ĊĊ": len(bpe["vocab"])}, merges)
    encode = partial(model.tokenizer.encode, add_special_tokens=False)
    guide = Guides(model).start(replace(Constraint.one_of(["wait"]), reasoning_tokens=50), [1])
    given = encode("<think>") + encode("hm</think")
    samples = []
    sampler = LocalSampler(model, Decoding(SETTINGS, False), PrefixCache(model))
    sampler.sample([Prompt([1], 80, bool, guide, given)], lambda _, each: samples.append(each))
    assert (len(encode("\n\n")), samples[0].token_ids) == (1, encode("<think>hm</think>\n\nwait"))


@pytest.mark.parametrize(
    ("path", "tuning"),
    [
        ("cached", "lora"),
        *product(["tree", "plain"], ["lora", "full"]),
        ("colocate", "lora"),
        ("server", "full"),
    ],
)
def test_the_gradient_is_that_of_a_plain_pass_under_the_same_masks(
    path, tuning, tiny_model, tmp_path, monkeypatch
):
    if path == "tree":
        monkeypatch.setattr(prefix_cache, "can_cache_activations", lambda _: False)
    monkeypatch.setitem(scoring.PROJECTION_ROWS, "cpu", 3)
    if uses_vllm := path in ("colocate", "server"):
        FakeVllm(monkeypatch, tiny_model)
    grpo = {"beta": BETA, "max_grad_norm": 1e9}
    spec = RunSpec(
        task="bank",
        model="tiny",
        steps=1,
        tuning=tuning,
        grpo=grpo,
        sampling=SETTINGS,
        compute={"vllm": path} if uses_vllm else {},
        trl={"use_bias_correction_kl": False},
    )
    model, policy, reference = (
        load(tiny_model, shared_prefixes=each, batch_tokens=200) for each in (path != "plain", False, False)
    )
    for each in (model, policy):
        prepare_to_train(each, spec)
    learner = Learner(model, grpo_config(spec, model.hardware, 1, tmp_path), 1)
    for ours, theirs in zip(trainable_weights(model), trainable_weights(policy), strict=True):
        ours.data += 0.03 * torch.randn_like(ours)  # Away from the reference.
        theirs.data.copy_(ours.data)
    # One prompt under several constraints, and a reply in which nothing is chosen.
    requests = [ask(each) for each in (MOVES, DIGITS, FITTING, replace(MOVES, reasoning_tokens=3))] * 3
    options = {"sampler": learner.sampler(), "read_ahead": learner.prefetch_reference}
    *replies, forced = replies_to(model, [*requests, ask(Constraint.one_of(["wait"]))], **options)
    calls = [WeightedCall(reply, index % 5 - 1.5, 0) for index, reply in enumerate(replies)]

    total, kl, tokens = 0, 0, sum(len(each.sampled_positions) for each in replies)
    for call in calls:
        own, frozen = (plain_log_probs(each.network, call.reply) for each in (policy, reference))
        kl = kl + ((frozen.detach() - own).exp() - (frozen.detach() - own) - 1).sum() / tokens
        total = total - call.advantage * own.sum() / tokens
    (total + BETA * kl).backward()
    found = []
    with register_optimizer_step_pre_hook(
        lambda *_: found.extend(each.grad.flatten().clone() for each in trainable_weights(model))
    ):
        metrics = learner.step([*calls, WeightedCall(forced, 9.0, 0)])

    expected = torch.cat([each.grad.flatten() for each in trainable_weights(policy)])
    assert (torch.cat(found) - expected).norm() < 1e-4 * expected.norm()
    assert metrics["kl"] == pytest.approx(kl.item(), rel=1e-3)
    assert metrics["kl"] > 1e-4
    assert 0 < metrics["entropy"] < 7
    if uses_vllm:
        assert metrics["sampling/sampling_logp_difference/max"] < 1e-4


def test_the_routers_loss_still_counts_under_a_constraint(tmp_path):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    model = load(save_tiny_model(tmp_path / "model", "qwen3_moe", router_aux_loss_coef=0.1, **experts))
    spec = RunSpec(task="bank", model="tiny", steps=1, grpo={"beta": 0}, sampling=SETTINGS)
    prepare_to_train(model, spec)
    learner = Learner(model, grpo_config(spec, model.hardware, 1, tmp_path), 1)
    metrics = learner.step([WeightedCall(each, 0.0, 0) for each in replies_to(model, [ask(MOVES)] * 2)])
    assert metrics["loss"] == pytest.approx(0.1 * metrics["aux_loss"], rel=1e-4)
    assert metrics["loss"] > 0


def test_a_state_that_recurs_is_not_read_again(tiny_model, monkeypatch):
    policy, passes = ModelPolicy(load(tiny_model), SETTINGS, lambda _: False, greedy=True), []
    forward = PrefixCache._forward
    monkeypatch.setattr(PrefixCache, "_forward", lambda *given: passes.append(1) or forward(*given))
    first = policy.reply([ask(MOVES)])
    assert passes
    passes.clear()
    assert policy.reply([ask(MOVES)]) == first
    assert not passes
