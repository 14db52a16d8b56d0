"""Each distinct prefix is computed once, whatever the token budget, and the results are the plain ones."""

import random
from contextlib import contextmanager, nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tiny_model import DEVICE, generate_greedy, load, on_device, sample_ids

from rollboard.backend.config.spec import LoraSettings, SamplingSettings
from rollboard.backend.core.episodes import Reply
from rollboard.backend.training import reference
from rollboard.backend.training.models import cuda_graph, prefix_cache, shared_prefixes
from rollboard.backend.training.models.adapters import add_adapter, trainable_weights
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Prompt
from rollboard.backend.training.models.scoring import log_probs_with_gradients, micro_batches
from rollboard.backend.training.reference import Reference

SYSTEM_PROMPT = list(range(10, 50))
pieces = st.lists(st.sampled_from([[3], [4, 5, 6], [7] * 9]), min_size=1, max_size=4).map(
    lambda parts: [token for part in parts for token in part]
)
steps = st.lists(
    st.builds(Reply, text=st.just(""), prompt_ids=pieces, token_ids=pieces), min_size=1, max_size=8
)


@pytest.fixture(scope="module")
def models(tiny_model):
    """The shared path and the plain one, with the same adapter."""
    pair = [load(tiny_model, shared_prefixes=shared, batch_tokens=16) for shared in (True, False)]
    for model in pair:
        add_adapter(model, LoraSettings(), 0)
        for weight in trainable_weights(model):
            weight.data += 0.02 * torch.randn_like(weight)
    return pair


@pytest.fixture(scope="module", autouse=True)
def without_an_activation_cache():
    """As on a GPU. The activation cache has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefix_cache, "can_cache_activations", lambda _: False)
        yield


@contextmanager
def _tokens_read(model):
    read = []
    with model.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: read.append(ids[0].numel())
    ):
        yield read


def _distinct_prefixes(replies):
    rows = [reply.prompt_ids + reply.token_ids[:-1] for reply in replies]
    return len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})


def _scores_and_gradients(model, replies):
    model.network.zero_grad()
    found = []
    for scores in log_probs_with_gradients(model, replies):
        scores.square().sum().backward()
        found.append(scores.detach())
    return torch.cat(found), torch.cat([each.grad.flatten() for each in trainable_weights(model)])


def _assert_close(fast, plain):
    for ours, expected in zip(fast, plain, strict=True):
        assert (ours.cpu() - expected.cpu()).norm() < 1e-4 * expected.norm().cpu()


def _plain_log_probs(model, reply, temperature):
    logits = model.network(on_device([reply.prompt_ids + reply.token_ids[:-1]])).logits[0] / temperature
    return logits[len(reply.prompt_ids) - 1 :].log_softmax(-1)[range(len(reply.token_ids)), reply.token_ids]


@settings(max_examples=40)
@given(steps, st.sampled_from([1, 6, 1000]))
def test_prefixes_held_across_micro_batches_give_the_plain_gradients(models, replies, least_saving):
    with pytest.MonkeyPatch.context() as patch, _tokens_read(models[0]) as read:
        patch.setitem(shared_prefixes.MIN_TOKENS_SAVED, DEVICE, least_saving)
        _assert_close(*(_scores_and_gradients(model, replies) for model in models))
    assert least_saving > 1 or sum(read) == _distinct_prefixes(replies)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_wide_and_deep_tree_is_read_once_within_the_budget(checkpointing, tiny_model, monkeypatch):
    monkeypatch.setitem(shared_prefixes.MIN_TOKENS_SAVED, DEVICE, shared_prefixes.MIN_TOKENS_SAVED["cpu"])
    rng = random.Random(0)
    opening, *cases = (rng.sample(range(3, 500), size) for size in (330, 40, 120, 200))
    replies = [
        Reply(text="", prompt_ids=opening[:cut] + case, token_ids=[9, last, 11])
        for cut in (330, 50)
        for case in cases
        for last in (4, 5)
    ]
    fast, plain = (load(tiny_model, shared_prefixes=shared, batch_tokens=256) for shared in (True, False))
    for model in (fast, plain):
        add_adapter(model, LoraSettings(), 0)
    if checkpointing:
        fast.network.train().activation_checkpointing_enable({"use_reentrant": False})
    assert len(micro_batches(fast, replies)) > 3
    with _tokens_read(fast) as read:
        _assert_close(*(_scores_and_gradients(model, replies) for model in (fast, plain)))
    assert sum(read) == _distinct_prefixes(replies)
    assert max(read) <= 530 + 256 // 2


@settings(max_examples=25)
@given(st.lists(st.tuples(steps, steps), min_size=1, max_size=3))
def test_the_reference_gives_the_plain_scores_whatever_it_has_kept(models, run):
    fast, plain = models
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "MAX_CACHED_REPLIES", 3)
        frozen = Reference(fast, 0.7, nullcontext)
        frozen._cache.capacity = 40
        for first_turn, second_turn in run:
            frozen.score(first_turn)
            replies = second_turn + first_turn
            _assert_close(
                frozen.finish_step(replies), [_plain_log_probs(plain, each, 0.7) for each in replies]
            )


def test_the_reference_reads_a_system_prompt_once_in_a_run_and_a_reply_once(models):
    def step(*cases):
        return [Reply(text="", prompt_ids=[*SYSTEM_PROMPT, case, 60], token_ids=[70, 71]) for case in cases]

    frozen = Reference(models[0], 1.0, nullcontext)
    totals = []
    for replies in (step(3, 4), step(3, 4), step(4, 5, 6)):
        with _tokens_read(models[0]) as read:
            frozen.finish_step(replies)
        totals.append(sum(read))
    assert totals == [len(SYSTEM_PROMPT) + 2 * 3, 0, 2 * 3]


def test_a_finished_reply_is_handed_over_while_the_others_are_still_sampled(models):
    prompts = [Prompt([1, size], size, lambda ids, size=size: len(ids) == size) for size in (9, 3)]
    passes, seen = [], []
    with (
        models[0]
        .network.get_output_embeddings()
        .register_forward_hook(lambda _, hidden, __: passes.append(len(hidden[0])))
    ):
        sampler = LocalSampler(models[0], Decoding(SamplingSettings(), True), PrefixCache(models[0]))
        sampler.sample(prompts, lambda place, _: seen.append((place, len(passes))))
    assert seen == [(1, 3), (0, 9)]
    assert passes == [2] * 3 + [1] * 6


def test_long_replies_over_several_turns_equal_generate_while_the_store_grows(models):
    """On a GPU this goes through CUDA graphs, which are recorded again as the store moves."""
    fast, plain = models
    cache, rows = PrefixCache(fast), [[*SYSTEM_PROMPT, case] for case in range(3, 43)]
    cache.capacity = 10_000
    for turn in range(2):
        lengths = [5 + place for place in range(len(rows))]
        prompts = [
            Prompt(row, n, lambda ids, n=n: len(ids) == n) for row, n in zip(rows, lengths, strict=True)
        ]
        replies = sample_ids(fast, prompts, cache)
        for place in (0, 17, 39):
            assert replies[place] == generate_greedy(plain, rows[place], lengths[place])
        rows = [[*row, *reply, 60 + turn] for row, reply in zip(rows, replies, strict=True)]
    assert DEVICE == "cpu" or (cache._graph._recorded and not cuda_graph._recorder().has_failed)
