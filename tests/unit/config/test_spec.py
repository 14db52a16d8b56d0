"""Building specs from values and files, and writing them back as YAML and as commands."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import REPOSITORY

from rollboard.backend.config.building import build_spec, nest, spec_fields
from rollboard.backend.config.files import parse_settings, read_spec_file, to_command, to_yaml
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.urls import websocket_url
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.registry import TASKS

PRESETS = TASKS["bank"].presets
CLEAN = "task: bank\nname: café\nseed: 10\ngrpo:\n  learning_rate: 5e-6\n"


def spec_with(flat):
    return build_spec(nest({"task": "bank", **flat}), PRESETS)


def load_spec(tmp_path, content):
    path = tmp_path / "spec.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_spec(read_spec_file(path), PRESETS)


def test_every_preset_and_example_is_admitted(client, tmp_path):
    (rows := tmp_path / "rows.csv").write_text(
        "question,answer\n" + "".join(f"{n}+0?,{n}\n" for n in range(20))
    )
    presets = [{"task": task.name, "preset": preset} for task in TASKS.values() for preset in task.presets]
    examples = [read_spec_file(path) for path in (REPOSITORY / "examples").glob("*.yaml")]
    assert examples
    without_gpu = {"compute": {"vllm": "off", "optimizer": "adamw", "quantization": "none"}}
    with serve_simulator(TASKS["bank"].simulator) as url:
        for values in presets + examples:
            task = values["task"] if values["task"] in TASKS else url
            data = {"dataset": {"source": str(rows)}} if task == "dataset" else {}
            assert client.check({**values, **data, **without_gpu, "task": task}).task == task


def test_a_gpu_option_is_refused_before_queueing_where_it_cannot_run(client):
    with pytest.raises(BadInput, match=r"compute\.vllm: .*(pip install|needs a CUDA GPU)"):
        client.submit({"task": "bank", "preset": "gpu", "compute": {"device": "cpu", "vllm": "colocate"}})
    assert client.runs() == []


def test_every_setting_has_help():
    for name, field in spec_fields():
        assert field.description, name


@pytest.mark.parametrize(
    ("flat", "message"),
    [
        ({"grpo.beta": -1}, "grpo.beta: must be greater than or equal to 0"),
        ({"grpo.beta": "nan"}, "grpo.beta: must be a finite number"),
        ({"grpo.group_size": 1}, "grpo.group_size"),
        ({"grpo.group_size": 256, "grpo.prompts_per_step": 100}, "at most 4096"),
        ({"grpo.loss_type": "ppo"}, "grpo.loss_type: must be 'dapo'"),
        ({"sampling.temperature": 0}, "sampling.temperature"),
        ({"steps": True}, "steps: must be a number"),
        ({"steps": 2.5}, "steps: must be a valid integer"),
        ({"steps": 5, "epochs": 1}, "steps, epochs"),
        ({"learning_rate": 1}, "Did you mean grpo.learning_rate or warm_start.learning_rate"),
        ({"grpo.bta": 1}, "Did you mean grpo.beta"),
        ({"grpo": 3}, "grpo: this is a section"),
        ({"preset": "tpu"}, "preset: must be 'cpu' or 'gpu'"),
        ({"name": "a\x1b[2J"}, "name: must be one line"),
        ({"kind": "eval"}, "evaluation.policies"),
        ({"endpoint": "ftp://host"}, "endpoint: expected an address"),
    ],
)
def test_a_bad_setting_is_named(flat, message):
    with pytest.raises(BadInput, match=message):
        spec_with(flat)


@pytest.mark.parametrize("url", ["http://me:s3cret@host", "host/?token=s3cret", "http://me:s3cret@[bad"])
def test_a_secret_in_an_endpoint_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput, match="endpoint") as refusal:
        spec_with({"endpoint": url})
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given_url", "expected"),
    [
        ("host:81", "ws://host:81/ws"),
        ("https://host/env/", "wss://host/env/ws"),
        ("ws://host/ws", "ws://host/ws"),
        ("HTTP://[::1]:81/ws/", "ws://[::1]:81/ws"),
        ("host:443/a/b", "wss://host:443/a/b/ws"),
        ("https://huggingface.co/spaces/Owner/my_env.v2", "wss://owner-my-env-v2.hf.space/ws"),
        ("hf.co/spaces/Owner/env/tree/main", "wss://owner-env.hf.space/ws"),
        ("owner-env.hf.space/web", "wss://owner-env.hf.space/ws"),
    ],
)
def test_each_way_of_writing_an_endpoint_gives_its_websocket_url(given_url, expected):
    assert websocket_url(given_url) == expected


def test_epochs_replace_the_presets_steps():
    spec = spec_with({"epochs": 2, "grpo.prompts_per_step": 8})
    assert (spec.steps, spec.total_steps(train_scenarios=135)) == (None, 32)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# mine\n\n" + CLEAN + "lora:\n  # rank: 8\n",
        CLEAN.replace("10", "010"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("grpo:\n  ", "grpo."),
        json.dumps(
            {"task": "bank", "name": "café", "seed": 10, "grpo": {"learning_rate": 5e-6}}, indent="\t"
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert load_spec(tmp_path, content) == spec_with({"name": "café", "seed": 10, "grpo.learning_rate": 5e-6})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "setting: value"),
        (CLEAN + "seed: 3\n", "line 6 sets seed a second time"),
        (CLEAN + "grpo.learning_rate: 1\n", "grpo.learning_rate is set twice"),
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
        (CLEAN.replace("  ", "\t"), "not tabs"),
        (CLEAN + "steps: yes\n", "steps: must be a valid integer"),
        (CLEAN.replace("5e-6", "0,001"), "learning_rate: must be a valid number"),
        ("a: &x [1]\nb: *x\n", "alias"),
        ("a: " + "[" * 5000, "nested more than 16"),
        ("#" * 70_000, "64 KiB"),
        (b"PK\x03\x04", "control characters"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        load_spec(tmp_path, content)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('dataset:\n  system: "a~b~"', "a~b~"),
        ("dataset:\n~~system:~'a~b'", "a~b"),
        ("dataset:\n  system: Oui~!", "Oui~!"),
        ("dataset:\n  system: |\n    Oui~!\n", "Oui~!\n"),
        ("dataset:\n~~system:~|\n~~~~a~b\n", "a b\n"),
    ],
)
def test_a_no_break_space_in_a_value_stays(tmp_path, line, value):
    content, value = (each.replace("~", "\N{NO-BREAK SPACE}") for each in (f"task: bank\n{line}", value))
    assert load_spec(tmp_path, content).dataset.system == value


def test_an_assignment_keeps_its_spaces_unless_they_surround_the_sign():
    given = parse_settings(["dataset.system= Answer: ", "preset = cpu ", "separator= ", "steps="])
    assert given == {"dataset": {"system": " Answer: "}, "preset": "cpu", "separator": " ", "steps": None}


def test_template_arguments_keep_their_types_through_files_and_commands(tmp_path):
    arguments = {"enable_thinking": False, "effort": "low", "budget": 5}
    spec = spec_with({"sampling.chat_template_kwargs": arguments})
    assert load_spec(tmp_path, to_yaml(spec)).sampling.chat_template_kwargs == arguments
    assert parse_settings(shlex.split(to_command(spec, PRESETS))[-1:]) == nest(
        {"sampling.chat_template_kwargs": arguments}
    )


@pytest.mark.parametrize("arguments", [{"a %}": 1}, {"messages": 1}, {"a": [1]}, {"a": "false"}])
def test_a_bad_template_argument_is_refused(arguments):
    with pytest.raises(BadInput, match=r"sampling\.chat_template_kwargs"):
        spec_with({"sampling.chat_template_kwargs": arguments})


names = st.sampled_from(["null", "no", "007", "1e3", "- a: b", "$(x) 'y'", "[x]"]) | st.text(
    st.characters(categories=["L", "N", "P", "S"]), min_size=1
)


@given(name=names, rate=st.floats(1e-12, 1))
def test_yaml_gives_the_same_spec_back(tmp_path_factory, name, rate):
    spec = spec_with(
        {"name": name, "grpo.learning_rate": rate, "epochs": 0.5, "compute.shared_prefixes": False}
    )
    assert load_spec(tmp_path_factory.getbasetemp(), to_yaml(spec)) == spec


@pytest.mark.parametrize("text", ["true", "tRue", "FALSe", "1e5", "null"])
def test_text_that_looks_like_another_type_reads_back_as_text(tmp_path, text):
    spec = spec_with({}).model_copy(update={"trl": {"lr_scheduler_kwargs": {"decay_type": text}}})
    assert load_spec(tmp_path, to_yaml(spec)) == spec


def test_the_command_holds_only_what_differs_from_the_preset():
    spec = spec_with({"name": "it's; $(x)", "epochs": 2, "grpo.beta": 0, "lora.target_modules": ["q_proj"]})
    words = shlex.split(to_command(spec, PRESETS))
    assert words[:7] == ["rollboard", "train", "bank", "--name", "it's; $(x)", "--epochs", "2.0"]
    assert parse_settings(words[8::2]) == {"lora": {"target_modules": ["q_proj"]}, "grpo": {"beta": "0.0"}}
    assert to_command(spec_with({}), PRESETS) == "rollboard train bank"
