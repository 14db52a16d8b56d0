"""The chat API that an agent program calls: requests, streams and tools."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from support.agents import HI, RecordingPolicy, ask, client, run_as_agent, send

from rollboard.backend.core.episodes import Reply
from rollboard.backend.rollouts.agents.chat_server import MAX_BODY_BYTES
from rollboard.backend.rollouts.agents.tool_text import ToolCall, format_tool_call, parse_tool_calls

ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
ADD_CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>'


def test_a_request_is_read_and_answered_as_the_api_does():
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "twö"}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    fields = {"messages": messages, "max_tokens": 9, "max_completion_tokens": 5, "stop": "END", "top_p": 0}
    policy = RecordingPolicy(lambda _: "4 END.")
    answer, episode = run_as_agent(lambda url: ask(url, **fields), policy)
    (request,) = policy.requests
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "one\ntwö"},
    ]
    assert (request.max_tokens, request.stop, episode.turns[0].reply.text) == (5, ("END",), "4 END.")
    completion = ChatCompletion.model_validate(answer.json())
    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == ("4 ", "stop")
    assert (completion.usage.prompt_tokens, completion.usage.total_tokens) == (10, 12)


def test_a_cut_off_reply_streams_with_its_reason_and_usage():
    def work(url):
        with client(url) as api:
            options = {"stream": True, "stream_options": {"include_usage": True}}
            return list(api.chat.completions.create(model="m", messages=HI, **options))

    reply = Reply(text="a\n\nb\u2028", finish_reason="length", token_ids=[1, 2, 3])
    (text, end, usage), episode = run_as_agent(work, RecordingPolicy(lambda _: reply))
    assert (text.choices[0].delta.content, end.choices[0].finish_reason) == (reply.text, "length")
    assert (usage.usage.completion_tokens, episode.reward) == (3, 1)


@pytest.mark.parametrize("streams", [False, True])
def test_tools_go_to_the_policy_as_text_and_come_back_as_calls(streams):
    def work(url):
        with client(url) as api:
            options = {"model": "m", "messages": HI, "tools": [ADD]}
            if streams:
                options["tools"] = [{**ADD, "function": {**ADD["function"], "strict": True}}]
                with api.chat.completions.stream(**options) as stream:
                    choice = stream.get_final_completion().choices[0]
            else:
                choice = api.chat.completions.create(**options).choices[0]
            results = [
                {"role": "tool", "tool_call_id": c.id, "content": "2"} for c in choice.message.tool_calls
            ]
            api.chat.completions.create(**{**options, "messages": [*HI, choice.message.to_dict(), *results]})
            return choice

    policy = RecordingPolicy(lambda _: f"Adding.\n{ADD_CALL}\n{ADD_CALL}")
    choice, episode = run_as_agent(work, policy)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Adding.")
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert choice.message.tool_calls[0].function.arguments == '{"a": 1}'
    offer, said, results = episode.turns[1].prompt
    assert '<tools>\n{"type": "function", "function": {"name": "add"' in offer["content"]
    assert said == {"role": "assistant", "content": episode.turns[0].reply.text}
    assert results == {"role": "user", "content": "\n".join(["<tool_response>\n2\n</tool_response>"] * 2)}


@pytest.mark.parametrize(
    ("fields", "asked", "has_calls"),
    [
        ({"tools": [ADD], "tool_choice": "none"}, "Be brief.", False),
        ({"tools": [ADD], "tool_choice": "required"}, "You must call a function now.", True),
        ({"tools": [ADD], "tool_choice": ADD}, "You must call add now.", True),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"a": 1}}}},
            '{"a": 1}',
            False,
        ),
    ],
)
def test_choices_and_formats_are_asked_for_in_words(fields, asked, has_calls):
    messages = [{"role": "system", "content": "Be brief."}, *HI]
    answer, episode = run_as_agent(
        lambda url: ask(url, messages=messages, **fields), RecordingPolicy(lambda _: ADD_CALL)
    )
    assert episode.turns[0].prompt[0]["content"].endswith(asked)
    assert ("tool_calls" in answer.json()["choices"][0]["message"]) == has_calls


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": ["add"]}</tool_call>',
        '<tool_call>{"name": "add", "arguments": 3}</tool_call>',
        '<tool_call>{"name": "add", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "add", "argum',
        pytest.param("<tool_call>" + "[" * 10**5, id="deep"),
    ],
)
def test_a_malformed_tool_call_stays_text(reply):
    assert parse_tool_calls(reply) == (reply, [])


NOTE = {"note": {"properties": {"text": {"type": "string"}, "n": {"type": "integer"}}}}


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": "note", "parameters": {"text": "1, 2", "n": 2}}</tool_call>',
        '{"name": "note", "parameters": {"text": "1, 2", "n": 2}}',
        '[TOOL_CALLS][{"name": "note", "arguments": {"text": "1, 2", "n": 2}}]',
        'note{"text": "1, 2", "n": 2}',
        "<|tool_call_start|>[note(text='1, 2', n=2)]<|tool_call_end|>",
        "call:note{text:1, 2,n:2}",
        "<tool_call>\n<function=note>\n<parameter=text>\n1, 2\n</parameter>\n<parameter=n>\n2\n</parameter>\n"
        "</function>\n</tool_call>",
    ],
)
def test_each_familys_own_form_of_a_call_is_read(reply):
    assert parse_tool_calls(reply, NOTE) == ("", [ToolCall("note", {"text": "1, 2", "n": 2})])


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "Ada", "parameters": {}}',
        '{"name": "note"}',
        'Try {"name": "note", "parameters": {}}',
        "[note(text=open('x'))]",
        "[note(1)]",
        "[note(n=1e999)]",
        "[1, 2]",
        "[" * 1000,
        "",
    ],
)
def test_an_answer_that_only_looks_like_a_call_stays_text(reply):
    assert parse_tool_calls(reply, NOTE) == (reply, [])


@pytest.mark.parametrize(("rest", "content"), [("</think> No.", "No."), ("", "")])
def test_an_agent_gets_the_reasoning_apart_and_no_call_that_was_drafted_in_it(rest, content):
    tools = [{"type": "function", "function": {"name": "add"}}]
    policy = RecordingPolicy(lambda _: f"<think>{ADD_CALL}{rest}")
    message = run_as_agent(lambda url: ask(url, tools=tools).json(), policy)[0]["choices"][0]["message"]
    assert (message["content"], message["reasoning_content"]) == (content, ADD_CALL)
    assert "tool_calls" not in message


@given(st.dictionaries(st.text(), st.text() | st.sampled_from(["</tool_call>", "<think>", "</think>"])))
def test_a_written_tool_call_reads_back(arguments):
    assert parse_tool_calls(format_tool_call("f", json.dumps(arguments))) == ("", [ToolCall("f", arguments)])


def test_bad_requests_get_their_cause_and_the_episode_goes_on():
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    bodies = {
        "n must be 1": {"messages": HI, "n": 2},
        "only text": {"messages": image},
        "messages: List should have at least 1": {"messages": []},
        "messages.0.role": {"messages": [{"role": "robot"}]},
        "max_tokens": {"messages": HI, "max_tokens": 0},
        "at most 16": {"messages": HI, "stop": ["a"] * 17},
        "logprobs": {"messages": HI, "logprobs": True},
        "levels deep": b'{"a":' * 70 + b"1" + b"}" * 70,
        "recursion limit": b"[" * 10**5,
        "Invalid JSON": b'{"messages": [{"role": "user", "content": "\\ud800"}]}',
        "cannot be read": b"\xff",
        "larger than 8 MiB": b" " * (MAX_BODY_BYTES + 1),
        "Content-Length": iter([b"{}"]),
    }

    def work(url):
        answers = {"are served": send("POST", f"{url}/responses", json={})}
        for cause, body in bodies.items():
            content = json.dumps(body) if isinstance(body, dict) else body
            answers[cause] = send("POST", f"{url}/chat/completions", content=content)
        ask(url)
        return answers

    answers, episode = run_as_agent(work)
    for cause, answer in answers.items():
        assert answer.is_client_error and cause in answer.json()["error"]["message"]
    assert (len(episode.turns), episode.reward) == (1, 1)
