"""Prompts and end tokens under the real chat templates that TRL ships."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import trl
from support.tiny_model import load
from transformers import AutoConfig
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.episodes import Reply, Turn
from rollboard.backend.core.policy import PolicyFailure, Request
from rollboard.backend.training.models.chat_template import prompt_ids
from rollboard.backend.training.models.policy import ModelPolicy
from rollboard.backend.training.warm_start import tokenize


def load_with_template(folder, name):
    model = load(folder)
    template = (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")
    # The tiny model has spare rows for this many.
    markers = sorted(set(re.findall(r"<\|(?:im_end|eot_id|end)\|>|<end_of_turn>", template)))
    model.tokenizer.add_tokens(markers, special_tokens=True)
    model.tokenizer.chat_template, model.tokenizer.bos_token = template, "<s>"
    return model


def messages_from(*roles):
    return [{"role": role, "content": f"Text {index}."} for index, role in enumerate(roles)]


@pytest.mark.parametrize("name", ["qwen2_5_base", "qwen3_5_nothink", "llama3_2", "gemma3", "phi3", "mistral"])
def test_a_reply_ends_where_trl_would_end_it(tiny_model, name):
    model = load_with_template(tiny_model, name)
    expected = {model.tokenizer.eos_token_id, get_chat_template_end_of_turn_token_id(model.tokenizer)}
    assert model.end_token_ids == expected


@pytest.mark.parametrize(
    ("name", "listed", "taught"),
    [
        ("gemma3", ["</s>", "<end_of_turn>"], "<end_of_turn>"),
        ("phi3", ["</s>", "<|end|>"], "<|end|>"),
        ("qwen2_5_base", ["</s>"], "</s>"),  # `generate` would not stop at its template's.
    ],
)
def test_the_warm_start_teaches_the_models_own_way_to_end_a_turn(tiny_model, name, listed, taught):
    model = load_with_template(tiny_model, name)
    model.network.generation_config.eos_token_id = model.tokenizer.convert_tokens_to_ids(listed)
    reply = tokenize(model, Turn(prompt=messages_from("user"), reply=Reply(text="Yes")))
    assert model.tokenizer.decode(reply.token_ids) == f"Yes{taught}"


@pytest.mark.parametrize("name", ["gemma", "gemma3", "mistral", "mistral_v3", "cohere", "qwen3_5_nothink"])
def test_a_strict_template_gets_every_text_in_order(tiny_model, name):
    tokenizer = load_with_template(tiny_model, name).tokenizer
    for roles in (
        ("system", "user"),
        ("system", "user", "assistant", "user"),
        ("system", "system", "user", "user"),
        ("user", "assistant", "system", "user"),
    ):
        messages = messages_from(*roles)
        prompt = tokenizer.decode(prompt_ids(tokenizer, messages))
        assert sorted(re.findall(r"Text \d\.", prompt)) == [each["content"] for each in messages_from(*roles)]
        assert prompt.index("Text 0.") < prompt.index("Text 1.")
        assert messages == messages_from(*roles)


def test_messages_that_a_template_accepts_are_left_as_they_are(tiny_model):
    tokenizer = load_with_template(tiny_model, "qwen2_5").tokenizer
    messages = messages_from("system", "user", "user")
    plain = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert prompt_ids(tokenizer, messages) == plain


def test_a_prompt_that_the_template_refuses_fails_alone(tiny_model):
    model = load_with_template(tiny_model, "gemma3")
    policy = ModelPolicy(model, SamplingSettings(max_reply_tokens=2), lambda _: False)
    refused, answered = policy.reply(
        [Request(messages_from("assistant", "user"), {}), Request(messages_from("user"), {})]
    )
    assert type(refused) is PolicyFailure and "roles must alternate" in refused.cause
    assert isinstance(answered, Reply)


def test_the_context_limit_is_found_in_a_model_that_also_reads_images(tiny_model):
    model = load(tiny_model)
    config = AutoConfig.for_model("gemma3", text_config={"max_position_embeddings": 100})
    model.network = SimpleNamespace(config=config)
    assert model.context_problem(90, 10) is None
    assert "exceed the model's 100" in model.context_problem(90, 11)
