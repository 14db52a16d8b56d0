"""Both ends of the websocket against the real packages. They install the same folders, so each has a venv."""

import json
import os
import subprocess
import sys

import pytest
from support.processes import REPOSITORY, ROLLBOARD, command_json
from support.rollouts import BatchedPolicy, action_policy, finding_codes, make_runner, preflight

from rollboard.backend.rollouts.policies.scripted import scripted_policy

pytestmark = pytest.mark.slow

QUIET = {**os.environ, "GRADIO_ANALYTICS_ENABLED": "False", "FASTMCP_CHECK_FOR_UPDATES": "off"}
CLIENT = """
import json, sys
from openenv.core import GenericEnvClient

with GenericEnvClient(base_url=sys.argv[1]).sync() as env:
    first = env.reset(seed=0, intent="lost_card")
    last = env.step({"message": '{"tool": "freeze_card"}'})
    print(json.dumps([first.observation["caller"], last.reward, last.done, env.state()["step_count"]]))
"""


@pytest.fixture(scope="module", params=["openenv==0.10.0", "openenv-core==0.2.3"])
def python(request, tmp_path_factory):
    venv = tmp_path_factory.mktemp("openenv")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", request.param], check=True)
    return venv / "bin/python"


@pytest.fixture(scope="module")
def url(python):
    script = REPOSITORY / "tests/support/official_servers.py"
    with subprocess.Popen([python, "-P", script], stdout=subprocess.PIPE, text=True, env=QUIET) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def test_the_official_client_plays_a_bundled_environment(python):
    with subprocess.Popen(
        [*ROLLBOARD, "env", "serve", "bank", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            program = [python, "-c", CLIENT, server.stdout.readline().split()[-1]]
            result = subprocess.run(program, capture_output=True, text=True, timeout=300, env=QUIET)
        finally:
            server.kill()
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == ["I can't find my debit card anywhere.", 1.0, True, 1]


@pytest.mark.parametrize(("path", "cap"), [("one", 1), ("four", 4)])
def test_the_preflight_reads_an_official_server(home, url, path, cap):
    report = preflight(home, f"{url}/{path}", {"scenarios": [{"reset": {"rungs": 3, "colour": "red"}}]})
    assert (report.max_sessions, report.replayable, report.seed_picks_case) == (cap, True, True)
    assert finding_codes(report) == {"reset_argument_ignored"}
    assert (report.description.health, report.description.splits) == ("healthy", [])


def test_a_wrong_path_is_not_openenv(home, url):
    assert finding_codes(preflight(home, f"{url}/nowhere")) == {"not_openenv"}


@pytest.mark.parametrize(
    ("action", "outcome", "reward"),
    [
        ({"move": "up"}, "scored", 1),
        ({"move": "up", "trick": "true"}, "scored", 1),
        ({"move": "up", "trick": "int"}, "scored", 2),
        ({"move": "sideways"}, "invalid", -1),
        ({"move": "up", "extra": 1}, "invalid", -1),
        ({"type": ["odd"]}, "invalid", -1),
        ({"move": "up", "trick": "\ud800"}, "invalid", -1),
        ({"move": "up", "trick": "cheat"}, "invalid", -1),
        ({"move": "up", "trick": "raise"}, "unscored", None),
        ({"move": "up", "trick": "bad observation"}, "unscored", None),
        ({"move": "up", "trick": "nan"}, "unscored", None),
        ({"move": "up", "trick": "none"}, "unscored", None),
    ],
    ids=ascii,
)
def test_each_answer_has_its_outcome(home, url, action, outcome, reward):
    runner = make_runner(home, f"{url}/one")
    (episode,) = runner.play(action_policy(action), runner.task.train[:1])
    assert (episode.outcome, episode.reward) == (outcome, reward)


def test_a_group_of_16_scores_alike_on_one_session_and_on_four(home, url):
    rewards = []
    for path, replay in (("one", True), ("four", False)):
        runner = make_runner(home, f"{url}/{path}", endpoint_replay=replay)
        episodes = runner.play(
            BatchedPolicy(scripted_policy("random", runner.task, 0)), [runner.task.train[1]] * 16
        )
        rewards.append([(each.reward, each.success) for each in episodes])
    assert rewards[0] == rewards[1]
    assert {success for _, success in rewards[0]} == {True, False}


def test_tools_are_listed_called_and_may_fail(home, url):
    assert "no_reward" in finding_codes(preflight(home, f"{url}/tools"))
    paying = {"reward_weight": 0, "success": "not observation.error", "success_bonus": 1, "max_turns": 1}
    runner = make_runner(home, f"{url}/tools", paying)
    calls = [{"tool_name": "divide", "arguments": {"a": 6, "b": b}} for b in (3, 0)]
    worked, failed = (runner.play(action_policy(call), runner.task.train[:1])[0] for call in calls)
    system, *_, answer = runner.task.prompt(worked)
    assert "divide: Divide a by b.\n- a (integer)" in system["content"]
    assert "result: 2.0" in answer["content"]
    assert [(each.outcome, each.reward) for each in (worked, failed)] == [("scored", 1), ("scored", 0)]


def test_the_commands_work_with_the_drafted_defaults(home, url, tiny_model):
    evaluated = command_json(home, "eval", f"{url}/one", "--policy", "random", "--wait")
    (policy,) = command_json(home, "compare", evaluated["id"])["policies"]
    assert (policy["scored"], policy["invalid"]) == (32, 0)
    assert 0 < policy["success_rate"] < 1
    trained = command_json(home, "train", f"{url}/one", "--model", tiny_model, "--steps", 2, "--wait")
    assert (trained["status"], trained["step"]) == ("succeeded", 2)
    assert trained["spec"]["rollouts"]["constrained"]
