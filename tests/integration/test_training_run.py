"""Whole runs with a tiny model: real jobs, TRL, sockets and SQLite."""

import json
from statistics import fmean

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from support.processes import kill_jobs, wait_for_run
from support.servers import error, observation, scripted_server
from transformers import AutoTokenizer

from rollboard.backend.client.public import Client
from rollboard.backend.config.building import overlay
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.server.api.servers import private_runner

NO_EXTRAS = {"warm_start": {"source": "none"}, "evaluation": {"validate_every": 0}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    yield home
    kill_jobs(home)


@pytest.fixture(scope="module")
def client(home):
    with private_runner(home) as url, Client(url, home.token()) as client:
        yield client


@pytest.fixture(scope="module")
def tiny_spec(tiny_spec):
    """With a warm start long enough to learn the format, so that rewards differ."""
    return overlay(tiny_spec, {"warm_start": {"steps": 100}})


@pytest.fixture(scope="module")
def run(client, tiny_spec):
    run = wait_for_run(client, client.submit(tiny_spec))
    assert run.status == "succeeded", client.log(run.id)
    return run


def replies(client, run, policy):
    return [(each.scenario_key, each.reply) for each in client.episodes(run.id) if each.policy == policy]


def test_every_step_has_trls_metrics(client, run):
    metrics = client.metrics(run.id)
    for name in (
        *("reward", "reward_std", "rewards/format/mean", "rewards/environment/mean", "frac_reward_zero_std"),
        *("kl", "loss", "entropy", "grad_norm", "learning_rate", "num_tokens", "step_time"),
        *("completions/mean_length", "completions/clipped_ratio"),
    ):
        assert [step for step, _ in metrics[name]] == [1, 2, 3, 4], name
    assert metrics["kl"][0][1] == pytest.approx(0, abs=1e-6), "KL starts at 0 against the warm start"
    assert metrics["kl"][-1][1] > 0
    assert metrics["warm_start/loss"][-1][1] < metrics["warm_start/loss"][0][1]


def test_the_curves_follow_from_the_stored_replies(client, run):
    metrics = {name: dict(series) for name, series in client.metrics(run.id).items()}
    for step in (1, 4):
        episodes = client.episodes(run.id, "train", step)
        assert [each.group for each in episodes] == [0] * 4 + [1] * 4 + [2] * 4
        assert metrics["reward"][step] == pytest.approx(fmean(each.reward for each in episodes))
        for group in (episodes[:4], episodes[4:8], episodes[8:]):
            assert len({each.scenario_key for each in group}) == 1
            mean = fmean(each.reward for each in group)
            assert all((each.advantage > 0) == (each.reward > mean) for each in group)
        reasons = [client.episode(each.id).episode.turns[0].reply.finish_reason for each in episodes]
        assert metrics["completions/clipped_ratio"][step] == pytest.approx(reasons.count("length") / 12)


def test_four_policies_play_the_same_held_out_cases(client, run):
    names = [policy.name for policy in client.compare([run.id]).policies]
    assert names == ["base", "warm-start", "trained", "expert"]
    (cases,) = {tuple(key for key, _ in replies(client, run, name)) for name in names}
    seen_earlier = {
        each.scenario_key for split in ("train", "validation") for each in client.episodes(run.id, split)
    }
    assert len(cases) == 6
    assert not seen_earlier & set(cases)
    assert replies(client, run, "base") != replies(client, run, "warm-start")


def test_trained_is_the_best_checkpoint_on_validation(client, home, run):
    metrics = client.metrics(run.id)
    checks = zip(metrics["eval_success_rate"][1:], metrics["eval_reward"][1:], strict=True)
    best = max((success, reward, step) for (step, success), (_, reward) in checks)[2]
    assert run.provenance["trained_step"] == best
    folder = home.run_folder(run.id).checkpoints
    weights = {
        each.name: (folder / each.name / "adapter_model.safetensors").read_bytes() for each in run.checkpoints
    }
    assert weights.keys() == {"warm-start", "checkpoint-2", "checkpoint-4", "trained"}
    assert weights["trained"] == weights[f"checkpoint-{best}"] != weights["warm-start"]


def test_provenance(run, tiny_model):
    assert run.provenance["versions"]["trl"].startswith("1.20")
    assert (
        run.provenance.items() >= {"seed": 0, "model": str(tiny_model), "kl_reference": "warm-start"}.items()
    )


def test_plain_peft_gives_the_stored_reply(client, home, run, tiny_model):
    model = AutoPeftModelForCausalLM.from_pretrained(home.run_folder(run.id).checkpoints / "trained")
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    stored = next(each for each in client.episodes(run.id) if each.policy == "trained")
    (turn,) = client.episode(stored.id).episode.turns
    prompt = tokenizer.apply_chat_template(turn.prompt, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        ids = model.generate(**prompt, max_new_tokens=12, do_sample=False)[0, prompt["input_ids"].size(1) :]
    assert turn.reply.text
    assert tokenizer.decode(ids).startswith(turn.reply.text)


@pytest.mark.slow
def test_an_evaluation_of_its_adapters_repeats_its_results(client, run, tiny_model):
    evaluation = {"policies": ["base", run.id, f"{run.id}:warm-start"], "episodes": 6}
    again = wait_for_run(
        client,
        client.submit({"kind": "eval", "task": "bank", "model": str(tiny_model), "evaluation": evaluation}),
    )
    for there, here in zip(("base", "trained", "warm-start"), evaluation["policies"], strict=True):
        assert replies(client, again, here) == replies(client, run, there)
    with pytest.raises(BadInput, match=f"Choose from: {run.id}:warm-start"):
        client.check({"task": "bank", "model": f"{run.id}:checkpoint-3"})


def test_an_adapter_gets_no_warm_start_unless_asked(client, run):
    assert client.check({"task": "bank", "model": run.id}).warm_start.source == "none"
    asked = client.check({"task": "bank", "model": run.id, "warm_start": {"source": "random"}})
    assert asked.warm_start.source == "random"


@pytest.mark.slow
def test_the_same_seed_gives_the_same_run(client, run, tiny_spec):
    twin = wait_for_run(client, client.submit(tiny_spec))
    names = ["reward", "kl", "loss", "entropy"]
    assert client.metrics(twin.id, names) == client.metrics(run.id, names)


@pytest.mark.slow
def test_reward_rises_from_an_earlier_runs_adapter(client, run, tiny_spec):
    """The server pays for one tool only, which even a tiny model can learn."""

    def pay_for_one_tool(_, action):
        right = json.loads(action["message"]) == {"tool": "check_balance"}
        return observation({"status": "resolved" if right else "unresolved"}, float(right), True)

    with scripted_server(pay_for_one_tool) as url:
        changes = {"model": f"{run.id}:warm-start", "steps": 25, "endpoint": url, "endpoint_sessions": 12}
        more = wait_for_run(
            client,
            client.submit(
                overlay(
                    overlay(tiny_spec, NO_EXTRAS), {**changes, "grpo": {"beta": 0, "checkpoint_every": 99}}
                )
            ),
        )
    assert more.status == "succeeded", more.error
    metrics = client.metrics(more.id)
    rates = [rate for _, rate in metrics["success_rate"]]
    assert fmean(rates[:2]) < 0.55 < 0.8 < fmean(rates[-5:])
    assert "kl" not in metrics
    assert [policy.name for policy in client.compare([more.id]).policies] == ["base", "trained", "expert"]
    assert more.provenance["trained_step"] == 25


def test_a_dead_environment_fails_the_run_before_a_model_is_loaded(client, tiny_spec, dead_url):
    dead = wait_for_run(client, client.submit({**tiny_spec, "endpoint": dead_url}))
    assert (dead.status, dead.progress.phase, client.metrics(dead.id)) == ("failed", "checking", {})
    assert dead.error.startswith("unreachable: Could not connect")


@pytest.mark.slow
def test_a_grader_that_always_fails_ends_the_run_and_invents_no_number(client, run, tiny_spec):
    with scripted_server(lambda *_: error("EXECUTION_ERROR", "the judge is down")) as url:
        changes = {"model": run.id, "steps": 50, "endpoint": url, "sampling": {"temperature": 0.01}}
        dead = wait_for_run(client, client.submit({**overlay(tiny_spec, NO_EXTRAS), **changes}))
    assert (dead.status, dead.step) == ("failed", 3)
    assert "the judge is down" in dead.error
    metrics = client.metrics(dead.id)
    assert not {"reward", "loss", "kl", "success_rate"} & metrics.keys()
    assert metrics["episodes/unscored"] == [(1, 12), (2, 12), (3, 12)]
    assert [alert.code for alert in dead.alerts] == [
        "unscored",
        "weights_unchanged",
        "step_errors",
        "nothing_accepted",
    ]
