"""What hosted OpenAI-compatible services really answer."""

import pytest

from rollboard.backend.core.episodes import Reply
from rollboard.backend.core.policy import PolicyFailure
from rollboard.backend.rollouts.policies.server import ServerPolicy
from unit.rollouts.test_server_policy import SAMPLING, completion, mock_server, one_reply, request
from unit.rollouts.test_server_policy import pauses as pauses

THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


def bad_request(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def reasoning_model(body):
    if "max_tokens" in body:
        return bad_request("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in body:
        return bad_request("Unsupported value: 'temperature' does not support 0 with this model.")
    if "stop" in body:
        return bad_request("Unsupported parameter: 'stop' is not supported with this model.")
    return completion("one; two")


def test_a_reasoning_model_is_asked_without_what_it_refuses(caplog):
    with mock_server(reasoning_model) as (url, seen):
        policy = ServerPolicy(f"{url}#m", None, SAMPLING)
        replies = [policy.reply([request(stop=[";"])])[0] for _ in range(2)]
    assert replies == [Reply(text="one", finish_reason="end_token")] * 2
    assert len(seen) == 5
    assert caplog.text.count("not greedy") == 1


def test_another_refusal_that_repeats_the_request_leaves_it_greedy():
    with mock_server(*[bad_request("Role not supported in {'temperature': 0}")] * 2, completion()) as (
        url,
        seen,
    ):
        policy = ServerPolicy(f"{url}#m", None, SAMPLING)
        assert [type(policy.reply([request()])[0]) for _ in range(2)] == [PolicyFailure, Reply]
    assert seen[-1].body["temperature"] == 0


def test_four_stop_texts_are_sent_and_the_rest_are_applied_locally():
    with mock_server(completion("one; two", "length")) as (url, seen):
        (reply,) = ServerPolicy(f"{url}#m", None, SAMPLING).reply([request(stop=list("1234;"))])
    assert (reply, seen[0].body["stop"]) == (Reply(text="one", finish_reason="end_token"), list("1234"))


@pytest.mark.parametrize(
    ("answer", "text", "reason"),
    [
        (completion([THOUGHT, {"type": "text", "text": "4"}]), "4", "end_token"),
        (completion([THOUGHT], "length"), "", "length"),
        (completion(None, reasoning_content="Hm."), "", "end_token"),
        (completion(None, reasoning="Hm."), "", "end_token"),
        (completion("cut", "model_length"), "cut", "length"),
    ],
)
def test_the_models_own_replies_are_graded(answer, text, reason):
    assert one_reply(answer)[0] == Reply(text=text, finish_reason=reason)


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted"])
def test_a_reply_that_the_server_broke_off_is_a_failure(reason):
    assert reason in one_reply(completion("half", reason))[0].cause


def test_retries_follow_the_official_client(pauses):
    answers = (409, b""), (429, b"", {"retry-after-ms": "7500"}), (429, b"", {"Retry-After": "120"})
    assert one_reply(*answers, completion())[0].text == "ok"
    assert pauses[1:] == [7.5, 120]
    failure, seen = one_reply((500, b"", {"x-should-retry": "false"}))
    assert (type(failure), len(seen)) == (PolicyFailure, 1)
