"""Constraints under vLLM: it draws from the local sampler's distribution, whatever the size of a mask."""

import json
import math
from collections import Counter
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support.constraints import (
    DIGITS,
    FITTING,
    MOVES,
    SCHEMA,
    SETTINGS,
    TEMPERATURE,
    ask,
    plain_log_probs,
    replies_to,
)
from support.fake_vllm import FakeVllm
from support.tiny_model import load, on_device

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import FORCED
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training import vllm_sampler
from rollboard.backend.training.advantages import WeightedCall
from rollboard.backend.training.learner import Learner
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.sampling import Prompt
from rollboard.backend.training.models.token_masks import Guides
from rollboard.backend.training.trl_config import grpo_config

TEXT = Constraint.fitting(object_schema({"say": {"type": "string", "maxLength": 30}, "n": {"enum": [1, 2]}}))


@pytest.fixture
def vllm(monkeypatch, tiny_model):
    return FakeVllm(monkeypatch, tiny_model)


@pytest.fixture
def start(vllm, tiny_model, tmp_path, monkeypatch):
    """Builds a learner. `max_listed` scales vLLM's limit down to the tiny vocabulary."""

    def start(mode="colocate", max_listed=1024, **trl):
        vllm.max_listed = max_listed
        monkeypatch.setattr(vllm_sampler, "MAX_LISTED_TOKENS", max_listed)
        settings = {"grpo": {"beta": 0}, "sampling": SETTINGS, "compute": {"vllm": mode}, "trl": trl}
        spec, model = RunSpec(task="bank", model="tiny", steps=1, **settings), load(tiny_model)
        prepare_to_train(model, spec)
        return Learner(model, grpo_config(spec, model.hardware, 1, tmp_path), 1)

    return start


def sample(learner, requests, **options):
    return replies_to(learner.model, requests, sampler=learner.sampler(), **options)


@pytest.mark.parametrize(("mode", "max_listed"), [("colocate", 1024), ("server", 200), ("colocate", 30)])
def test_a_mixed_batch_is_legal_and_has_the_local_samplers_masks(mode, max_listed, start):
    learner = start(mode, max_listed)
    constraints = [MOVES, DIGITS, FITTING, TEXT, replace(MOVES, reasoning_tokens=5)] * 3
    *replies, free = sample(learner, [*map(ask, constraints), ask(None)])
    assert (free.token_masks, len(free.log_probs)) == ([], len(free.token_ids))
    assert {each.text for each in replies[::5]} <= set(MOVES.choices)
    assert {each.text.split("</think>\n\n")[1] for each in replies[4::5]} <= set(MOVES.choices)
    jsonschema.validate(json.loads(replies[2].text), SCHEMA)
    unknown = 0
    for constraint, reply in zip(constraints, replies, strict=True):
        assert (reply.finish_reason, reply.policy_version) == ("complete_action", 0)
        guide = Guides(learner.model).start(constraint, reply.prompt_ids)
        steps = [next(guide), *map(guide.send, reply.token_ids[:-1])]
        assert reply.token_masks == [FORCED if isinstance(step, int) else step for step in steps]
        reported = torch.tensor(reply.log_probs)[reply.sampled_positions]
        known, expected = ~reported.isnan(), plain_log_probs(learner.model.network, reply).cpu()
        assert reported[known].tolist() == pytest.approx(expected[known].tolist(), abs=1e-4)
        assert known.all() or constraint.json_schema
        unknown += int((~known).sum())
    assert bool(unknown) == (max_listed < 1024)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("max_listed", "retries"), [(1024, 32), (100, 2), (100, 1)], ids=["listed", "retried", "often in parts"]
)
def test_tokens_are_drawn_with_their_probability_under_the_mask(max_listed, retries, start, monkeypatch):
    monkeypatch.setattr(vllm_sampler, "_RETRIES", retries)
    learner, ids, count = start(max_listed=max_listed), [1, 50, 60], 600
    with torch.no_grad():
        logits = learner.model.network(on_device([ids])).logits[0, -1].cpu().double() / TEMPERATURE
    # The likeliest tokens are illegal, so most free draws are too. The parts' totals differ.
    allowed = logits.argsort(descending=True)[8:258].sort().values
    mask = np.packbits(np.isin(range(len(logits)), allowed), bitorder="little").tobytes()
    chances = dict(zip(allowed.tolist(), logits[allowed].softmax(-1).tolist(), strict=True))

    def one_choice():
        yield mask

    samples = {}
    torch.manual_seed(0)
    learner.sampler().sample([Prompt(ids, 4, bool, one_choice()) for _ in range(count)], samples.__setitem__)
    seen = Counter(each.token_ids[0] for each in samples.values())
    common = [token for token, chance in chances.items() if chance * count > 8]
    observed, expected = [seen[token] for token in common], [chances[token] * count for token in common]
    assert len(common) > 5
    assert set(seen) <= set(chances)
    assert chisquare([*observed, count - sum(observed)], [*expected, count - sum(expected)]).pvalue > 0.001
    scored = [each for each in samples.values() if not math.isnan(each.log_probs[0])]
    assert len(scored) > 50
    for each in scored:
        assert each.log_probs[0] == pytest.approx(math.log(chances[each.token_ids[0]]), abs=1e-4)


def test_vllm_is_asked_for_no_forced_token_and_for_reasoning_all_at_once(start, vllm):
    learner = start(max_listed=100)
    (only,) = sample(learner, [ask(Constraint.one_of(["the only legal reply"]))])
    assert (only.text, vllm.requests) == ("the only legal reply", [])
    (reply,) = sample(learner, [ask(FITTING)])
    asked = [(reply.prompt_ids + reply.token_ids[:index]) for index in reply.sampled_positions]
    assert {tuple(ids) for ids, _ in vllm.requests} <= set(map(tuple, asked))
    vllm.requests.clear()
    (reply,) = sample(learner, [ask(replace(Constraint.one_of(["wait"]), reasoning_tokens=20))])
    assert (len(reply.sampled_positions), len(vllm.requests)) == (20, 1)


def test_a_reply_that_is_cut_off_or_cannot_be_constrained_says_so(start):
    broken = Constraint.fitting(object_schema({"x": {"type": "array", "uniqueItems": True}}))
    failure, short = sample(start(), [ask(broken), replace(ask(FITTING), max_tokens=9)])
    assert "cannot be enforced" in failure.cause
    assert (short.finish_reason, len(short.token_ids)) == ("length", 9)


@pytest.mark.parametrize("trl", [{}, {"off_policy_mask_threshold": 0.01}], ids=str)
def test_an_explored_reply_needs_no_sampling_and_trains_uncorrected(trl, start, vllm):
    learner = start(**trl)
    (given,) = sample(learner, [ask(MOVES)], explore=lambda _: "go south now")
    assert (given.text, given.is_exploration, vllm.requests) == ("go south now", True, [])
    assert all(math.isnan(given.log_probs[index]) for index in given.sampled_positions)
    (-plain_log_probs(learner.model.network, given).mean()).backward()
    expected = torch.cat([each.grad.flatten() for each in trainable_weights(learner.model)]).norm().item()
    learner.model.network.zero_grad()
    metrics = learner.step([WeightedCall(given, -1.0, 0)])
    assert metrics["grad_norm"] == pytest.approx(expected, rel=1e-3)
    assert all(map(math.isfinite, metrics.values()))


def test_a_server_that_reports_unmasked_probabilities_is_refused(start, vllm):
    vllm.logprobs_mode = "raw_logprobs"
    with pytest.raises(RollboardError, match="--logprobs-mode processed_logprobs"):
        sample(start("server"), [ask(MOVES)])


def test_an_illegal_token_from_vllm_is_an_error(start, vllm):
    vllm.script = lambda _: ([0], [-1.0])
    with pytest.raises(RollboardError, match="ignored allowed_token_ids"):
        sample(start(), [ask(MOVES)])
