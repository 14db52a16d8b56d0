"""Unsloth and AReaL themselves, each in a venv of its own that borrows this one's torch.

ENGINE_VENVS may name a folder in which to keep the two venvs between runs.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from safetensors.torch import load_file
from support.engines import SMALL, SUPPORT, add_empty_packages, divert_module
from support.gated import processes_in
from support.processes import REPOSITORY, wait_for_run, wait_until
from support.tiny_model import TEMPLATE, save_tiny_model

from rollboard import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.envs.tasks.math.agents import CHECK_PROMPT
from rollboard.backend.server.api.servers import private_runner

pytestmark = pytest.mark.slow

# Without their dependencies, which include CUDA builds; and then those that they import.
PACKAGES = {
    "unsloth": (
        "unsloth==2026.10.9 unsloth_zoo==2026.12.13 cut_cross_entropy triton torchao diffusers",
        "trl==1.15.0 transformers==5.17.0 datasets<5 tyro sentencepiece hf_transfer msgspec einops structlog "
        "json5 nest-asyncio wheel",
    ),
    "areal": (
        "areal==1.0.4 torchdata trackio kernels==0.12.2",
        "transformers==5.3.0 peft==0.18.1 omegaconf==2.4.0.dev2 hydra-core==1.4.0.dev1 camel-ai==0.2.90 "
        "mcp<2 colorama colorlog tabulate wandb aiofiles aiohttp orjson pybase64 uvloop flask "
        "setproctitle pyzmq einops msgspec swanlab==0.6.12 ray numba lark pylatexenc pillow "
        "math-verify==0.8.0 python-dotenv prettytable tensorboardx zstandard blosc networkx",
    ),
}
SECONDS = 1200


def install(engine, tmp_path_factory):
    venv = Path(os.environ.get("ENGINE_VENVS") or tmp_path_factory.mktemp("engines")) / engine
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (site,) = venv.glob("lib/python*/site-packages")
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        pip, (alone, rest) = [venv / "bin/python", "-m", "pip", "install", "--no-compile"], PACKAGES[engine]
        subprocess.run([*pip, *rest.split()], check=True)
        subprocess.run([*pip, "--no-deps", *alone.split()], check=True)
    return venv / "bin/python"


@pytest.fixture(scope="module")
def unsloth(tmp_path_factory):
    return install("unsloth", tmp_path_factory)


@pytest.fixture(scope="module")
def areal(tmp_path_factory):
    add_empty_packages(python := install("areal", tmp_path_factory), "sglang", "flash_attn")
    return python


@pytest.fixture
def client(home):
    home.runner_settings.write_text('gpus = ["0", "1"]')
    with private_runner(home) as url, Client(url, home.token()) as client:
        yield client


def weights(home, run, name):
    (file,) = (home.run_folder(run.id).checkpoints / name).glob("*.safetensors")
    return load_file(file)


def largest_change(before, after):
    assert before.keys() == after.keys()
    return max(float((before[name].float() - after[name].float()).abs().max()) for name in before)


def finish(client, run):
    run = wait_for_run(client, run, SECONDS)
    assert run.status == "succeeded", f"{run.error}\n{client.log(run.id)[-6000:]}"
    return run


def test_unsloth_trains_a_4_bit_model_and_resumes_where_it_was_stopped(unsloth, client, home, tiny_model):
    home.engine_python("unsloth").parents[2].mkdir()
    home.engine_python("unsloth").parents[1].symlink_to(unsloth.parents[1])
    values = {"task": "bank", "engine": "unsloth", "model": str(tiny_model), **SMALL, "steps": 30}
    run = client.submit(overlay(values, {"warm_start": {"steps": 30}, "grpo": {"checkpoint_every": 15}}))
    wait_until(lambda: (now := client.run(run.id)).is_finished or "reward" in client.metrics(now.id), SECONDS)
    client.stop(run.id)
    stopped = wait_for_run(client, run, SECONDS)
    assert stopped.status == "stopped", f"{stopped.error}\n{client.log(run.id)[-6000:]}"
    run = finish(client, client.resume(run.id))
    assert run.provenance["resumed_from_step"] == stopped.checkpoints[-1].step > 0
    assert (run.provenance["quantization"], run.provenance["engine_versions"]["trl"]) == ("4bit", "1.15.0")
    curves = client.metrics(run.id)
    for name in ("reward", "loss", "kl", "grad_norm", "learning_rate"):
        assert [step for step, _ in curves[name]] == list(range(1, 31))
    # KL is from the warm start. It would be 0 again if the resume had lost the trained weights.
    assert curves["kl"][0][1] < 1e-5 < curves["kl"][run.provenance["resumed_from_step"]][1]
    assert largest_change(weights(home, run, "warm-start"), weights(home, run, "checkpoint-30")) > 1e-3
    assert {each.policy for each in client.episodes(run.id, "held_out")} >= {"base", "warm-start", "trained"}


def test_the_trainer_that_unsloth_writes_for_a_gpu_trains_on_stored_states(unsloth, client, home, tiny_model):
    divert_module(home.engine_python("unsloth"), unsloth, "engine_on_cpu.py", "rewritten_trainer")
    values = {"task": "bank-calls", "engine": "unsloth", "model": str(tiny_model), **SMALL}
    changes = {"compute": {"quantization": "none"}, "rollouts": {"state_episodes": 4}}
    run = finish(client, client.submit(overlay(values, changes | {"warm_start": {"steps": 30}})))
    # This trainer measures KL from the base model, so the warm start shows from the first step.
    assert [(step, kl > 0) for step, kl in client.metrics(run.id)["kl"]] == [(n, True) for n in (1, 2, 3, 4)]
    assert largest_change(weights(home, run, "warm-start"), weights(home, run, "checkpoint-4")) > 1e-4


@pytest.fixture
def areal_run(areal, home, tmp_path):
    """Give the runner AReaL, with stand-ins for SGLang and flash attention, and return a run's settings."""
    divert_module(python := home.engine_python("areal"), areal, "engine_on_cpu.py", "areal")
    divert_module(python.with_name("python3"), areal, "sglang_on_cpu.py")
    rows = [{"question": f"What is {n} - {n} + {n % 2}?", "answer": str(n % 2)} for n in range(40)]
    (sums := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    values = {"task": "math", "engine": "areal", "model": str(save_tiny_model(tmp_path / "qwen", "qwen2"))}
    changes = {"dataset": {"source": str(sums)}, "warm_start": {"source": "expert", "steps": 12}}
    return overlay(values | SMALL, changes | {"grpo": {"group_size": 8}, "sampling": {"temperature": 2}})


def test_areal_trains_on_a_camel_agents_two_calls(areal_run, client, home):
    run = finish(client, client.submit(areal_run))
    curves = client.metrics(run.id)
    for name in ("reward", "loss", "grad_norm", "learning_rate", "entropy"):
        assert [step for step, _ in curves[name]] == [1, 2, 3, 4]
    # The learner reads the tokens as the sampler drew them.
    assert curves["sampling/importance_sampling_ratio/mean"][0][1] == pytest.approx(1, abs=0.05)
    first_step = client.episodes(run.id, "train", 1)
    assert curves["advantages/max"][0][1] == pytest.approx(
        max(each.advantage for each in first_step), abs=1e-3
    )
    solved, checked = client.episode(max(first_step, key=lambda each: each.advantage).id).episode.turns
    assert [each["role"] for each in checked.prompt] == ["system", "user", "assistant", "user"]
    assert (checked.prompt[:2], checked.prompt[3]["content"]) == (solved.prompt, CHECK_PROMPT)
    assert solved.advantage == pytest.approx(0.9 * checked.advantage) != 0
    assert largest_change(weights(home, run, "warm-start"), weights(home, run, "checkpoint-4")) > 1e-3
    assert {each.policy for each in client.episodes(run.id, "held_out")} >= {"base", "warm-start", "trained"}


def test_areal_serves_on_loopback_and_saves_the_model_when_stopped(areal_run, client, home):
    run = client.submit(overlay(areal_run, {"steps": 500, "warm_start": {"source": "none"}}))
    wait_until(lambda: client.run(run.id).is_finished or "reward" in client.metrics(run.id), SECONDS)
    assert client.run(run.id).error is None
    sockets = [each for process in processes_in(home.runs) for each in process.net_connections()]
    addresses = [each.laddr.ip for each in sockets if each.status == "LISTEN"]
    # The others are torch's rendezvous: the controller's, the learners' and that for sending weights.
    assert len([each for each in addresses if each != "127.0.0.1"]) == 3 < len(addresses), addresses
    client.stop(run.id)
    run = wait_for_run(client, run, SECONDS)
    assert (run.status, run.checkpoints[-1].step) == ("stopped", run.step)
    assert weights(home, run, run.checkpoints[-1].name)
    wait_until(lambda: not processes_in(home.runs))  # The job reports its end before it exits.


def test_areal_refuses_a_llama_before_it_starts_a_worker(areal_run, client, tiny_model):
    run = client.submit(overlay(areal_run, {"model": str(tiny_model), "warm_start": {"source": "none"}}))
    assert "that llama models do not take" in wait_for_run(client, run, SECONDS).error


def test_the_workflow_discounts_each_call_and_never_trains_on_a_failure(areal, tiny_model, tmp_path):
    roles = ("system", "user", "assistant", "user")
    prompt = [{"role": role, "content": f"Message {n}"} for n, role in enumerate(roles)]
    sampling = {"max_reply_tokens": 8, "max_prompt_tokens": None, "temperature": 1, "top_p": 1}
    rollouts = {"turn_discount": 0.5, "max_trajectory_tokens": 1000}
    plan = {"spec": {"grpo": {"group_size": 1}, "sampling": sampling, "rollouts": rollouts}, "socket": ""}
    plan |= {"model": str(tiny_model), "chat_template": TEMPLATE, "context": 200}
    (file := tmp_path / "plan.json").write_text(
        json.dumps(plan | {"prompts": [prompt], "follow_ups": ["Sure?"]})
    )
    replies = json.dumps([["1", "2"], ["", ""], ["1" * 200], ["1", None]])
    command = [areal, "-P", SUPPORT / "areal_checks.py", file, replies, result := tmp_path / "result.json"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}, check=True)
    usual, empty, too_long, failed = json.loads(result.read_text())
    assert [each["rewards"] for each in (usual, empty, too_long, failed)] == [[1, 2], [1, 2], [2], []]
    later = [{"role": "assistant", "content": "1"}, {"role": "user", "content": "Sure?"}]
    assert [each["prompt"] for each in usual["rollout"]["replies"]] == [prompt, prompt + later]
    assert "SGLang is down." in failed["rollout"]["error"]
