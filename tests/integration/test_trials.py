"""Inspecting, previewing and playing every kind of task, and a URL task with functions of its own."""

import json
import textwrap

import pytest
import yaml
from support.chat_stub import serve_chat
from support.faulty_server import Corridor, FaultyServer
from support.jobs import run_to_end
from support.judges import judging, knows_sums, write_sums
from support.processes import REPOSITORY, command, command_json

from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.inspector import ProposalRequest, TrialRequest

COSTLY = """
    from rollboard import EnvironmentTask, InvalidAction, Step

    class Stairs:
        def reset(self, seed):
            self.left = 4
            return f"Flight {seed}. Say up."

        def step(self, reply):
            if reply != "up":
                raise InvalidAction("Only up will do.")
            self.left -= 1
            return Step("On you go.", reward=-1, done=not self.left, success=not self.left)

    task = EnvironmentTask(environment=Stairs, expert=lambda messages: "up")
    fair = EnvironmentTask(environment=Stairs, expert=lambda messages: "up", invalid_penalty=5)
"""
FUNCTIONS = """
    from os import system

    def prompt(episode):
        return "{position} of {goal}".format(**episode["observations"][-1])

    def parser(reply):
        if reply == "crash":
            raise KeyError("oops")
        return {"move": reply} if reply in ("left", "right") else None

    def brevity(episode):
        return 1 / (1 + len(episode["actions"]))

    def arrived(episode):
        return episode["observations"][-1]["won"]

    def expert(messages):
        return "right"

    def broken(episode):
        return "much"
"""
NAMED = {
    "prompt_function": "own:prompt",
    "parser_function": "own:parser",
    "reward_functions": ["own:brevity"],
    "success_function": "own:arrived",
    "expert_function": "own:expert",
}
SHORT = {"steps": 1, "grpo": {"prompts_per_step": 2, "group_size": 2}, "sampling": {"max_reply_tokens": 4}}
SHORT["evaluation"] = {"episodes": 3, "validation_episodes": 2}


def install(home, name, source):
    home.tasks.mkdir(exist_ok=True)
    (home.tasks / name).write_text(textwrap.dedent(source))


@pytest.mark.slow
def test_the_commands_take_a_python_task(client, home):
    install(home, "stairs.py", COSTLY)
    report = command(home, "inspect", "stairs:task").stdout
    assert "ends the episode with -1, while the expert earns -4" in " ".join(report.split())
    assert client.preflight({"task": "stairs:fair"}).findings[0].code == "constant_reward"
    assert client.trial({"task": "stairs:task"}).messages == [
        {"role": "user", "content": "Flight 0. Say up."}
    ]
    trial = command_json(home, "play", "stairs:task", "up", "expert", '"up"', "up", "--seed", "999", "--save")
    episode = client.episode(trial["saved"]).episode
    assert (episode.scenario.seed, episode.success, episode.reward) == (999, True, -4)
    assert [turn.player for turn in episode.turns] == ["hand", "expert", "hand", "hand"]


def test_training_on_it_warns_that_quitting_pays(runner, home, tiny_model):
    install(home, "stairs.py", COSTLY)
    run = run_to_end(runner, {"task": "stairs:task", "model": str(tiny_model), **SHORT})
    assert "quitting_pays" in [each.code for each in run.alerts]


def test_a_warning_of_constant_rewards_lasts_only_until_training_disproves_it(runner, home, tiny_model):
    source = """
        from rollboard import EnvironmentTask, Step

        class Late:
            def reset(self, seed):
                self.pays = seed >= 50  # The preflight plays only the first cases.
                return f"Case {seed}."

            def step(self, reply):
                return Step("Done.", reward=self.pays * (sum(reply.encode()) % 7), done=True)

        late = EnvironmentTask(environment=Late)
        never = EnvironmentTask(environment=Late, train_seeds=range(50))
    """
    install(home, "pay.py", source)
    for name, is_warned in (("late", False), ("never", True)):
        run = run_to_end(runner, {"task": f"pay:{name}", "model": str(tiny_model), **SHORT})
        assert "constant_reward" in [each.code for each in run.preflight.findings]
        assert ("constant_reward" in [each.code for each in run.alerts]) is is_warned


@pytest.mark.slow
def test_bundled_dataset_and_agent_tasks_are_tried_too(runner, home, tmp_path):
    install(home, "two_calls.py", (REPOSITORY / "examples/two_calls.py").read_text())
    dataset = {"task": "dataset", "dataset": {"source": write_sums(tmp_path / "sums.jsonl")}}
    for values in ({"task": "bank"}, dataset, {"task": "two_calls:task"}):
        report = runner.trials.preflight(values)
        means = {each.name: each.mean_reward for each in report.baselines}
        assert (report.can_train, report.has_server) == (True, False)
        assert means["expert"] > means["junk"]
        assert runner.trials.play(TrialRequest(values=values)).messages
    assert runner.trials.play(TrialRequest(values=dataset, seed=3, moves=["5"])).episode.success
    with pytest.raises(BadInput, match="has no case 999"):
        runner.trials.play(TrialRequest(values=dataset, seed=999))


@pytest.mark.slow
def test_a_url_task_with_functions_of_its_own(runner, home, tiny_model):
    install(home, "own.py", FUNCTIONS)
    with FaultyServer(Corridor) as server:
        values = {"task": server.url, "definition": NAMED, "endpoint_check_seconds": 6}
        settings = {"model": str(tiny_model), "warm_start": {"steps": 1}, **SHORT}
        run = run_to_end(runner, values | settings)
        assert (run.spec.warm_start.source, run.spec.rollouts.constrained) == ("expert", False)
        scores = {each.name: each for each in runner.compare([run.id]).policies}
        assert (scores["expert"].success_rate, scores["base"].success_rate) == (1, 0)
        solved = runner.trials.play(TrialRequest(values=values, moves=["right"])).episode
        assert solved.turns[0].prompt[-1]["content"] == "0 of 1"
        assert (solved.success, solved.rewards["own:brevity"]) == (True, 0.5)
        crashed = runner.trials.play(TrialRequest(values=values, moves=["crash"])).episode
        assert (crashed.outcome, "KeyError" in crashed.error) == ("unscored", True)
        report = runner.trials.preflight(values | {"definition": {"reward_functions": ["own:broken"]}})
        assert "own:broken returns must be a" in report.blocking_findings("eval")
        with pytest.raises(BadInput, match="no public function of its own called system"):
            runner.check(values | {"definition": {"parser_function": "own:system"}})


@pytest.mark.slow
def test_a_model_proposes_the_task_and_the_preflight_checks_it(client, home):
    good = {"system": "Walk to the goal.", "success": "observation.won", "max_turns": 7, "fields": ["answer"]}
    replies = iter(["No.", json.dumps(good | {"success": "observation.wun"}), json.dumps(good)])
    with FaultyServer(Corridor) as server, serve_chat(lambda _: next(replies)) as model:
        settings = ["--set", "definition.max_turns=9", "--set", "endpoint_check_seconds=8"]
        result = command(home, "draft", server.url, "--with", model.url, *settings)
    definition = yaml.safe_load(result.stdout)["definition"]
    assert (definition["system"], definition["max_turns"]) == ("Walk to the goal.", 9)
    assert "answer" not in (definition.get("fields") or [])
    assert "proposed definition.s" in result.stderr
    assert '"position"' in model.bodies[0]["messages"][1]["content"]
    assert "wun" in model.bodies[2]["messages"][-1]["content"]


def test_a_model_that_fails_proposes_nothing(runner):
    with FaultyServer(Corridor) as server, serve_chat(lambda _: 500) as model:
        request = ProposalRequest(values={"task": server.url, "endpoint_check_seconds": 4}, server=model.url)
        with pytest.raises(BadInput, match=r"could not be asked.*HTTP 500"):
            runner.trials.propose(request)


@pytest.mark.slow
def test_a_judge_is_measured_and_then_trained_on(client, home, tmp_path, tiny_model):
    source = write_sums(tmp_path / "sums.jsonl")
    with serve_chat(judging(knows_sums)) as server:
        report = command_json(
            home, "judge", source, "--model", server.url, "--rubric", "Right.", "--cases", 8
        )
        assert (report["pairs"], report["agreement_alone"]["mean"], report["problems"]) == (8, 1, [])
        server.answer = judging(lambda attempt, *_: len(attempt) % 10)
        judge = {"model": server.url, "rubric": "Right.", "mode": "rank"}
        values = {"task": "dataset", "dataset": {"source": source, "grader": "judge"}, "judge": judge}
        values |= {"model": str(tiny_model), "warm_start": {"source": "none"}, **SHORT}
        (file := tmp_path / "run.json").write_text(json.dumps(values))
        run = command_json(home, "train", file, "--wait")
    assert client.metrics(run["id"], ["judge/calls"])["judge/calls"] == [(1, 2)]
    member = client.groups(run["id"]).groups[0].members[0]
    assert member.notes["judge"].startswith("<b>I read")
    assert "I read" in command(home, "replay", member.id).stdout
