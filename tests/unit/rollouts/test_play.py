"""Episodes over real sockets: a failure is never a reward."""

import json
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.servers import bank_reset, error, observation, scripted_server
from websockets.sync.client import connect

from rollboard.backend.core.policy import FunctionPolicy
from rollboard.backend.core.urls import websocket_url
from rollboard.backend.envs.environment import EnvironmentFailure
from rollboard.backend.envs.openenv.client import Endpoint, OpenEnvSession
from rollboard.backend.envs.openenv.metadata import fetch_description
from rollboard.backend.envs.openenv.server import serve_simulator
from rollboard.backend.envs.openenv.slots import Slots
from rollboard.backend.envs.parsing import first_json_object
from rollboard.backend.envs.tasks.bank.callers import answer_key
from rollboard.backend.envs.tasks.bank.task import BANK, WORKED_EXAMPLES
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.pool import Pool

EXPERT = scripted_policy("expert", BANK, 0)
LOST_CARD = next(scenario for scenario in BANK.train if scenario.name == "lost_card")


@pytest.fixture(scope="module")
def bank_url():
    with serve_simulator(BANK.simulator) as url:
        yield url


def play(url, policy=EXPERT, scenarios=(LOST_CARD,), task=BANK, sessions=16, **options):
    with tempfile.TemporaryDirectory() as folder:
        pool = Pool(Endpoint(url, **options), Slots(Path(folder), sessions), retries=0)
        return EnvRolloutRunner(task, pool).play(policy, scenarios)


def constant_policy(text):
    return FunctionPolicy(lambda _: text)


def test_no_wording_occurs_in_two_splits_or_in_the_prompt(bank_url):
    heard = [
        episode.first_observation["caller"]
        for split in (BANK.train, BANK.validation, BANK.held_out)
        for episode in play(bank_url, scenarios=split)
    ]
    assert len(BANK.held_out) == 90
    every = ["".join(filter(str.isalnum, text.lower())) for text in (*heard, *WORKED_EXAMPLES)]
    assert len(set(every)) == len(every) == len(answer_key()) + len(WORKED_EXAMPLES)


def test_the_expert_solves_every_held_out_case_and_one_tool_a_third(bank_url):
    assert {(each.success, each.reward) for each in play(bank_url, scenarios=BANK.held_out)} == {(True, 1.25)}
    always = play(bank_url, constant_policy('{"tool": "freeze_card"}'), BANK.held_out)
    assert sum(each.success for each in always) == 30


@pytest.mark.parametrize(
    ("reply", "outcome", "reward", "success"),
    [
        ('{"tool": "freeze_card"}', "scored", 1.25, True),
        ('Sure!\n```json\n{"tool": "freeze_card"}\n```', "scored", 1.25, True),
        ('{"tool": "check_balance"}', "scored", 0.25, False),  # Done, and rewarded, yet no success.
        ('{"say": "Hello } \\" {"}', "scored", 0.25, False),
        ('{"tool": "rob_bank"}', "invalid", -0.25, False),
        ('{"tool": ["freeze_card"]}', "invalid", -0.25, False),
        ('{"tool": "freeze_card"', "invalid", -0.25, False),
        ('{"a": {"tool": "freeze_card"}', "invalid", -0.25, False),
        ('{"tool": NaN}', "invalid", -0.25, False),
        ('{"say": "\\ud800"}', "invalid", -0.25, False),
        ('{"a":' * 2000 + "1" + "}" * 2000, "invalid", -0.25, False),
        ("", "invalid", -0.25, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_replies_are_graded(bank_url, reply, outcome, reward, success):
    (episode,) = play(bank_url, constant_policy(reply))
    assert (episode.outcome, episode.reward, episode.success) == (outcome, reward, success)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.text(), json_values), st.text().filter(lambda text: "{" not in text), st.text())
def test_an_object_is_found_in_prose_and_not_before_it_closes(action, before, after):
    text = json.dumps(action)
    assert first_json_object(before + text + after) == action
    assert first_json_object(before + text[:-1]) is None


@pytest.mark.parametrize(
    ("on_step", "cause"),
    [
        (lambda connection, _: connection.close(), "connection was lost"),
        (lambda connection, _: connection.close_socket(), "connection was lost"),
        (lambda *_: None, "did not answer"),
        (lambda *_: error("EXECUTION_ERROR", "'key'"), "EXECUTION_ERROR"),
        (lambda *_: error("VALIDATION_ERROR", "my own observation is bad"), "VALIDATION_ERROR"),
        (lambda *_: observation({"status": json.loads("[" * 70 + "]" * 70)}, 1, True), "nested more than 64"),
        (lambda *_: observation({"status": "resolved"}, 1e308, True), "within"),
        (lambda *_: "<html>", "not an OpenEnv frame"),
        (lambda *_: b"\xff\xfe", "invalid frame"),
        (lambda *_: observation({"status": "resolved"}, "high", True), "reward"),
        (lambda *_: observation({"status": "resolved"}, float("nan"), True), "reward"),
        (lambda *_: observation({"status": "resolved"}, None, True), "no reward"),
        (lambda *_: observation({}, 1.0, True), "status"),
    ],
)
def test_a_failure_leaves_the_episode_unscored(on_step, cause):
    with scripted_server(on_step) as url:
        (episode,) = play(url, timeout_seconds=1)
    assert (episode.outcome, episode.reward, episode.rewards, episode.success) == ("unscored", None, {}, None)
    assert cause in episode.error


def test_a_junk_reply_to_a_dead_server_is_unscored(dead_url):
    (episode,) = play(dead_url, constant_policy("junk"))
    assert (episode.outcome, episode.turns) == ("unscored", [])


@pytest.mark.parametrize("code", ["VALIDATION_ERROR", "SESSION_ERROR"])
def test_a_refusal_is_the_policys_fault_only_if_its_action_is_illegal(code):
    with scripted_server(lambda *_: error(code)) as url:
        outcomes = [
            play(url, policy)[0].outcome for policy in (constant_policy('{"tool": "rob_bank"}'), EXPERT)
        ]
    assert outcomes == ["invalid", "unscored"]


def test_a_policy_that_raises_is_not_scored():
    with scripted_server(None, on_reset=lambda *_: observation({"caller": "A new wording"})) as url:
        (episode,) = play(url)
    assert (episode.stop_reason, episode.reward) == ("policy_error", None)


def test_a_short_token_does_not_alter_what_is_graded(bank_url):
    assert play(bank_url, token="solved")[0].success


def test_another_kind_of_environment_is_named():
    with scripted_server(None, on_reset=lambda *_: observation({"board": []})) as url:
        (episode,) = play(url)
    assert "no field 'caller'" in episode.error


@pytest.mark.parametrize("grader", [lambda _: 1 / 0, lambda _: float("inf"), lambda _: None])
def test_one_broken_grader_blanks_all_rewards(bank_url, grader):
    (episode,) = play(bank_url, task=replace(BANK, rewards={**BANK.rewards, "broken": grader}))
    assert (episode.stop_reason, episode.rewards, episode.success) == ("grader_error", {}, None)


def test_an_episode_that_never_ends_stops_at_the_turn_limit():
    with scripted_server(lambda *_: observation({"caller": "Hello?", "status": "waiting"}, 0)) as url:
        (episode,) = play(url, constant_policy('{"say": "Hi"}'), task=replace(BANK, max_turns=3))
    assert (episode.stop_reason, len(episode.turns), episode.success) == ("turn_limit", 3, False)


def test_a_late_answer_is_never_read_as_the_next_one():
    timed_out = threading.Event()
    with scripted_server(lambda *_: timed_out.wait() and observation({}, 1)) as url:
        session = OpenEnvSession(Endpoint(url, timeout_seconds=1))
        session.reset(LOST_CARD)
        with pytest.raises(EnvironmentFailure, match="did not answer"):
            session.step({})
        timed_out.set()
        with pytest.raises(EnvironmentFailure, match="closed"):
            session.step({})


@pytest.mark.parametrize("sessions", [1, 3])
def test_a_server_with_one_session_scores_everything(sessions):
    with serve_simulator(BANK.simulator, max_sessions=1) as url:
        assert all(each.success for each in play(url, scenarios=BANK.held_out[:20], sessions=sessions))


def test_a_frame_of_several_mebibytes_is_read():
    with scripted_server(lambda *_: observation({"status": "x" * 15 * 2**20}, 1, True)) as url:
        assert play(url)[0].reward == 1.25


def test_pings_are_answered_while_the_policy_blocks():
    def ping_during_the_policys_turn(connection, data):
        connections.append(connection)
        return bank_reset(connection, data)

    def blocked(_):
        return '{"tool": "freeze_card"}' if connections[0].ping().wait(30) else "no pong"

    connections = []
    with scripted_server(
        lambda *_: observation({"status": "resolved"}, 1, True), ping_during_the_policys_turn
    ) as url:
        assert play(url, FunctionPolicy(blocked))[0].success


def test_a_proxy_is_bypassed_for_loopback(bank_url, dead_url, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy"):
        monkeypatch.setenv(name, dead_url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert play(bank_url)[0].success
    assert fetch_description(Endpoint(bank_url)).health == "healthy"


def test_a_token_is_sent_and_never_kept():
    def echo(connection, _):
        return error("EXECUTION_ERROR", connection.request.headers["Authorization"])

    with scripted_server(echo) as url:
        (episode,) = play(url, token="s3cret")
    assert episode.error.endswith("Bearer [token].")


@pytest.mark.parametrize("token", ["s3cret", 'a-long"s3cret\\token'])
def test_an_echo_of_the_bare_token_is_hidden(token):
    with scripted_server(lambda *_: observation({"status": token}, 1, True)) as url:
        assert play(url, token=token)[0].observation == {"status": "[token]"}


def test_the_bundled_server_speaks_openenv(bank_url):
    assert httpx.get(f"{bank_url}/health", trust_env=False).json() == {"status": "healthy"}
    assert httpx.get(f"{bank_url}/schema", trust_env=False).json()["action"]["required"] == ["message"]
    frames = [
        "{",
        '{"type": "dance"}',
        '{"type": "step", "data": {"x": 1}}',
        '{"type": "reset"}',
        '{"type": "state"}',
    ]
    with connect(websocket_url(bank_url), proxy=None) as socket:
        answers = [socket.send(frame) or json.loads(socket.recv()) for frame in frames]
    kinds = [answer["data"].get("code", answer["type"]) for answer in answers]
    assert kinds == ["INVALID_JSON", "UNKNOWN_TYPE", "VALIDATION_ERROR", "observation", "state"]


def test_scenario_keys_never_change():
    """Stored episodes are paired by them."""
    assert LOST_CARD.key == "b3e327fc707b91e1"
