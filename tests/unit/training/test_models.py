import json
import math
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy.stats import chisquare
from support.tiny_model import generate_greedy, load, on_device, sample_ids, save_tiny_model

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import LoraSettings, SamplingSettings
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.policy import OutOfTokens, Request
from rollboard.backend.training.models.adapters import add_adapter, save_weights
from rollboard.backend.training.models.download import fetch_model
from rollboard.backend.training.models.hardware import Hardware, choose_hardware
from rollboard.backend.training.models.loading import load_model, load_tokenizer
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.models.prefix_cache import PrefixCache
from rollboard.backend.training.models.prefix_tree import PrefixTree, split_by_tokens
from rollboard.backend.training.models.sampling import Decoding, LocalSampler, Prompt
from rollboard.backend.training.models.self_check import verify_prefix_sharing

PROMPTS = [[1, 20, 21, 22, 23, 24, 25], [1, 20, 21], [1, 20, 21, 22, 30], [1, 20, 21], list(range(40, 60))]
HELLO = Request([{"role": "user", "content": "Hello"}], {})
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8)


@given(sequences)
def test_a_tree_holds_each_prefix_once_and_a_node_sees_only_its_own(rows):
    tree = PrefixTree()
    paths = [tree.add(row) for row in rows]
    assert len(tree) == len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})
    visible = tree.visibility(range(len(tree)), range(len(tree)))
    for row, path in zip(rows, paths, strict=True):
        for position, node in enumerate(path):
            assert tree.positions[node] == position
            assert [tree.tokens[seen] for seen in visible[node].nonzero()] == row[: position + 1]


@given(sequences, st.integers(6, 12), st.booleans())
def test_splitting_keeps_every_row_and_the_budget(rows, budget, shared):
    parts = [rows[part] for part in split_by_tokens(rows, budget, shared)]
    assert [row for part in parts for row in part] == rows
    for part in parts:
        prefixes = {tuple(row[: end + 1]) for row in part for end in range(len(row))}
        if shared:
            assert len(prefixes) <= max(budget, len(part[0]) + budget // 2)
        else:
            assert len(part) * max(map(len, part)) <= budget


def test_a_prompt_longer_than_the_budget_is_shared_by_its_replies():
    rows = [[7] * 100 + [reply] * 4 for reply in range(3)]
    assert list(split_by_tokens(rows, 16, shared=True)) == [slice(0, 3)]


@pytest.mark.parametrize("batch_tokens", [16, 1024])
def test_later_turns_reuse_earlier_ones_and_reply_as_generate_does(batch_tokens, tiny_model):
    model = load(tiny_model, batch_tokens=batch_tokens)
    cache, read = PrefixCache(model), []
    rows = [[1, *range(first, first + 70)] for first in (10, 100, 200)]
    for turn in range(3):
        embeddings = model.network.get_input_embeddings()
        with embeddings.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel())):
            prompts = [Prompt(each, 4, lambda ids: len(ids) == 4) for each in rows]
            replies = sample_ids(model, prompts, cache)
        for row, reply in zip(rows, replies, strict=True):
            assert reply == generate_greedy(model, row, 4)
        rows = [[*row, *reply, 30 + turn] for row, reply in zip(rows, replies, strict=True)]
    distinct = 1 + sum(len(row) - 3 for row in rows)  # The last two tokens of each are never read.
    if model.device == "cpu":  # A hook does not see a CUDA graph being replayed.
        assert max(read) <= batch_tokens
        assert (sum(read) == distinct) == (distinct <= cache.capacity)


@pytest.mark.parametrize(
    ("architecture", "changes", "shares"),
    [
        ("llama", {}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}, True),
        ("mistral", {"sliding_window": 4}, True),
        ("starcoder2", {"sliding_window": 4}, False),
    ],
)
def test_greedy_replies_equal_generate(architecture, changes, shares, tmp_path):
    model = load(save_tiny_model(tmp_path, architecture, **changes), batch_tokens=24)
    assert model.shares_prefixes == shares
    # Some replies end early, so finished rows must drop out without disturbing the rest.
    prompts = [Prompt(each, 9, lambda ids: len(ids) == 9 or ids[-1] % 5 == 2) for each in PROMPTS]
    replies = sample_ids(model, prompts)
    assert len({len(reply) for reply in replies}) > 1
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        assert reply == generate_greedy(model, prompt, len(reply))


@pytest.mark.parametrize("shared", [True, False])
def test_sampled_pairs_of_tokens_follow_the_models_distribution(shared, tiny_model):
    model = load(tiny_model, shared_prefixes=shared, batch_tokens=100_000)
    settings = SamplingSettings(max_reply_tokens=2, temperature=0.5, top_k=3)

    def next_tokens(ids):
        top = model.network(on_device([ids])).logits[0, -1].double().topk(3)
        return zip(top.indices.tolist(), (top.values / 0.5).softmax(-1).tolist(), strict=True)

    expected = {(a, b): p * q for a, p in next_tokens(PROMPTS[1]) for b, q in next_tokens([*PROMPTS[1], a])}
    torch.manual_seed(0)
    samples, sampler = [], LocalSampler(model, Decoding(settings, False), PrefixCache(model))
    sampler.sample(
        [Prompt(PROMPTS[1], 2, lambda ids: len(ids) == 2)] * 3000, lambda _, each: samples.append(each)
    )
    seen = Counter(tuple(each.token_ids) for each in samples)
    reported = [math.exp(sum(each.log_probs)) for each in samples]
    assert reported == pytest.approx([expected[tuple(each.token_ids)] for each in samples], rel=1e-3)
    assert seen.keys() <= expected.keys()
    assert chisquare([seen[pair] for pair in expected], [3000 * p for p in expected.values()]).pvalue > 0.001


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_first_use_check_turns_a_faulty_shared_path_off(precision, tiny_model, monkeypatch, caplog):
    verify_prefix_sharing(model := load(tiny_model, precision))
    assert model.shares_prefixes
    monkeypatch.setattr(
        PrefixTree, "visibility", lambda _, rows, columns: torch.ones(len(rows), len(columns)) > 0
    )
    verify_prefix_sharing(model)
    assert (model.shares_prefixes, "its results differ" in caplog.text) == (False, True)


def test_top_p_keeps_the_smallest_set_that_reaches_it():
    logits = torch.tensor([[0.15, 0.5, 0.05, 0.3]]).log()
    torch.manual_seed(0)
    assert dict(Decoding(SamplingSettings(top_p=0.7), False).pick(logits, [0] * 500)) == pytest.approx(
        {1: math.log(0.5 / 0.8), 3: math.log(0.3 / 0.8)}
    )


def test_a_diverged_model_is_an_error_and_no_reply():
    with pytest.raises(RollboardError, match="diverged"):
        Decoding(SamplingSettings(), True).pick(torch.tensor([[0.0, torch.nan]]), [0])


def test_a_reply_records_why_it_ended(tiny_model):
    model, settings = load(tiny_model), SamplingSettings(max_reply_tokens=4)
    (cut,) = ModelPolicy(model, settings, lambda _: False, greedy=True).reply([HELLO])
    (complete,) = ModelPolicy(model, settings, lambda text: text == cut.text, greedy=True).reply([HELLO])
    model.end_token_ids = frozenset(cut.token_ids[:1])
    (ended,) = ModelPolicy(model, settings, lambda _: False, greedy=True).reply([HELLO])
    assert [(each.finish_reason, len(each.token_ids)) for each in (cut, complete, ended)] == [
        ("length", 4),
        ("complete_action", 4),
        ("end_token", 1),
    ]


def test_a_prompt_is_refused_rather_than_cut(tiny_model):
    model = load(tiny_model)
    for limit, cause in [
        ("max_reply_tokens", "exceed the model's 2048"),
        ("max_prompt_tokens", "tokens, 3."),
    ]:
        settings = SamplingSettings(**{limit: 2047 if "reply" in limit else 3})
        (refusal,) = ModelPolicy(model, settings, bool).reply([HELLO])
        assert isinstance(refusal, OutOfTokens)
        assert cause in refusal.cause


def test_each_request_keeps_its_own_limits(tiny_model):
    policy = ModelPolicy(load(tiny_model), SamplingSettings(max_reply_tokens=6), lambda _: False, greedy=True)
    (whole,) = policy.reply([HELLO])
    asked = len(whole.prompt_ids)
    limits = [{"max_tokens": 2}, {"token_budget": asked}, {"token_budget": asked + 3}, {"max_tokens": 99}]
    two, none, three, six = policy.reply([replace(HELLO, **each) for each in limits])
    assert [each.token_ids for each in (two, three, six)] == [whole.token_ids[:n] for n in (2, 3, 6)]
    assert isinstance(none, OutOfTokens)


def test_missing_weights_are_not_made_up(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "deeper")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 3}))
    with pytest.raises(ValueError, match="lack 9 of its weights"):
        load(folder)


def test_an_adapter_brings_its_chat_template_and_must_hold_its_weights(tiny_model, tmp_path):
    add_adapter(model := load(tiny_model), LoraSettings(), 0)
    save_weights(model, first := tmp_path / "first")
    model.tokenizer.chat_template = "its own"
    model.tokenizer.save_pretrained(first)
    save_weights(
        load_model(fetch_model(str(first), print), model.hardware, ComputeSettings()), tmp_path / "next"
    )
    assert load_tokenizer(fetch_model(str(tmp_path / "next"), print)).chat_template == "its own"
    weights = first / "adapter_model.safetensors"
    save_file({f"other.{name}": each.clone() for name, each in load_file(weights).items()}, weights)
    with pytest.raises(UserWarning, match="missing adapter keys"):
        load_model(fetch_model(str(first), print), model.hardware, ComputeSettings())


def test_a_misspelt_lora_target_is_named(tiny_model):
    with pytest.raises(RollboardError, match="no layer named v_prog"):
        add_adapter(load(tiny_model), LoraSettings(target_modules=["q_proj", "v_prog"]), 0)


@pytest.mark.parametrize(
    ("settings", "cuda", "bf16", "expected"),
    [
        ({}, False, False, ("cpu", "float32")),
        ({}, True, True, ("cuda", "bf16")),
        ({}, True, False, ("cuda", "fp16")),
        ({"device": "cpu"}, True, True, ("cpu", "float32")),
        ({"dtype": "float32"}, True, True, ("cuda", "float32")),
    ],
)
def test_device_and_dtype_choose_themselves(settings, cuda, bf16, expected):
    assert choose_hardware(ComputeSettings(**settings), cuda, bf16) == Hardware(*expected)


@pytest.mark.parametrize(
    ("settings", "field"), [({"device": "cuda"}, "device"), ({"dtype": "fp16"}, "dtype")]
)
def test_hardware_that_is_not_there_is_named(settings, field):
    with pytest.raises(RollboardError, match=f"compute.{field}"):
        choose_hardware(ComputeSettings(**settings), False, False)
