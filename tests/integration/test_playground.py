"""The playground, the token view, a served checkpoint and an exported agent, on runs of a tiny model."""

import json
import math
import re
import subprocess
from contextlib import contextmanager

import openai
import psutil
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from support.processes import ROLLBOARD, command, command_json, environment, kill_jobs, wait_until
from transformers import AutoModelForCausalLM, AutoTokenizer
from websockets.sync.client import connect

from rollboard import Agent, BadInput, InvalidAction
from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.core.home import Home
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.server import playground
from rollboard.backend.server.api.servers import private_runner

SHORT = {"steps": 2, "evaluation": {"episodes": 3, "validation_episodes": 2, "validate_every": 2}}
SHORT["grpo"] = {"prompts_per_step": 2, "group_size": 4, "learning_rate": 1e-2, "checkpoint_every": 1}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("playground"))
    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        client.home = home
        yield client
    kill_jobs(home)


def finished(client, values):
    run = client.wait(client.submit(values))
    assert run.status == "succeeded", run.error
    return run


@pytest.fixture(scope="module")
def bank(lab, tiny_model):
    """Unconstrained, of one turn, with a warm start."""
    settings = {"warm_start": {"steps": 3, "learning_rate": 1e-2}, "rollouts": {"constrained": False}}
    return finished(lab, {"task": "bank", "model": str(tiny_model), **SHORT, **settings})


@pytest.fixture(scope="module")
def maze(lab, tiny_model):
    """Constrained, of several turns."""
    values = {"task": "maze-steps", "model": str(tiny_model), "rollouts": {"max_turns": 3}, **SHORT}
    return finished(lab, values)


def held_out(client, run, policy="trained"):
    return [client.episode(each.id) for each in client.episodes(run.id) if each.policy == policy]


def replies(episode):
    return [turn.reply.text for turn in episode.turns]


def settled(client, chat):
    wait_until(lambda: not client.chat(chat.id).is_busy)
    chat = client.chat(chat.id)
    assert [each.problem for each in chat.columns if each.problem] == []
    return chat


def test_a_typed_message_gets_the_runs_prompt_and_each_policys_own_reply(lab, bank):
    names = ["trained", "base", "warm-start"]
    stored = [held_out(lab, bank, name)[1].episode for name in names]
    chat = settled(lab, lab.start_chat(bank.id, names, "Something else first."))
    chat = settled(lab, lab.send_message(chat.id, stored[0].first_observation["caller"]))
    for column, episode in zip(chat.columns, stored, strict=True):
        assert column.episode.turns[1].prompt == episode.turns[0].prompt
        assert replies(column.episode)[1:] == replies(episode)
    assert replies(stored[0]) != replies(stored[1])
    before = lab.compare([bank.id])
    saved = [lab.episode(each) for each in lab.save_chat(chat.id)]
    assert [(each.policy, each.reward) for each in saved] == [(name, None) for name in names]
    assert lab.save_chat(chat.id) == [each.id for each in saved]
    assert lab.compare([bank.id]) == before


@pytest.mark.slow
def test_a_case_is_played_live_as_in_the_evaluation(lab, maze):
    stored = held_out(lab, maze)[0]
    chat = command_json(
        lab.home, "chat", maze.id, "--case", 1, "--policy", "trained", "--policy", "expert", "--save"
    )
    played, expert = (lab.episode(each) for each in chat["saved"])
    assert (replies(played.episode), played.reward) == (replies(stored.episode), stored.reward)
    assert replies(expert.episode) == replies(held_out(lab, maze, "expert")[0].episode)


@pytest.mark.slow
def test_a_case_whose_server_is_gone_fails_the_command(lab):
    with serve_simulator(TASKS["flatmate"].simulator) as url:
        section = {"policies": ["expert"], "episodes": 1}
        run = finished(lab, {"task": "flatmate", "kind": "eval", "endpoint": url, "evaluation": section})
        asked = ("chat", run.id, "--case", 1, "--policy", "expert")
        lines = command(lab.home, *asked).stdout.splitlines()
    assert len(lines) > 4 and all(line.startswith(("expert  ", " " * 8)) for line in lines if line)
    done = command(lab.home, *asked)
    assert (done.returncode, done.stdout.startswith("expert  Unscored")) == (1, True)


@pytest.mark.slow
def test_the_command_prints_each_reply_once(lab, bank):
    stored = [held_out(lab, bank, name)[0].episode for name in ("base", "trained")]
    printed = command(lab.home, "chat", bank.id, *[stored[0].first_observation["caller"]] * 2).stdout
    assert re.findall(r"^(base|trained) ", printed, re.MULTILINE) == ["base", "trained"] * 2
    chat = command_json(lab.home, "chat", f"{bank.name}:warm-start", "Hello")
    assert [each["policy"] for each in chat["columns"]] == ["base", "warm-start"]


def plain_log_probs(model, tokenizer, prompt, ids):
    start = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
    with torch.no_grad():
        return model(torch.tensor([start + ids])).logits[0, len(start) - 1 : -1].log_softmax(-1)


def checkpoint(lab, run, name):
    path = next(each.path for each in run.checkpoints if each.name == name)
    return AutoPeftModelForCausalLM.from_pretrained(lab.home.run_folder(run.id).path / path)


@pytest.mark.slow
def test_token_figures_are_those_of_a_plain_forward_pass(lab, bank, tiny_model):
    stored, tokenizer = held_out(lab, bank)[0], AutoTokenizer.from_pretrained(tiny_model)
    view = command_json(lab.home, "tokens", stored.id)
    (turn,), prompt = view["turns"], stored.episode.turns[0].prompt
    ids = [each["id"] for each in turn["tokens"]]
    assert (view["policy"], view["against"]) == ("trained", "warm-start")
    assert tokenizer.decode(ids, skip_special_tokens=True) == replies(stored.episode)[0]
    now, before = (
        plain_log_probs(checkpoint(lab, bank, n), tokenizer, prompt, ids) for n in ("trained", "warm-start")
    )
    for token, row, old in zip(turn["tokens"], now, before, strict=True):
        assert token["log_probability"] == pytest.approx(row[token["id"]].item(), abs=1e-3)
        assert token["change"] == pytest.approx((row - old)[token["id"]].item(), abs=1e-3)
        assert token["entropy"] == pytest.approx(-(row.exp() * row).sum().item(), abs=1e-3)
        assert token["alternatives"][0]["text"] == tokenizer.decode([row.argmax().item()])
    odds = lab.follow(stored.id, 1)
    assert list(odds.probabilities) == ["base", "warm-start", "checkpoint-1", "checkpoint-2", "trained"]
    legal = tokenizer.encode(odds.replies[0], add_special_tokens=False)
    base = plain_log_probs(AutoModelForCausalLM.from_pretrained(tiny_model), tokenizer, prompt, legal)
    assert math.log(odds.probabilities["base"][0]) == pytest.approx(
        base[range(len(legal)), legal].sum().item(), abs=1e-2
    )


@pytest.mark.slow
def test_under_a_constraint_the_legal_replies_share_all_the_probability(lab, maze):
    group = [each.id for each in lab.episodes(maze.id, "train", 1)[:3]]
    view = lab.tokens(group)
    assert ({each.episode for each in view.turns}, view.against) == (set(group), "base")
    for turn in view.turns:
        text = "".join(each.text for each in turn.tokens)
        own = math.exp(sum(each.log_probability for each in turn.tokens))
        assert turn.actions.probabilities["trained"][turn.actions.replies.index(text)] == pytest.approx(own)
        assert [sum(each) for each in turn.actions.probabilities.values()] == pytest.approx([1, 1], abs=1e-4)
        assert {each.forced for each in turn.tokens} == {True, False}
    with pytest.raises(BadInput, match="no model"):
        lab.tokens(group, policy="expert")


@pytest.mark.slow
def test_models_are_unloaded_when_idle(lab, bank, monkeypatch):
    def workers():
        names = {each: each.as_dict(["cmdline"])["cmdline"] for each in psutil.Process().children()}
        return [each for each, words in names.items() if "jobs.playground" in str(words)]

    settled(lab, lab.start_chat(bank.id, [], "Hello"))
    (worker,) = workers()
    monkeypatch.setattr(playground, "IDLE_SECONDS", 0.1)
    wait_until(lambda: not worker.is_running())


@contextmanager
def served(home, run):
    arguments = [*ROLLBOARD, "policy", "serve", run.id, "--port", "0"]
    with subprocess.Popen(arguments, env=environment(home), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.mark.slow
def test_a_served_checkpoint_answers_the_openai_client(lab, bank):
    stored = held_out(lab, bank)[0].episode
    with served(lab.home, bank) as url:
        assert url.startswith("http://127.0.0.1:")
        api = openai.OpenAI(base_url=url, api_key=lab.home.token(), max_retries=0)
        (model,) = api.models.list()
        asked = {"model": model.id, "messages": stored.turns[0].prompt}
        assert [api.chat.completions.create(**asked).choices[0].message.content] == replies(stored)
        sampled = {**asked, "temperature": 1.5, "seed": 3, "max_tokens": 90, "stop": ["zzz"]}
        whole = api.chat.completions.create(**sampled)
        *chunks, last = api.chat.completions.create(
            **sampled, stream=True, stream_options={"include_usage": True}
        )
        pieces = [each.choices[0].delta.content or "" for each in chunks]
        assert ("".join(pieces), last.usage) == (whole.choices[0].message.content, whole.usage)
        assert len(pieces) > 5
        schema = {"name": "x", "schema": {"enum": [{"a": 1}]}}
        held = api.chat.completions.create(
            **asked, response_format={"type": "json_schema", "json_schema": schema}
        )
        assert json.loads(held.choices[0].message.content) == {"a": 1}
        with pytest.raises(openai.BadRequestError, match="context"):
            api.chat.completions.create(
                **asked | {"messages": [{"role": "user", "content": "a " * 9000}]}, stream=True
            )
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=url, api_key="wrong").models.list()


@pytest.mark.slow
def test_evaluated_as_a_server_it_gives_the_checkpoints_replies(lab, maze, monkeypatch):
    with served(lab.home, maze) as url:
        monkeypatch.setenv("SERVED_KEY", lab.home.token())
        evaluation = {"policies": [url], "episodes": 3, "api_key_variable": "SERVED_KEY"}
        rollouts = {"max_turns": 3, "constrained": True, "prompt": maze.spec.rollouts.prompt}
        values = {"kind": "eval", "task": maze.task, "rollouts": rollouts, "evaluation": evaluation}
        run = finished(lab, values)
    theirs = [replies(each.episode) for each in held_out(lab, run, url)]
    assert theirs == [replies(each.episode) for each in held_out(lab, maze)]


@pytest.mark.slow
def test_a_served_model_judges_in_the_form_that_it_is_held_to(lab, bank, monkeypatch):
    with served(lab.home, bank) as url:
        monkeypatch.setenv("SERVED_KEY", lab.home.token())
        judge = {"model": url, "rubric": "The right tool.", "api_key_variable": "SERVED_KEY"}
        evaluation = {"policies": ["expert"], "episodes": 2}
        run = finished(lab, {"kind": "eval", "task": "bank", "judge": judge, "evaluation": evaluation})
    scores = [each.rewards["judge"] for each in lab.episodes(run.id)]
    assert len(scores) == 2
    assert all(0 <= each <= 1 for each in scores)


def exported(lab, run, folder, *options):
    command_json(lab.home, "export", run.id, "--to", folder, *options)
    return Agent.load(folder)


def play_on_a_bare_websocket(agent, url, scenario, turns):
    actions = []
    agent.reset()
    with connect(f"{url.replace('http', 'ws')}/ws") as socket:

        def send(kind, data):
            socket.send(json.dumps({"type": kind, "data": data}))
            return json.loads(socket.recv())["data"]

        result = send("reset", {"seed": scenario.seed, **scenario.reset_arguments})
        while not result["done"] and len(actions) < turns:
            actions.append(agent.act(result["observation"], result["reward"]))
            result = send("step", actions[-1])
    return actions


@pytest.mark.slow
@pytest.mark.parametrize("is_url_task", [False, True])
def test_an_export_plays_the_runs_own_episodes(lab, maze, tiny_model, tmp_path, monkeypatch, is_url_task):
    with serve_simulator(TASKS["maze-steps"].simulator) as url:
        run = maze
        if is_url_task:
            definition = {
                "history": 1,
                "max_turns": 3,
                "actions": [{"move": each} for each in ("up", "down")],
            }
            run = finished(lab, {"task": url, "model": str(tiny_model), "definition": definition, **SHORT})
        monkeypatch.setenv("ROLLBOARD_HOME", str(tmp_path / "nothing"))
        agent = exported(lab, run, tmp_path / "agent", *(["--merged"] if is_url_task else []))
        for stored in held_out(lab, run):
            actions = play_on_a_bare_websocket(agent, url, stored.episode.scenario, 3)
            assert actions == [turn.action for turn in stored.episode.turns]
            assert [turn.prompt for turn in agent._episode.turns] == [
                turn.prompt for turn in stored.episode.turns
            ]
    assert url.removeprefix("http://") not in (tmp_path / "agent/rollboard_agent.json").read_text()
    with pytest.raises(BadInput, match="expected a dict"):
        agent.act("text")


@pytest.mark.slow
def test_an_export_of_a_python_task_needs_neither_its_file_nor_its_code(
    lab, tiny_model, tmp_path, monkeypatch
):
    (file := lab.home.tasks / "coin.py").write_text(
        "from rollboard import EnvironmentTask, Step\n"
        "class Coin:\n"
        "    def reset(self, seed): return f'Toss {seed}.'\n"
        "    def step(self, reply): return Step(f'Not {reply}.', reward=len(reply))\n"
        "task = EnvironmentTask(environment=Coin, system='Call.', max_turns=2,\n"
        "                       legal_replies=['heads', 'tail'])\n"
    )
    values = {"task": "coin:task", "model": str(tiny_model), "rollouts": {"constrained": True}}
    run = finished(lab, values | SHORT)
    monkeypatch.setenv("ROLLBOARD_HOME", str(tmp_path / "nothing"))
    agent = exported(lab, run, tmp_path / "agent")
    file.unlink()
    episode = held_out(lab, run)[0].episode
    heard = [episode.first_observation["text"], episode.turns[0].observation["text"]]
    assert [agent.act(each) for each in heard] == replies(episode)
    assert agent._episode.turns[1].prompt == episode.turns[1].prompt


@pytest.mark.slow
def test_an_agent_says_what_is_wrong(lab, bank, tmp_path):
    with pytest.raises(BadInput, match=r"has no rollboard_agent\.json"):
        Agent.load(tmp_path)
    agent = exported(lab, bank, tmp_path / "agent")
    with pytest.raises(BadInput, match="no field 'caller'"):
        agent.act({})
    stored = held_out(lab, bank)[0].episode
    assert stored.outcome == "invalid"
    with pytest.raises(InvalidAction):
        agent.act(stored.first_observation)
