"""Tests of the CAMEL agent. test_camel.py runs them, in a venv that has CAMEL."""

import os
import sys

import openai
import pytest

from rollboard.backend.core.episodes import Scenario
from rollboard.backend.core.policy import PolicyFailure
from rollboard.backend.envs.task import AgentResult
from rollboard.backend.envs.tasks.math.agents import explain_missing_client, make_math_agent
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from support.agents import GRADED, RecordingPolicy, agent_task, cases, play

AGENT = make_math_agent("camel", "Be brief.")
HOSTS = set()


def keep_to_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        HOSTS.add(host := arguments[0] if event == "socket.getaddrinfo" else arguments[1][0])
        if host != "127.0.0.1":
            raise OSError("Only loopback may be reached.")


sys.addaudithook(keep_to_loopback)


@pytest.fixture(autouse=True)
def nothing_else_is_reached():
    yield
    assert sorted(HOSTS) == ["127.0.0.1"]


def test_a_chat_agent_plays_and_its_calls_are_recorded(monkeypatch):
    monkeypatch.setenv("LANGFUSE_ENABLED", "true")
    assert explain_missing_client("camel") is None and "camel" not in sys.modules
    episodes = play(AGENT, scripted_policy("expert", agent_task(None), 0), cases(4), GRADED)
    assert [(each.error, each.success, len(each.turns)) for each in episodes] == [(None, True, 1)] * 4
    assert episodes[3].turns[0].prompt == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "q3"},
    ]
    assert "camel.agents.chat_agent" in sys.modules and os.environ["LANGFUSE_ENABLED"] == "false"


@pytest.mark.parametrize("reply", ["", " ", "<think>", "<think>a</think>", "<tool_call>{}</tool_call>"])
def test_a_useless_reply_is_scored(reply):
    (episode,) = play(AGENT, RecordingPolicy(lambda _: reply), task=GRADED)
    assert (episode.error, episode.reward, len(episode.turns)) == (None, 0, 1)


def test_a_failure_is_not_swallowed():
    (episode,) = play(AGENT, RecordingPolicy(lambda _: PolicyFailure("It broke.")), task=GRADED)
    assert (episode.error, episode.reward) == ("It broke.", None)


def test_earlier_messages_are_kept():
    roles = ["user", "assistant"] * 3 + ["user"]
    prompt = [{"role": role, "content": str(number)} for number, role in enumerate(roles)]
    scenario = Scenario(name="sum", seed=0, reset_arguments={"prompt": prompt})
    (episode,) = play(AGENT, scenarios=[scenario])
    assert episode.turns[0].prompt[1:] == prompt


def test_a_chat_agent_uses_a_tool():
    from rollboard.backend.envs.tasks.math.camel_agent import chat_agent

    def add(a: int, b: int) -> int:
        """Adds two numbers.

        Args:
            a (int): One.
            b (int): The other.
        """
        return a + b

    def agent(url, _):
        with openai.OpenAI(base_url=url, api_key="any") as client:
            answer = chat_agent(client, tools=[add]).step("What is 19 + 23?").msg.content
        return AgentResult([float("42" in answer)])

    call = '<tool_call>\n{"name": "add", "arguments": {"a": 19, "b": 23}}\n</tool_call>'
    (episode,) = play(
        agent, RecordingPolicy(lambda request: request.messages[-1]["content"] if request.turn else call)
    )
    assert (episode.error, [turn.reward for turn in episode.turns]) == (None, [None, 1])
    offer, *rest = [message["content"] for message in episode.turns[1].prompt]
    assert "Adds two numbers." in offer
    assert rest == [call, "<tool_response>\n42\n</tool_response>"]
