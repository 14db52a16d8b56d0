"""Reading a warm start's transcripts, and keeping evaluated cases out of them."""

import json

import pytest
from support.planted import episode
from support.tiny_model import load

from rollboard import DatasetTask
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.envs.plugins.building import build_task
from rollboard.backend.envs.registry import TASKS
from rollboard.backend.training import transcripts
from rollboard.backend.training.transcripts import Transcript, parse_copy, read_file, without_evaluated_cases
from rollboard.backend.training.warm_start import TranscriptBatches


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def examples_in(path):
    return [
        [message["content"] for message in each.messages[: index + 1]]
        for each in parse_copy(read_file(path))
        for index in each.replies
    ]


def save(folder, *rows):
    (path := folder / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def exported(split, reply, success=True, **others):
    played = episode(reply=reply, success=success, **others)
    return {"split": split, "episode": played.model_dump(mode="json")}


CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
CALL_TEXT = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"messages": chat("a", "b", "c", "d\u2028é")}, [["a", "b"], ["a", "b", "c", "d\u2028é"]]),
        ({"prompt": "a", "completion": "b", "messages": None}, [["a", "b"]]),
        ({"Prompt": "a", "Completion": 18}, [["a", "18"]]),
        ({"prompt": chat("a", "b", "c"), "completion": chat("", "d")[1:]}, [["a", "b", "c", "d"]]),
        ({"messages": chat([{"type": "text", "text": "a"}], "b")}, [["a", "b"]]),
        ({"messages": [*chat("a"), {**CALL, "weight": 0}, *chat("c", "d")]}, [["a", CALL_TEXT, "c", "d"]]),
        (
            {"messages": [*chat("a"), CALL, {"role": "tool", "content": "7"}, *chat("", "b")[1:]]},
            [["a", CALL_TEXT], ["a", CALL_TEXT, "<tool_response>\n7\n</tool_response>", "b"]],
        ),
    ],
)
def test_each_assistant_turn_is_an_example_however_the_file_is_saved(tmp_path, row, expected):
    for name, text, encoding in (
        ("lines.jsonl", f"\r\n{json.dumps(row, ensure_ascii=False)}\r\n", "utf-8-sig"),
        ("list.json", json.dumps([row], indent=2), "utf-16"),
        ("alone.JSON", json.dumps(row, indent=2), "utf-8"),
    ):
        (tmp_path / name).write_text(text, encoding)
        assert examples_in(tmp_path / name) == expected


def test_of_exported_episodes_only_successful_training_ones_count_and_each_once(tmp_path):
    rows = [exported(split, split) for split in ("train", "train", "validation", "held_out", "fork")]
    rows += [exported("train", "wrong", False), exported("train", "unjudged", None)]
    rows += [exported("train", "refused", invalid="No JSON.")]
    assert examples_in(save(tmp_path, *rows)) == [["Be brief.", "Case 0?", "train"]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "a", "chosen": "b"}, "line 1 is not .* It has: prompt, chosen"),
        ({"messages": "a"}, "line 1: give messages as a list"),
        ({"messages": [{"role": "gpt", "content": "a"}]}, "line 1: messages.0.role"),
        ({"messages": chat([{"type": "image"}], "b")}, "line 1: .*only text"),
        ({"messages": chat("a", "\ud800")}, "line 1: "),
        ({"messages": [{"role": "user", "text": "a"}]}, "line 1 .* the user with no `content`"),
        ({"messages": chat("a", " ")}, "no assistant's reply"),
        ({"prompt": "a", "completion": "b", "label": False}, "no assistant's reply"),
        ({"episode": {}}, "line 1 is not an episode"),
        (exported("held_out", "a"), "--split train"),
    ],
)
def test_a_file_that_gives_no_example_is_refused_with_the_cause(tmp_path, row, cause):
    with pytest.raises(BadInput, match=cause):
        read_file(save(tmp_path, row))


def test_a_file_above_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_CHARACTERS", 500)
    with pytest.raises(BadInput, match="Cut it before line 2"):
        read_file(save(tmp_path, *[{"prompt": "a" * 300, "completion": "b"}] * 3))


def test_an_evaluated_case_is_known_under_another_name_and_another_tasks_case_is_kept():
    bank = TASKS["bank"]
    renamed = bank.validation[0].model_copy(update={"name": "mine"})
    cases = [bank.held_out[0], renamed, bank.train[0], TASKS["maze"].train[0]]
    given = [Transcript(messages=chat("a", "b"), replies=[1], scenario=each) for each in cases]
    assert without_evaluated_cases(given, bank) == given[2:]
    assert without_evaluated_cases(given[3:], TASKS["math"]) == given[3:]


def test_a_conversation_that_asks_an_evaluated_question_is_left_out():
    rows, held_out = [{"prompt": "Say one"}], [{"prompt": "Say two"}, {"prompt": chat("Hi", "Yes?", "Go")}]
    declared = DatasetTask(rows=rows, held_out=held_out, reward_funcs=[lambda **_: [0]])
    talks = [chat("Say one", "1"), chat("Go", "Gone"), chat("Hi", "Hello", "go", "Gone")]
    talks += [chat("Say one", "1", " say  TWO\n", "2")]
    given = [Transcript(messages=each, replies=[1]) for each in talks]
    assert without_evaluated_cases(given, build_task("file:task", declared)) == given[:2]


def test_every_example_is_drawn_before_any_repeats_and_a_long_one_is_passed_over(tiny_model):
    model = load(tiny_model)
    model.network.config.max_position_embeddings = 64
    given = [Transcript(messages=chat("a", text), replies=[1]) for text in ("x y " * 99, *"bcde")]
    batches = TranscriptBatches(model, given, 0)
    drawn = [reply.text for _ in range(6) for reply in batches(2, 0)]
    assert sorted(drawn[:4]) == sorted(drawn[4:8]) == list("bcde")
    assert batches.too_long == 1
    with pytest.raises(RollboardError, match="none of its examples fits"):
        TranscriptBatches(model, given[:1], 0)(2, 0)
