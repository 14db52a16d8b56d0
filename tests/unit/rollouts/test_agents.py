"""Episodes that an agent program plays: their batches, limits, failures and rewards."""

import json
import logging
import os
import random
import select
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import pytest
from support.agents import (
    GRADED,
    HI,
    REWARDED,
    RecordingPolicy,
    agent_task,
    ask,
    cases,
    client,
    play,
    run_as_agent,
    send,
)
from support.processes import wait_until

from rollboard.backend.config.rollouts import RolloutSettings
from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure
from rollboard.backend.envs.task import AgentResult
from rollboard.backend.envs.tasks.math import agents
from rollboard.backend.envs.tasks.math.agents import CHECK_PROMPT, explain_missing_client, make_math_agent
from rollboard.backend.rollouts.agents import conversation, runner
from rollboard.backend.rollouts.policies.scripted import scripted_policy


@pytest.fixture(autouse=True)
def long_grace(monkeypatch):
    """Make a batch wait for every agent, so that batches are the same on a busy machine."""
    monkeypatch.setattr(runner, "GRACE_SECONDS", 60)


def calling_agent(count, result=REWARDED):
    def agent(url, scenario):
        for number in range(count):
            ask(url, f"{scenario.seed}.{number}").raise_for_status()
        return result

    return agent


def texts(requests):
    return [request.messages[-1]["content"] for request in requests]


def test_calls_become_turns_and_each_gets_its_reward():
    policy = RecordingPolicy()
    (episode,) = play(calling_agent(3, AgentResult([0, 0.25, 1.0], success=True)), policy)
    assert [turn.reply.text for turn in episode.turns] == ["re: 0.0", "re: 0.1", "re: 0.2"]
    assert [turn.reward for turn in episode.turns] == [0, 0.25, 1.0]
    assert (episode.rewards, episode.success, episode.stop_reason) == ({"agent": 1.25}, True, "done")
    turn = episode.turns[0]
    assert (turn.prompt, turn.observation) == ([{"role": "user", "content": "0.0"}], {})
    assert (turn.reply.prompt_ids, turn.reply.token_ids) == ([1] * 10, [2, 3])
    assert turn.latency_seconds is not None
    assert episode.first_observation == policy.requests[2].observation == {"prompt": "q0"}


def test_batches_are_in_episode_order_whoever_calls_first():
    def agent(url, scenario):
        for number in range(1 + scenario.seed % 2):
            time.sleep(random.random() / 50)
            ask(url, f"{scenario.seed}.{number}")
        return REWARDED

    threads = set()
    policy = RecordingPolicy(lambda _: threads.add(threading.current_thread()) or "ok")
    episodes = play(agent, policy, cases(5), agent_concurrency=3)
    expected = [["0.0", "1.0", "2.0"], ["1.1", "3.0", "4.0"], ["3.1"]]
    assert [texts(batch) for batch in policy.batches] == expected
    assert [episode.scenario.seed for episode in episodes] == [0, 1, 2, 3, 4]
    assert threads == {threading.current_thread()}


def test_repeats_of_a_case_get_their_own_seeds_and_their_own_copy():
    def agent(url, scenario):
        ask(url, scenario.reset_arguments.pop("prompt"))
        return REWARDED

    policy = RecordingPolicy()
    assert [episode.reward for episode in play(agent, policy, cases(1) * 3)] == [1, 1, 1]
    assert len({request.seed for request in policy.requests}) == 3


def test_a_slow_agent_does_not_hold_up_the_others(monkeypatch):
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0.05)
    other_is_done = threading.Event()

    def agent(url, scenario):
        assert scenario.seed or other_is_done.wait(60)
        calling_agent(2)(url, scenario)
        other_is_done.set()
        return REWARDED

    policy = RecordingPolicy()
    play(agent, policy, cases(2))
    assert texts(policy.requests) == ["1.0", "1.1", "0.0", "0.1"]


def test_an_address_is_its_episodes_alone_and_ends_with_it():
    urls, statuses = [], []

    def agent(url, _):
        statuses.extend(ask(each).status_code for each in [*urls, url, url.replace("episode-", "episode-0")])
        urls.append(url)
        return REWARDED

    episodes = play(agent, scenarios=cases(2), agent_concurrency=1)
    assert statuses == [200, 404, 404, 200, 404]
    assert [len(episode.turns) for episode in episodes] == [1, 1]
    assert all(url.startswith("http://127.0.0.1:") and url.endswith("/v1") for url in urls)


def test_the_address_reaches_neither_the_episode_nor_the_log(caplog, capfd):
    secrets = []

    def agent(url, _):
        secrets.append(url.split("/")[3].removeprefix("episode-"))
        ask(url, f"It failed at {url}")
        try:
            ask(url, n=2).raise_for_status()
        except httpx.HTTPStatusError:
            logging.getLogger("theirs").exception("Calling %s", url)
            raise

    with caplog.at_level(logging.INFO):
        (episode,) = play(agent)
    assert "/[episode]/v1" in episode.error and "/[episode]/v1" in caplog.text
    assert secrets[0] not in episode.model_dump_json() + caplog.text + "".join(capfd.readouterr())


def raising_agent(error):
    def agent(url, _):
        ask(url)
        raise error

    return agent


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (calling_agent(0), "made no call"),
        (lambda url, _: ask(url, n=3) and REWARDED, "A request was refused: n must be 1"),
        (calling_agent(1, AgentResult([0, 1])), "one for each call"),
        (calling_agent(1, AgentResult([float("nan")])), "nan is not a number"),
        (calling_agent(2, AgentResult([float("inf"), 1])), "inf is not a number"),
        (calling_agent(1, AgentResult(["1"])), "not a list of numbers"),
        (calling_agent(1, AgentResult([1], "yes")), "success is not"),
        (calling_agent(1, None), "returned NoneType"),
        (calling_agent(1, AgentResult()), "Neither the agent nor the task"),
        (raising_agent(SystemExit(3)), "raised SystemExit: 3"),
        (raising_agent(ValueError("\ud800" + "long " * 10**5)), "in agent\n    raise error"),
    ],
)
def test_a_score_that_is_not_the_policys_is_left_out_and_harms_no_other(agent, cause):
    bad, good = play(
        lambda url, case: (calling_agent(1) if case.seed else agent)(url, case), scenarios=cases(2)
    )
    assert (bad.outcome, bad.reward, bad.success, good.reward) == ("unscored", None, None, 1)
    assert cause in bad.error and len(bad.model_dump_json()) < 6000
    assert all(turn.reward is None for turn in bad.turns)


def test_a_policy_failure_is_unscored_though_the_agent_returns_zero():
    def agent(url, _):
        with client(url) as api, suppress(openai.InternalServerError):
            for _ in range(2):
                api.chat.completions.create(model="m", messages=HI)
        return AgentResult([0.0])

    policy = RecordingPolicy(lambda request: PolicyFailure("It broke.") if request.turn else "ok")
    (episode,) = play(agent, policy)
    assert (episode.stop_reason, episode.error, episode.reward) == ("policy_error", "It broke.", None)
    assert len(policy.requests) == 2


def test_an_exception_from_the_policy_releases_every_call():
    statuses = []
    with pytest.raises(ZeroDivisionError):
        play(lambda url, _: statuses.append(ask(url).status_code), RecordingPolicy(lambda _: 1 / 0), cases(3))
    wait_until(lambda: len(statuses) == 3)
    assert statuses == [404] * 3


def test_a_silent_agent_runs_out_of_time_and_cannot_come_back():
    release, statuses = threading.Event(), []

    def agent(url, _):
        release.wait(60)
        statuses.append(ask(url).status_code)
        return REWARDED

    with runner.open_agent_runner(agent_task(agent), RolloutSettings(agent_timeout_seconds=0.05)) as opened:
        (episode,) = opened.play(RecordingPolicy(), cases(1))
        release.set()
        wait_until(lambda: statuses)
    assert "agent_timeout_seconds" in episode.error
    assert (statuses, episode.turns, episode.reward) == ([404], [], None)


def test_waiting_for_the_policy_does_not_count_as_silence():
    (episode,) = play(
        calling_agent(1), RecordingPolicy(lambda _: time.sleep(1.6) or "ok"), agent_timeout_seconds=1.5
    )
    assert episode.reward == 1


def out_of_tokens_below(tokens):
    return RecordingPolicy(
        lambda request: "ok" if request.token_budget >= tokens else OutOfTokens("No room.")
    )


@pytest.mark.parametrize(
    ("options", "reason", "cause"),
    [
        ({"max_trajectory_tokens": 30}, "token_limit", "No room."),
        ({"task": {"max_turns": 2}}, "turn_limit", "at most 2 calls"),
    ],
)
def test_a_limit_is_scored_only_if_the_agent_handles_it(options, reason, cause):
    sent = []

    def agent(url, scenario):
        hooks = {"request": [lambda _: sent.append(scenario.seed)]}
        with client(url, http_client=openai.DefaultHttpxClient(event_hooks=hooks)) as api:
            try:
                while True:
                    api.chat.completions.create(model="m", messages=HI)
            except openai.BadRequestError:
                if scenario.seed:
                    raise
        return REWARDED

    handled, raised = play(agent, out_of_tokens_below(12), cases(2), **options)
    assert (handled.stop_reason, handled.reward, len(handled.turns)) == (reason, 1, 2)
    assert raised.reward is None and cause in raised.error.splitlines()[0]
    assert sorted(sent) == [0, 0, 0, 1, 1, 1]


def test_a_first_prompt_that_does_not_fit_is_unscored():
    _, episode = run_as_agent(ask, out_of_tokens_below(10**9))
    assert (episode.stop_reason, episode.error) == ("policy_error", "No room.")


def test_parallel_calls_share_one_budget():
    def fan_out(url):
        with ThreadPoolExecutor(5) as workers:
            return list(workers.map(lambda text: ask(url, text), "abcde"))

    policy = RecordingPolicy(
        lambda r: r.messages[0]["content"] if r.token_budget >= 12 else OutOfTokens("No room.")
    )
    answers, episode = run_as_agent(fan_out, policy, max_trajectory_tokens=40)
    assert [request.token_budget for request in policy.requests] == [40, 28, 16, 4]
    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 400, 400]
    for text, answer in zip("abcde", answers, strict=True):
        assert not answer.is_success or answer.json()["choices"][0]["message"]["content"] == text
    assert (len(episode.turns), episode.stop_reason) == (3, "token_limit")


def play_with_client_timeout(then):
    """Play an agent whose second call times out, and which goes on with `then(url)`.

    The policy holds its reply to "slow" until the client has given that call up.
    """
    began, gave_up = threading.Event(), threading.Event()

    def write(request):
        if texts([request]) == ["slow"]:
            began.set()
            assert gave_up.wait(60)
        return f"sample {len(policy.requests)}"

    def work(url):
        ask(url, "first")
        with pytest.raises(httpx.ReadTimeout):
            ask(url, "slow", timeout=httpx.Timeout(60, read=0.05))
        assert began.wait(60)
        gave_up.set()
        return then(url)

    policy = RecordingPolicy(write)
    return run_as_agent(work, policy)


@pytest.mark.parametrize(("retry", "received"), [("slow", "sample 2"), ("another", "sample 3")])
def test_after_a_clients_time_out_only_what_it_received_is_a_turn(retry, received):
    answer, episode = play_with_client_timeout(lambda url: ask(url, retry))
    assert answer.json()["choices"][0]["message"]["content"] == received
    assert [turn.reply.text for turn in episode.turns] == ["sample 1", received]
    assert episode.reward == 1


def test_an_agent_that_gives_up_on_a_reply_is_unscored():
    _, episode = play_with_client_timeout(lambda _: None)
    assert (episode.error, len(episode.turns)) == (conversation.GAVE_UP, 1)


def test_the_openai_clients_own_retry_trains_one_reply():
    retried = threading.Event()

    def on_request(request):
        if request.headers["x-stainless-retry-count"] != "0":
            request.extensions["timeout"] = {"read": 60}
            retried.set()

    def work(url):
        http = openai.DefaultHttpxClient(event_hooks={"request": [on_request]})
        with client(url, http_client=http, timeout=openai.Timeout(60, read=0.05)) as api:
            return api.chat.completions.create(model="m", messages=HI).choices[0].message.content

    policy = RecordingPolicy(lambda _: retried.wait(60) and "once")
    text, episode = run_as_agent(work, policy)
    assert (text, len(episode.turns), len(policy.requests), episode.reward) == ("once", 1, 1, 1)


def test_a_client_that_never_reads_its_replies_is_stopped(monkeypatch):
    monkeypatch.setattr(conversation, "MAX_UNREAD_REPLIES", 2)

    def work(url):
        address, body = httpx.URL(url), json.dumps({"messages": HI})
        for _ in range(2):
            with socket.create_connection((address.host, address.port)) as connection:
                head = f"POST {address.path}/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
                connection.sendall((head + body).encode())
                assert select.select([connection], [], [], 60)[0]
        return ask(url).status_code

    status, episode = run_as_agent(work)
    assert (status, episode.turns, episode.error) == (400, [], conversation.GAVE_UP)


def test_clients_bypass_a_proxy_and_the_environment_is_restored(monkeypatch, dead_url):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, dead_url)
    monkeypatch.setenv("NO_PROXY", "inside.example")
    monkeypatch.delenv("no_proxy", raising=False)

    def work(url):
        with client(url, max_retries=0) as api, urllib.request.build_opener().open(f"{url}/models") as plain:
            return api.models.list().data[0].id, plain.status, os.environ["no_proxy"]

    assert run_as_agent(work)[0] == ("policy", 200, "inside.example,127.0.0.1")
    assert (os.environ["NO_PROXY"], os.environ.get("no_proxy")) == ("inside.example", None)


def test_a_refused_last_call_or_too_few_rewards_leave_no_score():
    def work(url):
        ask(url)
        send("POST", f"{url}/chat/completions", json={"messages": HI, "n": 2})

    _, refused = run_as_agent(work)
    (short,) = play(calling_agent(3, AgentResult([1, 0])), RecordingPolicy())
    assert (refused.reward, short.reward) == (None, None)
    assert "n must be 1" in refused.error
    assert "returned 2 rewards, and had 3 calls" in short.error


def test_a_crash_shows_no_secret_from_the_environment(monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", key := "sk-" + "7" * 12)

    def agent(*_):
        raise ValueError(f"refused {key}")

    (episode,) = play(agent, RecordingPolicy())
    assert (key in episode.error, "refused $JUDGE_API_KEY" in episode.error) == (False, True)


def test_a_task_without_an_agent_is_refused():
    with pytest.raises(BadInput, match="no agent program"):
        play(None)


@pytest.mark.parametrize(("name", "calls"), [("plain", 1), ("openai", 2)])
def test_the_math_agents_are_graded_by_their_task(name, calls):
    expert = scripted_policy("expert", agent_task(None), 0)
    episodes = play(make_math_agent(name, "Be brief."), expert, cases(3), GRADED)
    assert [(each.rewards, each.success, len(each.turns)) for each in episodes] == [
        ({"right": 1}, True, calls)
    ] * 3
    said = [message["content"] for message in episodes[2].turns[-1].prompt]
    assert said == ["Be brief.", "q2", "a2", CHECK_PROMPT][: 2 * calls]


def test_the_two_call_agent_is_graded_on_its_first_reply_when_tokens_run_out():
    (episode,) = play(
        make_math_agent("openai", ""), out_of_tokens_below(12), task=GRADED, max_trajectory_tokens=16
    )
    assert (episode.stop_reason, episode.rewards) == ("token_limit", {"right": 0})


def test_a_missing_client_is_named_without_importing_any(monkeypatch):
    program = (
        "import sys; from rollboard.backend.envs.tasks.math.agents import explain_missing_client as missing; "
        "print(missing('plain'), missing('openai'), 'openai' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None None False\n"
    monkeypatch.setattr(agents, "find_spec", lambda _: None)
    assert 'pip install ".[camel]"' in explain_missing_client("camel")


def test_a_seeded_model_repeats_and_keeps_its_token_ids(tiny_model):
    import torch
    from support.tiny_model import load

    from rollboard.backend.training.models.chat_template import prompt_ids
    from rollboard.backend.training.models.policy import ModelPolicy

    def agent(url, scenario):
        time.sleep(random.random() / 50)
        first = ask(url, scenario.reset_arguments["prompt"], max_tokens=3).json()
        ask(url, first["choices"][0]["message"]["content"], max_tokens=1000, temperature=0)
        return REWARDED

    model, runs = load(tiny_model), []
    policy = ModelPolicy(model, SamplingSettings(max_reply_tokens=6), lambda _: False)
    for _ in range(2):
        torch.manual_seed(0)
        runs.append([turn for episode in play(agent, policy, cases(2) * 2) for turn in episode.turns])
    assert [turn.reply for turn in runs[0]] == [turn.reply for turn in runs[1]]
    assert [len(turn.reply.token_ids) for turn in runs[0]] == [3, 6] * 4
    assert all(turn.reply.prompt_ids == prompt_ids(model.tokenizer, turn.prompt) for turn in runs[0])
    assert len({turn.reply.text for turn in runs[0]}) == 8
