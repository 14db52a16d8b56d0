"""Whole runs with every weight trained, and with each option for memory and speed."""

import json
import os
import weakref

import pytest
import torch
from bitsandbytes.optim import GlobalOptimManager
from safetensors.torch import load_file
from support.fake_vllm import FakeVllm
from support.jobs import inline_runner, run_to_end
from support.tiny_model import DEVICE, load
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollboard.backend.config import checks
from rollboard.backend.config.building import overlay
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.training import support
from rollboard.backend.training.jobs import train
from rollboard.backend.training.models.adapters import fingerprint, prepare_to_train
from rollboard.backend.training.models.sampling import Prompt
from rollboard.backend.training.vllm_sampler import TrlVllm, VllmSampler
from rollboard.backend.training.warm_start import build_optimizer


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def runner(home):
    with inline_runner(home) as runner:
        yield runner


@pytest.fixture(scope="module")
def short(tiny_model):
    return {
        "task": "bank",
        "model": str(tiny_model),
        "steps": 2,
        "grpo": {"prompts_per_step": 2, "group_size": 4, "learning_rate": 1e-4},
        "warm_start": {"source": "none"},
        "evaluation": {"episodes": 2, "validate_every": 0},
    }


@pytest.fixture(scope="module")
def full_run(runner, short):
    """Its warm start teaches the format, so that rewards differ in every run that starts from it."""
    warm = {"source": "random", "steps": 30, "learning_rate": 3e-3}
    return run_to_end(runner, overlay(short, {"tuning": "full", "warm_start": warm}))


@pytest.fixture(scope="module")
def further(short, full_run):
    return {**short, "model": full_run.id}


@pytest.fixture(scope="module")
def lora_run(runner, further):
    return run_to_end(runner, overlay(further, {"grpo": {"learning_rate": 1e-3}}))


def folder(home, run, name="trained"):
    return home.run_folder(run.id).checkpoints / name


def weights(folder):
    (file,) = folder.glob("*.safetensors")
    return load_file(file)


def all_differ(first, second):
    return first.keys() == second.keys() and not any(first[name].equal(second[name]) for name in first)


def replies(runner, run, policy):
    found = [each.reply for each in runner.episodes(run.id, "held_out") if each.policy == policy]
    assert found
    return found


def curve(runner, run, name):
    return [value for _, value in runner.metrics(run.id, [name])[name]]


def evaluation(runner, values, *policies):
    values = {key: value for key, value in values.items() if key != "steps"}
    return run_to_end(runner, overlay(values, {"kind": "eval", "evaluation": {"policies": list(policies)}}))


def test_every_weight_moves_in_the_warm_start_and_again_in_grpo(home, runner, full_run, tiny_model):
    warm, trained = (weights(folder(home, full_run, name)) for name in ("warm-start", "trained"))
    assert all_differ(weights(tiny_model), warm)
    assert all_differ(warm, trained)
    first, second = curve(runner, full_run, "kl")
    assert first == 0 < second
    assert full_run.provenance["weights_changed"] is True
    assert full_run.provenance["kl_reference_model"] == f"{tiny_model} after this run's warm start"


@pytest.mark.parametrize(("name", "policy"), [("warm-start", "warm-start"), ("checkpoint-2", "trained")])
def test_plain_transformers_gives_the_stored_reply(name, policy, home, runner, full_run):
    path = folder(home, full_run, name)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(path), AutoTokenizer.from_pretrained(path)
    stored = next(each for each in runner.episodes(full_run.id, "held_out") if each.policy == policy)
    (turn,) = runner.episode(stored.id).episode.turns
    prompt = tokenizer.apply_chat_template(turn.prompt, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=12, do_sample=False)[0, prompt["input_ids"].size(1) :]
    assert turn.reply.text
    assert tokenizer.decode(ids).startswith(turn.reply.text)
    assert model.config.use_cache


def test_an_evaluation_of_whole_models_repeats_the_runs_results(runner, short, full_run):
    here = {"base": "base", "warm-start": f"{full_run.id}:warm-start", "trained": full_run.id}
    again = evaluation(runner, short, *here.values())
    for there, name in here.items():
        assert replies(runner, again, name) == replies(runner, full_run, there)
    assert replies(runner, full_run, "base") != replies(runner, full_run, "trained")


def test_lora_on_a_whole_checkpoint_names_it_as_its_base(home, runner, full_run, lora_run):
    config = json.loads((folder(home, lora_run) / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(folder(home, full_run))
    assert replies(runner, lora_run, "base") == replies(runner, full_run, "trained")
    assert all(each.any() for each in weights(folder(home, lora_run)).values())
    assert lora_run.provenance["weights_changed"] is True


def test_an_adapter_trained_further_changes(home, runner, short, lora_run):
    run = run_to_end(runner, {**short, "model": f"{lora_run.id}:trained"})
    assert all_differ(weights(folder(home, lora_run)), weights(folder(home, run)))
    assert run.provenance["weights_changed"] is True
    assert run.provenance["kl_reference_model"] == f"the adapter {lora_run.id}:trained, as loaded"


def test_an_adapter_is_merged_before_every_weight_trains(home, runner, short, full_run, lora_run):
    values = {"model": lora_run.id, "tuning": "full", "grpo": {"learning_rate": 1e-7}}
    run = run_to_end(runner, overlay(short, values))
    layer = "model.layers.0.mlp.up_proj"
    base, after = (weights(folder(home, each))[f"{layer}.weight"] for each in (full_run, run))
    a, b = (weights(folder(home, lora_run))[f"base_model.model.{layer}.lora_{x}.weight"] for x in "AB")
    assert 0 < (after - (base + 2 * b @ a)).abs().max() < 1e-6 < 1e-4 < (after - base).abs().max()
    assert run.provenance["weights_changed"] is True
    assert replies(runner, run, "base") == replies(runner, lora_run, "trained")


def test_a_run_with_nothing_to_learn_says_that_no_weight_changed(runner, short):
    run = run_to_end(runner, overlay(short, {"grpo": {"beta": 0}, "sampling": {"max_reply_tokens": 1}}))
    assert curve(runner, run, "reward_std") == [0, 0]
    assert (run.provenance["weights_changed"], run.provenance["kl_reference_model"]) == (False, None)


def test_the_fingerprint_sees_one_last_digit():
    weight = torch.linspace(-1, 1, 100_000)
    before = fingerprint([weight])
    weight[7] = weight[7].nextafter(torch.tensor(1.0))
    assert fingerprint([weight]) != before


@pytest.mark.slow
def test_full_tuning_in_bf16_keeps_small_updates_and_frees_the_trainer(
    home, runner, further, full_run, monkeypatch
):
    held, alive = [], []

    def remember(model, spec):
        prepare_to_train(model, spec)
        held.append(weakref.ref(model.network.lm_head.weight))

    def load_model(*given, real=train.load_model):
        alive.append(held[0]() is not None)
        return real(*given)

    monkeypatch.setattr(train, "prepare_to_train", remember)
    monkeypatch.setattr(train, "load_model", load_model)
    compute = {"dtype": "bf16", "optimizer": "adamw_8bit", "activation_checkpointing": True}
    values = {"tuning": "full", "compute": compute, "grpo": {"learning_rate": 1e-6}}
    run = run_to_end(runner, overlay(further, values))
    before, after = (weights(folder(home, each))["lm_head.weight"] for each in (full_run, run))
    assert 0 < (after - before).abs().max() < 1e-5
    assert curve(runner, run, "kl")[0] == 0
    assert alive == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype",
    ["float32", pytest.param("bf16", marks=pytest.mark.slow), *(["fp16"] if DEVICE == "cuda" else [])],
)
def test_a_4_bit_base_trains_with_8_bit_state_and_is_evaluated_alike(dtype, home, runner, further, full_run):
    compute = {"quantization": "4bit", "optimizer": "adamw_8bit", "activation_checkpointing": True}
    warm = {"source": "random", "steps": 1}
    changes = {"compute": {**compute, "dtype": dtype}, "lora": {"rank": 32}, "warm_start": warm}
    run = run_to_end(runner, values := overlay(further, changes))
    assert all_differ(weights(folder(home, run, "warm-start")), weights(folder(home, run)))
    assert run.provenance["kl_reference_model"] == f"{full_run.id} in 4 bits after this run's warm start"
    assert curve(runner, run, "kl")[0] == 0
    state = torch.load(folder(home, run, "checkpoint-2") / "optimizer.pt")["state"]
    assert "torch.uint8" in str(state)
    again = evaluation(runner, values, run.id)
    assert again.provenance["policies"][run.id]["quantization"] == "4bit"
    assert replies(runner, again, run.id) == replies(runner, run, "trained")


def test_the_warm_starts_optimiser_holds_8_bit_state():
    GlobalOptimManager.get_instance().initialize()  # An earlier trainer left overrides in it.
    weight = torch.nn.Parameter(torch.ones(64, 64))
    spec = RunSpec(task="bank", model="tiny", steps=1, compute={"optimizer": "adamw_8bit"})
    optimizer = build_optimizer([weight], spec)
    weight.sum().backward()
    optimizer.step()
    assert optimizer.state[weight]["state1"].dtype == torch.uint8
    torch.testing.assert_close(weight.data, torch.full((64, 64), 1 - spec.warm_start.learning_rate))


def test_a_model_that_is_stored_quantised_cannot_be_fully_tuned(tiny_model, tmp_path):
    model = load(tiny_model, quantization="4bit")
    model.network.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(RollboardError, match="stored quantised"):
        prepare_to_train(load(tmp_path), RunSpec(task="bank", model="tiny", steps=1, tuning="full"))


@pytest.mark.slow
def test_trl_fields_reach_the_schedule_the_optimiser_and_the_checkpoints(home, runner, further):
    schedule = {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.5}}
    trl = {**schedule, "optim": "rmsprop", "save_total_limit": 1}
    run = run_to_end(runner, overlay(further, {"trl": trl, "grpo": {"checkpoint_every": 1}}))
    assert curve(runner, run, "learning_rate") == pytest.approx([1e-4, 0.75e-4])
    (kept,) = home.run_folder(run.id).checkpoints.glob("checkpoint-*")
    assert "square_avg" in torch.load(kept / "optimizer.pt")["state"][0]
    assert folder(home, run).is_dir()


@pytest.mark.parametrize(
    "changes",
    [
        {"compute": {"vllm": "colocate", "vllm_memory_share": 0.4, "quantization": "4bit"}},
        {"compute": {"vllm": "server", "vllm_url": "127.0.0.1:9"}, "tuning": "full"},
    ],
    ids=["colocate", "server"],
)
def test_vllm_samples_from_each_steps_weights(
    changes, home, runner, further, full_run, tiny_model, monkeypatch
):
    vllm = FakeVllm(monkeypatch, tiny_model)
    monkeypatch.setattr(checks, "find_spec", lambda name: name)
    monkeypatch.setattr(support, "require_gpu_for", lambda *_: None)
    monkeypatch.setattr(runner.catalog, "hardware_problem", support.require_support)
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    run = run_to_end(runner, overlay(further, changes))
    assert (vllm.syncs, len(vllm.requests)) == (2, 16), "once a step, and never for the evaluation"
    assert max(curve(runner, run, "sampling/sampling_logp_difference/max")) < 1e-3
    assert curve(runner, run, "sampling/frac_modified_importance_sampling_ratio") == [0, 0]
    assert curve(runner, run, "kl")[1] > 0
    stored = [runner.episode(each.id).episode for each in runner.episodes(run.id, "train")]
    complete = [each.turns[0].reply.text for each in stored if each.outcome == "scored"]
    assert complete
    assert all(text.endswith("}") for text in complete)
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"
    expected = {
        "colocate": {
            "model": str(folder(home, full_run)),
            "gpu_memory_utilization": 0.4,
            "trust_remote_code": False,
            "max_model_len": 2048,
        },
        "server": {"base_url": "http://127.0.0.1:9"},
    }
    assert vllm.options.items() >= expected[changes["compute"]["vllm"]].items()


class Counting:
    """Replies 0, 1, 2 and so on after a prompt's first token, for as long as it may."""

    def __init__(self):
        self.generation_kwargs = {}

    def sync_weights(self):
        pass

    def generate(self, prompts, images, num_generations):
        ids = [range(prompt[0], 9)[: self.max_completion_length] for prompt in prompts]
        return prompts, ids, [[[None]] * len(each) for each in ids], None, None


def ids_from_vllm(prompts):
    ids = []
    VllmSampler(TrlVllm(Counting()), 0).sample(prompts, lambda _, sample: ids.append(sample.token_ids))
    return ids


def test_each_prompt_keeps_its_own_limit_under_vllm():
    prompts = [Prompt([0], 4, lambda _: False), Prompt([1], 2, lambda _: False), Prompt([2], 4, bool)]
    assert ids_from_vllm(prompts) == [[0, 1, 2, 3], [1, 2], [2]]


@pytest.mark.parametrize(("prompt", "cause"), [([9], "sent no token"), ([], "vLLM failed: IndexError")])
def test_a_failure_of_vllm_is_an_error_and_no_reply(prompt, cause):
    with pytest.raises(RollboardError, match=cause):
        ids_from_vllm([Prompt(prompt, 4, bool)])
