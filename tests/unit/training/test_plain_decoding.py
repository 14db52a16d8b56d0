"""Off the fast path, forced tokens and shared prompts take no passes of their own, and change no result."""

from dataclasses import replace

import pytest
import torch
from support.constraints import DIGITS, FITTING, MOVES, TEMPERATURE, ask, plain_log_probs, replies_to
from support.tiny_model import DEVICE, load, save_tiny_model

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.constraints import Constraint
from rollboard.backend.training.models import plain_scoring
from rollboard.backend.training.models.adapters import prepare_to_train, trainable_weights
from rollboard.backend.training.models.architectures import ARCHITECTURES
from rollboard.backend.training.models.cpu_linear import CpuLoraLinear
from rollboard.backend.training.models.scoring import plain_scores

GAP_ARCHITECTURES = [name for name, each in ARCHITECTURES.items() if each.allows_gaps]
RESUMING_ARCHITECTURES = [name for name, each in ARCHITECTURES.items() if each.resumes]
OFF_THE_TREE = [name for name, each in ARCHITECTURES.items() if each.continues_from_cache]

# Forced runs of different lengths, with a choice on each side.
ROUTES = Constraint.one_of(
    f"{start} and then, at long last, {end}" for start in ("up", "down the hill", "x") for end in "123"
)
REQUESTS = [
    ask(each, text)
    for each in (ROUTES, FITTING, DIGITS, replace(MOVES, reasoning_tokens=3))
    for text in ("Hello", "A longer prompt")
]
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{each}_head_dim": 8 for each in ("key", "value")},
    **{f"linear_num_{each}_heads": 2 for each in ("key", "value")},
}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
SIZES = {
    "qwen2_moe": {**EXPERTS, "shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    "bamba": {**MAMBA, "attn_layer_indices": [1]},
    "falcon_h1": {**MAMBA, "mamba_d_ssm": 128},
    "granitemoehybrid": {**MAMBA, "layer_types": ["mamba", "attention"], "num_local_experts": 2},
    "nemotron_h": {
        **{"mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 1, "ssm_state_size": 8, "chunk_size": 8},
        **{"moe_intermediate_size": 16, "moe_shared_expert_intermediate_size": 16},
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "olmo_hybrid": LINEAR,
    "qwen3_next": {**LINEAR, **EXPERTS},
    "qwen3_5_text": LINEAR,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "num_experts_per_tok": 1},
}


def counted(folder, architecture, **changes):
    """Return a model on the plain path, and a list that gets the width of each of its passes."""
    save_tiny_model(folder, architecture, **SIZES.get(architecture, {}), **changes)
    model, widths = load(folder, shared_prefixes=False), []
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: widths.append(ids[0].shape[1])
    )
    return model, widths


def assert_scored_as_by_one_pass(model, replies):
    for reply in replies:
        assert reply.finish_reason == "complete_action"
        reported = [reply.log_probs[index] for index in reply.sampled_positions]
        assert reported == pytest.approx(plain_log_probs(model.network, reply).tolist(), abs=2e-4)


@pytest.mark.parametrize("architecture", GAP_ARCHITECTURES)
def test_a_batch_takes_as_many_passes_as_its_longest_reply_has_choices(architecture, tmp_path):
    model, widths = counted(tmp_path, architecture)
    replies = replies_to(model, REQUESTS)
    assert len(widths) == max(len(each.sampled_positions) for each in replies)
    assert_scored_as_by_one_pass(model, replies)


@pytest.mark.parametrize(
    ("architecture", "changes", "keeps_cache"),
    [
        *((each, {}, True) for each in RESUMING_ARCHITECTURES),
        ("mistral", {"sliding_window": 4}, True),
        ("gemma2", {"sliding_window": 130}, True),  # Room for gaps at first, and then none.
        ("mpt", {}, True),
        ("mamba", {}, False),
        ("jamba", {}, False),
    ],
)
def test_no_pass_is_only_for_forced_tokens_whatever_the_cache(architecture, changes, keeps_cache, tmp_path):
    model, widths = counted(tmp_path, architecture, **changes)
    (alone,) = replies_to(model, [ask(ROUTES)])
    assert len(widths) == len(alone.sampled_positions) == 2
    assert (sum(widths) == len(alone.prompt_ids) + alone.sampled_positions[-1]) == keeps_cache
    widths.clear()
    replies = replies_to(model, REQUESTS)
    offsets = {index - each.sampled_positions[0] for each in replies for index in each.sampled_positions}
    assert len(widths) <= len(offsets) < max(offsets)
    assert_scored_as_by_one_pass(model, [alone, *replies])


@pytest.mark.parametrize("architecture", ["lfm2", "qwen3_5_text", "gpt_oss", "gpt2"])
def test_32_replies_are_one_batch_in_which_each_prompt_is_read_once(architecture, tmp_path):
    model, _ = counted(tmp_path, architecture)
    rows = []
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: rows.append(len(ids[0])))
    replies = replies_to(model, [ask(None, text) for text in ("Hello " * 20, "Good day")] * 16)
    assert rows == [2] + [32] * (max(len(each.token_ids) for each in replies) - 1)
    for reply in replies[:6]:
        expected = plain_scores(model, [reply], TEMPERATURE).log_probs.tolist()
        assert reply.log_probs == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("architecture", [*OFF_THE_TREE, "llama", "mamba", "gpt2"])
def test_the_reference_reads_a_shared_prompt_once_where_the_cache_allows(architecture, tmp_path):
    model, _ = counted(tmp_path, architecture, **({"sliding_window": 8} if architecture == "gemma2" else {}))
    requests = [ask(each, "Hello " * 20) for each in (ROUTES, FITTING, DIGITS, None)]
    replies, read = replies_to(model, [requests[0], ask(None, "Alone"), *requests[1:]]), []
    expected = [plain_scores(model, [each], TEMPERATURE).log_probs.tolist() for each in replies]
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    model.batch_tokens = 512
    found = plain_scoring.plain_log_probs(model, replies, TEMPERATURE)
    assert [each.tolist() for each in found] == [pytest.approx(each, abs=2e-4) for each in expected]
    assert (read[0] == len(replies[0].prompt_ids) - 1 and len(read) == 3) == (architecture in OFF_THE_TREE)


@pytest.mark.parametrize("architecture", OFF_THE_TREE)
def test_the_faster_layers_leave_the_gradients_as_they_are(architecture, tmp_path):
    plain, _ = counted(tmp_path, architecture)
    fast, replies, gradients = load(tmp_path), replies_to(plain, REQUESTS[:2]), []
    for model in (plain, fast):
        torch.manual_seed(0)
        prepare_to_train(model, RunSpec(task="bank", model="tiny", steps=1))
        plain_scores(model, replies, TEMPERATURE).log_probs.sum().backward()
        gradients.append(
            torch.cat([e.grad.flatten() for e in trainable_weights(model) if e.grad is not None])
        )
        is_replaced = any(isinstance(each, CpuLoraLinear) for each in model.network.modules())
        assert is_replaced == (model is fast and DEVICE == "cpu")
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def test_a_seed_gives_the_same_draws_as_on_the_fast_path(tiny_model):
    models = [load(tiny_model, shared_prefixes=each) for each in (True, False)]
    requests = [*REQUESTS, ask(None)]
    # The fast path draws for the rows in the order of their tokens.
    starts = [
        each.prompt_ids + each.token_ids[: each.sampled_positions[0]]
        for each in replies_to(models[0], requests)
    ]
    requests = [requests[index] for index in sorted(range(len(requests)), key=starts.__getitem__)]
    fast, plain = (replies_to(model, requests) for model in models)
    assert [each.token_ids for each in plain] == [each.token_ids for each in fast]


def test_a_free_reply_is_read_one_token_a_pass(tmp_path):
    model, widths = counted(tmp_path, "llama")
    (reply,) = replies_to(model, [ask(None)])
    assert widths == [len(reply.prompt_ids)] + [1] * (len(reply.token_ids) - 1)
