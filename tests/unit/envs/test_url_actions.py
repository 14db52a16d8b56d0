"""From an action's schema to a system prompt, a parser and random actions."""

import json
import random
from enum import StrEnum
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from support.url_tasks import episode_of, task_with

from rollboard.backend.envs.environment import InvalidAction, Refusal
from rollboard.backend.schemas.endpoints import Tool


def random_actions(task, observation=None, count=60):
    return [task.parse(task.random_reply(observation or {}, random.Random(seed))) for seed in range(count)]


class Action(BaseModel):
    model_config = ConfigDict(extra="forbid")
    metadata: dict = {}


class Direction(StrEnum):
    UP = "UP"
    DOWN = "DOWN"


class Point(BaseModel):
    x: int = Field(gt=-3, lt=0)
    y: float = Field(gt=0, le=0.5)


class Walk(Action):
    kind: Literal["walk"] = "walk"
    direction: Direction
    via: list[Point] = Field(min_length=2)
    speed: int | None = None


class Say(Action):
    kind: Literal["say"] = "say"
    text: str = Field(min_length=8, max_length=9)
    loud: bool | Literal["whisper"]


UNION = TypeAdapter(Annotated[Walk | Say, Field(discriminator="kind")])


def test_random_actions_fit_refs_any_of_and_a_top_level_one_of():
    actions = random_actions(task_with(UNION.json_schema()))
    for action in actions:
        UNION.validate_python(action)
    assert {each.get("direction", each.get("loud")) for each in actions} == {
        "UP",
        "DOWN",
        True,
        False,
        "whisper",
    }
    assert not any("metadata" in each for each in actions)


def test_the_system_prompt_names_every_field_but_metadata():
    (system, _) = task_with(UNION.json_schema()).prompt(episode_of({}))
    for part in ('direction (one of "UP", "DOWN")', "For say:", "speed (integer, optional)"):
        assert part in system["content"]
    assert "metadata" not in system["content"]
    assert "Example" not in system["content"]  # The server has accepted none yet.


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ({"type": "string", "description": "The move: 'hit' or 'stand'. Don't guess."}, {"hit", "stand"}),
        ({"type": "string", "description": "One of: red, green or blue."}, {"red", "green", "blue"}),
        ({"type": "integer", "description": "0=left, 2=right"}, {0, 2}),
        ({"type": "integer", "description": "The column (1 to 3)."}, {1, 2, 3}),
        ({"type": "integer", "minimum": 2, "maximum": 3, "description": "It was 0-9 once."}, {2, 3}),
        ({"type": "string", "examples": ["e2e4"]}, {"e2e4"}),
        ({"type": ["boolean", "null"]}, {True, False}),
    ],
)
def test_legal_values_are_found_in_prose(field, values):
    task = task_with({"properties": {"move": field}, "required": ["move"]})
    assert {each["move"] for each in random_actions(task)} == values


def test_legal_values_are_taken_from_the_observation():
    task = task_with(
        {"properties": {"column": {"type": "integer"}, "note": {"type": "string"}}, "required": ["column"]}
    )
    assert {each["column"] for each in random_actions(task, {"legal_actions": [11, 15]})} == {11, 15}
    assert random_actions(task, {"valid_moves": [{"column": 4}]}, 1) == [{"column": 4}]


def test_a_random_answer_is_never_copied_from_a_hidden_field():
    task = task_with({"properties": {"answer": {"type": "string"}}})
    assert {each["answer"] for each in random_actions(task, {"question": "capital", "answer": "Paris"})} == {
        "capital"
    }


keywords = st.sampled_from(
    [
        *(
            "type",
            "properties",
            "required",
            "items",
            "enum",
            "const",
            "anyOf",
            "oneOf",
            "allOf",
            "$ref",
            "$defs",
        ),
        *("minimum", "maximum", "exclusiveMinimum", "minLength", "maxLength", "minItems"),
        *("description", "examples", "default", "a"),
    ]
)
leaves = st.sampled_from(
    ["object", "array", "string", "integer", "number", "#", "#/$defs/a", "a", -5, 10**30, 0.5, None, True]
)
odd_schemas = st.dictionaries(
    keywords,
    st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keywords, inner), max_leaves=12
    ),
)


@given(odd_schemas)
def test_no_schema_breaks_drafting(schema):
    task = task_with({"properties": {"a": schema}, "required": ["a"], "$defs": {"a": schema}})
    for write in (task.random_reply, task.junk_reply, task.empty_reply):
        action = task.parse(write({}, random.Random(0)))
        assert task.suspicion(Refusal("", "EXECUTION_ERROR"), action, {}) in ("none", "strong")


def test_a_schema_that_refers_to_itself_or_elsewhere_is_cut_short(dead_url):
    tree = {
        "type": "object",
        "properties": {name: {"$ref": "#"} for name in "abcdefgh"},
        "required": list("abcdefgh"),
    }
    assert len(json.dumps(random_actions(task_with(tree), count=1))) < 20_000
    remote = task_with({"properties": {"a": {"$ref": f"{dead_url}/schema"}}})
    assert remote.suspicion(Refusal("", "EXECUTION_ERROR"), {"a": 1}, {}) == "none"


@pytest.mark.parametrize(
    "reply",
    [
        '{"a": 1}',
        'Sure!\n```json\n{"a": 1}\n```\nDone.',
        'Of the set {x, y} I pick {"a": 1}, not {"a": 2}',
        'The set {1, 2 is open. {"a": 1}',
        '<think>maybe {"a": 0}</think>{"a": 1}',
        'Not {"a": but\n```\n{"a": 1}\n```',
        'Hmm :-{ well\n```\n{"a": 1}\n```',
    ],
)
def test_an_action_is_found_in_fences_and_prose(reply):
    assert task_with().read_action(reply) == {"a": 1}


@given(
    st.lists(
        st.sampled_from(
            ["{", "}", '"', '"a"', ":", "1e999", "\\ud800", "\ud800", "[", "```", "\\", "9" * 5000]
        )
        | st.text()
    )
)
def test_parsing_gives_a_sendable_action_or_an_invalid_one(parts):
    try:
        action = task_with().parse("".join(parts))
    except InvalidAction:
        return
    assert json.loads(json.dumps(action, allow_nan=False, ensure_ascii=False).encode()) == action


ADD = Tool(name="add", description="Adds.", input_schema=Point.model_json_schema())


def test_tools_are_called_and_their_results_read():
    task = task_with(tools=[ADD])
    call = {"type": "call_tool", "tool_name": "add", "arguments": {"x": 1}}
    assert task.parse('{"tool_name": "add", "arguments": {"x": 1}}') == call
    assert task.parse('{"name": "add", "arguments": {"x": 1}}') == call
    jsonschema.validate(random_actions(task, count=1)[0]["arguments"], ADD.input_schema)
    result = {
        "tool_name": "add",
        "result": {"content": [{"type": "text", "text": "3"}], "data": 3},
        "error": None,
    }
    assert task.prompt(episode_of({}, (result, None)))[-1]["content"] == "tool_name: add\nresult: 3"
