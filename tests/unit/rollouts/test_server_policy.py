"""An OpenAI-compatible server as a policy: what is sent, what is a reply, and what is retried."""

import gzip
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from support.agents import RecordingPolicy, play
from support.faulty_server import Corridor, FaultyServer
from support.rollouts import make_runner

from rollboard.backend.config.spec import SamplingSettings
from rollboard.backend.core.constraints import Constraint, object_schema
from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.policy import OutOfTokens, PolicyFailure, Request
from rollboard.backend.envs.task import AgentResult
from rollboard.backend.rollouts.policies.server import ServerPolicy, check_server_reference, is_server
from rollboard.backend.rollouts.policies.server_calls import MAX_RESPONSE_BYTES

KEY = "sk-very/secret-key"
GZIP = {"Content-Encoding": "gzip"}
SAMPLING = SamplingSettings(max_reply_tokens=20, temperature=1.5)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Record the pauses between retries instead of sleeping."""
    taken = []
    monkeypatch.setattr("openai._base_client.time", SimpleNamespace(**{**vars(time), "sleep": taken.append}))
    return taken


def completion(content="ok", reason="stop", **more):
    return 200, {"choices": [{"message": {"content": content, **more}, "finish_reason": reason}]}


@contextmanager
def mock_server(*answers):
    """Serve `answers` in order, repeating the last, and yield the URL and the requests seen.

    An answer is (status, body[, headers]), None to drop the connection, or a function of the body.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            key = self.headers["Authorization"]
            seen.append(SimpleNamespace(path=self.path, key=key, body=body, headers=self.headers))
            answer = answers[min(len(seen), len(answers)) - 1]
            if (answer := answer(body) if callable(answer) else answer) is None:
                return
            status, content, *headers = answer
            with suppress(OSError):
                self.send_response(status)
                for name, value in dict(*headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def request(text="hi", **limits):
    return Request([{"role": "user", "content": text}], {}, **limits)


def one_reply(*answers, model="#m", key=KEY):
    with mock_server(*answers) as (url, seen):
        (reply,) = ServerPolicy(url + model, key, SAMPLING).reply([request()])
    return reply, seen


def test_it_talks_to_rollboards_own_chat_server():
    replies = []

    def agent(url, _):
        policy = ServerPolicy(url, None, SAMPLING)
        replies.extend(policy.reply([request("a", max_tokens=5), request("b", max_tokens=99, stop=["b"])]))
        replies.extend(policy.reply([request("c")]))
        return AgentResult([1])

    behind = RecordingPolicy(
        lambda r: f"re: {r.messages[0]['content']}" if r.turn < 2 else OutOfTokens("Full.")
    )
    play(agent, behind)
    assert [(each.text, each.finish_reason) for each in replies[:2]] == [
        ("re: a", "end_token"),
        ("re: ", "end_token"),
    ]
    assert isinstance(replies[2], OutOfTokens)
    assert sorted(each.max_tokens for each in behind.requests) == [5, 20, 20]


@pytest.mark.parametrize(
    ("path", "called"),
    [
        ("", "/v1"),
        ("/v1/", "/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/openai", "/openai/v1"),
        ("/v1beta/openai", "/v1beta/openai"),
        ("/chat/completions", ""),
    ],
)
def test_what_is_sent_and_where(path, called, monkeypatch, dead_url):
    monkeypatch.setenv("http_proxy", dead_url)
    _, (seen,) = one_reply(completion(), model=f"{path}#Org/Model:7b@2", key=f"{KEY}\n")
    assert (seen.path, seen.key) == (f"{called}/chat/completions", f"Bearer {KEY}")
    messages = request().messages
    assert seen.body == {"model": "Org/Model:7b@2", "messages": messages, "temperature": 0, "max_tokens": 20}


@pytest.mark.parametrize(
    "reference",
    [
        "http://me:hunter2@127.0.0.1/v1",
        "http://me:hunter2#x@127.0.0.1/v1",
        "http://127.0.0.1/v1?key=hunter2#m",
        "http://127.0.0.1/v1#m?key=hunter2",
        "http://127.0.0.1:hunter2",
        "http://#hunter2",
        "ws://127.0.0.1/hunter2",
    ],
)
def test_a_bad_reference_is_refused_and_not_repeated(reference):
    with pytest.raises(BadInput, match="#MODEL") as refusal:
        check_server_reference(reference)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("key", [KEY, None])
def test_no_openai_variable_and_no_telemetry_is_sent(key, monkeypatch, dead_url):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient ü")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: ambient\nX-Team: ambient ü")
    monkeypatch.setenv("OPENAI_BASE_URL", dead_url)
    reply, (seen,) = one_reply(completion(), key=key)
    assert (reply.text, seen.key) == ("ok", key and f"Bearer {key}")
    plain = {
        "Host",
        "Accept",
        "Accept-Encoding",
        "Connection",
        "Content-Type",
        "Content-Length",
        "User-Agent",
    }
    assert set(seen.headers) - {"Authorization"} == plain
    assert "openai" not in seen.headers["User-Agent"].lower()


def test_importing_the_policy_does_not_load_openai():
    program = "import sys, rollboard.backend.rollouts.policies.server; print('openai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_prompt_with_a_lone_surrogate_is_sent():
    with mock_server(completion()) as (url, seen):
        ServerPolicy(f"{url}#m", None, SAMPLING).reply([request("\ud800")])
    assert seen[0].body["messages"][0]["content"] == "\ud800"


def test_servers_are_told_from_other_policies():
    references = ["http://127.0.0.1:1#m", "HTTPS://127.0.0.1", "expert", "Org/Model", "http-models/a"]
    assert [is_server(each) for each in references] == [True, True, False, False, False]


def test_a_key_that_fits_no_header_is_refused(dead_url):
    with pytest.raises(BadInput, match="one line of ASCII"):
        ServerPolicy(dead_url, "two\nlines", SAMPLING)


def test_without_a_name_the_only_model_is_taken():
    _, seen = one_reply((200, {"data": [{"id": "only"}]}), completion(), model="")
    assert (seen[0].path, seen[1].body["model"]) == ("/v1/models", "only")
    assert "2 models (a, b)" in one_reply((200, {"data": [{"id": "a"}, {"id": "b"}]}), model="")[0].cause
    assert "not a list of models" in one_reply((200, []), model="")[0].cause


@pytest.mark.parametrize(
    ("answer", "text", "reason"),
    [
        (completion("cut", "length"), "cut", "length"),
        (completion(None, "length"), "", "length"),
        (completion("", None), "", "end_token"),
        (completion(None, refusal="No."), "No.", "end_token"),
        (completion([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]), "ab", "end_token"),
        (completion(f"Yours is {KEY}"), "Yours is [token]", "end_token"),
    ],
)
def test_a_completion_becomes_a_reply(answer, text, reason):
    assert one_reply(answer)[0] == Reply(text=text, finish_reason=reason)


def test_a_stand_in_key_changes_neither_a_reply_nor_an_errors_meaning():
    assert one_reply(completion('{"axis": "x"}'), key="x")[0].text == '{"axis": "x"}'
    assert isinstance(one_reply((400, b"Over the maximum context length"), key="x")[0], OutOfTokens)


@pytest.mark.parametrize(
    ("answer", "cause", "tries"),
    [
        (completion(None), "holds no text", 1),
        (completion("half", "content_filter"), "content_filter", 1),
        (completion(7), "not a chat completion", 1),
        (completion("\ud800"), "not a chat completion", 1),
        ((200, {"choices": [], "error": KEY}), "not a chat completion", 1),
        ((200, b"\xff<html>"), "<html>", 1),
        ((200, b"[" * 10**5), "not a chat completion", 1),
        ((200, b" " * (MAX_RESPONSE_BYTES + 1)), "over 8 MiB", 1),
        (
            (200, gzip.compress(json.dumps(completion()[1]).encode(), mtime=0), GZIP),
            "not a chat completion",
            1,
        ),
        ((400, b" " * (MAX_RESPONSE_BYTES + 1)), "over 8 MiB", 1),
        ((307, b"", {"Location": "/elsewhere"}), "Redirects are not followed", 1),
        ((307, b"", {"Location": "http://[secret"}), "Redirects are not followed", 1),
        ((401, f"Wrong key {KEY[:14]}***".encode()), "refused the API key", 1),
        ((404, b"." * 485 + KEY.encode()), "HTTP 404", 1),
        ((500, KEY.replace("/", "\\/").encode()), "HTTP 500: [token]", 5),
        ((429, b"", {"Retry-After": "3600"}), "HTTP 429", 1),
        (None, "connection to the server failed", 5),
    ],
)
def test_failures_are_never_replies_and_never_hold_the_key(answer, cause, tries):
    failure, seen = one_reply(answer)
    assert type(failure) is PolicyFailure and cause in failure.cause
    assert "secret" not in failure.cause and len(failure.cause) < 600
    assert len(seen) == tries


def test_transient_errors_are_waited_out_as_the_server_asks(pauses):
    at = {"Retry-After": formatdate(time.time() + 55, usegmt=True)}
    answers = None, (503, b"", {"Retry-After": "nan"}), (429, b"", {"Retry-After": "7"}), (429, b"", at)
    assert one_reply(*answers, completion())[0].text == "ok"
    assert 0.375 <= pauses[0] <= 0.5 < pauses[1] <= 1 < pauses[2] == 7 < pauses[3] <= 55


def test_a_model_that_wants_the_newer_limit_gets_it():
    reply, seen = one_reply((400, b"Use 'max_completion_tokens' instead."), completion())
    assert (reply.text, seen[1].body["max_completion_tokens"]) == ("ok", 20)
    assert "max_tokens" not in seen[1].body


def test_requests_run_eight_at_a_time_and_keep_their_order():
    together, inside, counts = threading.Barrier(8, timeout=60), set(), []

    def echo(body):
        inside.add(text := body["messages"][0]["content"])
        together.wait()
        counts.append(len(inside))
        inside.remove(text)
        return completion(text)

    with mock_server(echo) as (url, _):
        replies = ServerPolicy(f"{url}#m", None, SAMPLING).reply([request(str(n)) for n in range(24)])
    assert [each.text for each in replies] == [str(n) for n in range(24)]
    assert max(counts) == 8


def test_a_dead_server_is_retried_for_one_request_only(dead_url, pauses):
    policy = ServerPolicy(f"{dead_url}#m", None, SAMPLING)
    failures = [*policy.reply([request()]), *policy.reply([request()] * 30)]
    assert all("connection to the server failed" in each.cause for each in failures)
    assert len(pauses) == 4


def test_a_server_that_is_back_gets_its_retries_again():
    with mock_server(*[None] * 6, completion(), None, completion()) as (url, _):
        policy = ServerPolicy(f"{url}#m", None, SAMPLING)
        kinds = [type(policy.reply([request()])[0]) for _ in range(4)]
    assert kinds == [PolicyFailure, PolicyFailure, Reply, Reply]


@contextmanager
def stalling_server():
    """Yield a policy, the requests seen, and a set. While a prompt is in the set, it gets no answer."""
    stalled, over = set(), threading.Event()

    def answer(body):
        if body["messages"][0]["content"] in stalled:
            over.wait()
        return completion()

    with mock_server(answer) as (url, seen):
        try:
            yield ServerPolicy(f"{url}#m", None, SAMPLING, timeout=1.5), seen, stalled
        finally:
            over.set()


@pytest.mark.slow
@pytest.mark.parametrize("timeouts", [1, 2])
def test_timeouts_cost_no_request_that_a_well_server_would_answer(timeouts):
    with stalling_server() as (policy, _, stalled):
        stalled.add("slow")
        for _ in range(timeouts):
            assert "did not answer in time" in policy.reply([request("slow")])[0].cause
        assert policy.reply([request()] * 200) == [Reply(text="ok", finish_reason="end_token")] * 200


def test_a_silent_server_costs_a_batch_one_probe_and_is_used_as_soon_as_it_is_back():
    with stalling_server() as (policy, seen, stalled):
        stalled.update(("hi", "Hello."))
        for _ in range(2):
            assert all("did not answer in time" in each.cause for each in policy.reply([request()] * 3))
        assert all("gone silent" in each.cause for each in policy.reply([request()] * 50))
        assert [each.body["max_tokens"] for each in seen] == [20] * 6 + [1]
        stalled.clear()
        assert [each.text for each in policy.reply([request()] * 3)] == ["ok"] * 3


def counting(body):
    """Read 100 tokens, and write 15 of one character each."""
    written = min(15, body["max_tokens"])
    status, answer = completion("x" * written, "stop" if written == 15 else "length")
    return status, answer | {"usage": {"prompt_tokens": 100, "completion_tokens": written}}


@pytest.mark.parametrize(
    ("limit", "budget", "expected"),
    [
        (100, 115, ("x" * 15, "end_token")),
        (None, 104, ("xxxx", "length")),
        (99, None, "sampling.max_prompt_tokens, 99"),
        (None, 100, "rollouts.max_trajectory_tokens"),
        (None, 0, "rollouts.max_trajectory_tokens"),
    ],
)
def test_the_runs_token_limits_hold_by_the_servers_counts(limit, budget, expected):
    settings = SamplingSettings(max_reply_tokens=20, max_prompt_tokens=limit)
    with mock_server(counting) as (url, _):
        (reply,) = ServerPolicy(f"{url}#m", None, settings).reply([request(token_budget=budget)])
    if isinstance(expected, str):
        assert type(reply) is OutOfTokens and expected in reply.cause
    else:
        assert (reply.text, reply.finish_reason) == expected


def test_an_episodes_tokens_add_up_over_its_turns(home):
    with mock_server(counting) as (url, _), FaultyServer(Corridor) as corridor:
        runner = make_runner(home, corridor.url)
        task = replace(runner.task, parse=lambda _: {"move": "left"})
        limited = replace(runner, task=task, max_trajectory_tokens=220)
        (episode,) = limited.play(ServerPolicy(f"{url}#m", None, SAMPLING), task.train[:1])
    assert ([len(turn.reply.text) for turn in episode.turns], episode.stop_reason) == ([15, 5], "token_limit")


def test_a_server_without_counts_is_warned_of_once(caplog):
    with mock_server(completion()) as (url, _):
        ServerPolicy(f"{url}#m", None, SAMPLING).reply([request(token_budget=50)] * 3)
    assert caplog.text.count("reports no token counts") == 1


def test_template_arguments_are_sent_and_cut_off_reasoning_gets_the_tag_that_the_template_holds():
    def answer(body):
        return completion(text := body["messages"][0]["content"], "stop" if "</think>" in text else "length")

    settings = SamplingSettings(chat_template_kwargs={"enable_thinking": True})
    with mock_server(answer) as (url, seen):
        policy = ServerPolicy(f"{url}#m", None, settings)
        assert policy.reply([request("It is 3")])[0].text == "It is 3"
        replies = policy.reply([request("It is 3"), request("Hm.</think>4")])
    assert [each.text for each in replies] == ["<think>It is 3", "Hm.</think>4"]
    assert seen[0].body["chat_template_kwargs"] == {"enable_thinking": True}


def test_a_refused_seed_is_dropped_but_a_chosen_temperature_is_not():
    def answer(body):
        if "seed" in body:
            return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}
        return (
            (400, {"error": "Unsupported parameter: temperature"}) if "temperature" in body else completion()
        )

    with mock_server(answer) as (url, _):
        default, chosen = (
            ServerPolicy(f"{url}#m", None, SAMPLING, temperature=each).reply([request()])[0]
            for each in (1, 0.5)
        )
    assert default.text == "ok"
    assert "Unsupported parameter: temperature" in chosen.cause


MOVES = Constraint.one_of(["up", "down"])
MOVE_SCHEMA = object_schema({"move": {"enum": ["up"]}})


def enforcing(body):
    if "structured_outputs" in body:
        return completion(body["structured_outputs"]["choice"][0])
    fields = body["response_format"]["json_schema"]["schema"]["properties"]
    return completion(json.dumps({name: each["enum"][0] for name, each in fields.items()}))


def test_a_constraint_is_sent_once_the_server_has_shown_that_it_enforces_that_kind():
    requests = [replace(request(), constraint=each) for each in (MOVES, Constraint.fitting(MOVE_SCHEMA))]
    with mock_server(enforcing) as (url, seen):
        policy = ServerPolicy(f"{url}#m", None, SAMPLING)
        for _ in range(2):
            assert [each.text for each in policy.reply(requests)] == ["up", '{"move": "up"}']
    assert len(seen) == 2 + 4


@pytest.mark.parametrize("answer", [completion("up"), completion(""), (400, b"Unknown field.")])
def test_a_server_that_ignores_or_refuses_a_constraint_is_never_scored_as_if_held_to_it(answer):
    with mock_server(answer) as (url, seen):
        failures = ServerPolicy(f"{url}#m", None, SAMPLING).reply([replace(request(), constraint=MOVES)] * 3)
    assert ["enforces structured_outputs" in each.cause for each in failures] == [True] * 3
    assert len(seen) == 1
