"""What a GPU's memory, driver and precision can do to a run, as far as a CPU can show it."""

import pytest
import torch
from support.tiny_model import generate_greedy, load, sample_ids
from transformers import AutoConfig

from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.training.jobs.vllm_trial import try_vllm
from rollboard.backend.training.models.driver import explain_mismatch
from rollboard.backend.training.models.memory import bytes_per_token, fit_batch_tokens
from rollboard.backend.training.models.sampling import Decoding, Prompt


@pytest.mark.parametrize("greedy", [True, False])
@pytest.mark.parametrize("row", [[0, torch.inf], [0, torch.nan], [-torch.inf] * 2])
def test_logits_that_are_not_finite_stop_the_run(row, greedy):
    with pytest.raises(RollboardError, match="overflowed"):
        Decoding(SamplingSettings(), greedy).pick(torch.tensor([[0, -torch.inf], row]), [0, 1])


@pytest.mark.parametrize("shares", [True, False])
def test_sampling_goes_on_in_smaller_passes_when_memory_runs_out(tiny_model, shares):
    prompts = [[10 + number, *range(20, 140)] for number in range(6)]
    expected = [generate_greedy(load(tiny_model), each, 5) for each in prompts]
    model, passes = load(tiny_model, shared_prefixes=shares), []

    def fail(*_):
        passes.append(None)
        if len(passes) == 3 or len(passes) > 99:
            raise torch.OutOfMemoryError

    model.network.get_input_embeddings().register_forward_hook(fail)
    asked = [Prompt(each, 5, lambda ids: len(ids) == 5) for each in prompts]
    assert (sample_ids(model, asked), model.batch_tokens) == (expected, 512)
    passes += [None] * 99
    with pytest.raises(RollboardError, match="even in passes of 64 tokens"):
        sample_ids(model, asked)


def test_the_token_budget_follows_the_free_memory(tiny_model):
    sizes = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36}
    three_billion = AutoConfig.for_model("qwen2", num_attention_heads=16, num_key_value_heads=2, **sizes)
    assert (
        4096 * bytes_per_token(three_billion, 2, False)
        > 18e9
        > 4096 * bytes_per_token(three_billion, 2, True)
    )
    model = load(tiny_model, batch_tokens=4096)
    fit_batch_tokens(model, 1e9, False)
    assert model.batch_tokens == 4096
    fit_batch_tokens(model, 1000 * bytes_per_token(model.network.config, 4, False), False)
    assert model.batch_tokens == 600


@pytest.mark.parametrize(
    ("newest_cuda", "built_for", "advice"),
    [
        (12040, "13.0", "torch==2.9.1 --index-url https://download.pytorch.org/whl/cu126"),
        (13000, None, "whl/cu130"),
        (11080, "13.0", "Update the driver"),
        (13000, "12.8", "nvidia-smi"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_the_line_that_fits_its_driver(newest_cuda, built_for, advice):
    assert advice in explain_mismatch("550.54", newest_cuda, "2.9.1+cpu", built_for)


def test_a_vllm_that_cannot_start_is_quoted(tmp_path, monkeypatch):
    (tmp_path / "vllm.py").write_text("def LLM(**o): raise ValueError(f'No room for {o[\"max_model_len\"]}')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(RollboardError, match=r"(?s)vLLM cannot start.*No room for 300"):
        try_vllm(tmp_path, ComputeSettings(), 300)
