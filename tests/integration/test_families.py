"""Each popular family of models, from the warm start to an export that plain PEFT loads."""

import json
import re

import pytest
import torch
import transformers
from peft import PeftModel
from support.families import FAMILIES, save_family
from support.jobs import inline_runner, run_to_end
from support.tiny_model import load

from rollboard.backend.config.building import overlay
from rollboard.backend.config.compute import ComputeSettings
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.schemas.exports import ExportRequest
from rollboard.backend.server.exports import Exports
from rollboard.backend.training.models.adapters import load_named_adapter
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.download import fetch_model
from rollboard.backend.training.models.exporting import write_export
from rollboard.backend.training.models.hardware import Hardware
from rollboard.backend.training.models.loading import load_model

OFF_THE_FAST_PATH = {"Qwen3.5", "LFM2", "gpt-oss", "unknown"}
QUICK = {"Qwen3.5", "Gemma 4", "gpt-oss"}
SHORT = {"steps": 2, "warm_start": {"steps": 2}, "evaluation": {"episodes": 2, "validation_episodes": 2}}
SHORT |= {"grpo": {"prompts_per_step": 2, "group_size": 4}}
# Or all of a random model's replies would tie.
SHORT |= {"rollouts": {"constrained": True}, "sampling": {"temperature": 10}}


@pytest.mark.parametrize(
    "family", [each if each in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in FAMILIES]
)
def test_a_family_trains_and_its_export_loads_in_plain_peft(family, home, tiny_spec, tmp_path, monkeypatch):
    base = save_family(tmp_path / "base", family)
    lora = TASKS["bank"].presets["gpu"].get("lora", {})
    with inline_runner(home) as runner:
        run = run_to_end(runner, overlay(tiny_spec, {"model": str(base), "lora": lora, **SHORT}))
        stored = runner.episode(runner.episodes(run.id, "held_out")[0].id).episode
        _, order = Exports(runner, home)._plan(runner.run(run.id), ExportRequest())
    assert run.provenance["shared_prefixes"] == (family not in OFF_THE_FAST_PATH)
    assert run.provenance["weights_changed"]

    trained = home.run_folder(run.id).checkpoints / "trained"
    export = write_export(order, "adapter", tmp_path)
    ours = load(base, shared_prefixes=False)
    assert ours.tokenizer.convert_tokens_to_ids(FAMILIES[family][2]) in ours.end_token_ids
    ids = prompt_ids(transformers.AutoTokenizer.from_pretrained(export), stored.turns[0].prompt)
    assert ids == prompt_ids(ours.tokenizer, stored.turns[0].prompt)

    @torch.no_grad()
    def logits(network):
        return network.eval()(input_ids=torch.tensor([ids[-40:]], device=network.device)).logits.cpu()

    untrained = logits(ours.network)
    load_named_adapter(ours, trained, "trained")
    expected = logits(ours.network)
    assert (expected - untrained).abs().max() > 0.01
    assert not [name for name, _ in ours.network.named_parameters() if "lora_" in name and "vis" in name]
    own_class = getattr(transformers, json.loads((base / "config.json").read_text())["architectures"][0])
    merged = write_export(order, "merged", tmp_path / "whole")
    monkeypatch.chdir(export)
    snippet = re.search(r"```python\n(.*?)\nmessages =", (export / "README.md").read_text(), re.DOTALL)[1]
    exec(snippet, as_the_card_says := {})
    for network in (
        as_the_card_says["model"],
        PeftModel.from_pretrained(own_class.from_pretrained(base), export),
        transformers.AutoModelForCausalLM.from_pretrained(merged),
        load_model(fetch_model(str(export)), Hardware("cpu", "float32"), ComputeSettings()).network,
    ):
        torch.testing.assert_close(logits(network), expected, atol=2e-3, rtol=1e-3)


def test_gpt_oss_is_asked_for_its_final_answer(tmp_path):
    model = load(save_family(tmp_path, "gpt-oss"))
    for _ in range(2):  # As saved in an export, too.
        prompt = model.tokenizer.decode(prompt_ids(model.tokenizer, [{"role": "user", "content": "Hi"}]))
        assert prompt.endswith("<|end|><|start|>assistant<|channel|>final<|message|>")
        model.tokenizer.save_pretrained(tmp_path)
        model = load(tmp_path)


def test_gemma_marks_its_reasoning_and_is_kept_out_of_fp16(tmp_path):
    model = load(save_family(tmp_path, "Gemma 4"), "fp16")
    assert (model.hardware.precision, model.network.dtype) == ("float32", torch.float32)
    reply = model.encode("<|channel>thought\nleft?<channel|>right<turn|>")
    assert model.decode(reply) == "<think>thought\nleft?</think>right"
    with pytest.raises(ValueError, match="overflow in fp16"):
        load(tmp_path, "fp16", dtype="fp16")
