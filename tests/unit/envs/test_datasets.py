"""Reading datasets from files and from a mock Hub, and the task that plays them."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.dataset_hub import dataset_hub
from support.jobs import run_to_end

from rollboard.backend.config.building import build_spec
from rollboard.backend.config.dataset import DatasetSettings
from rollboard.backend.config.files import parse_settings, parse_spec, to_command, to_yaml
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data import loading
from rollboard.backend.envs.data.loading import load_dataset
from rollboard.backend.envs.data.task import DATASET

ANSWERS = ["007", "NA", "1,000", "None", "1e3", "2024-01-02", 'Zoë said "a; b"\nand left']
ROWS = [{"question": f"What is item {number}?", "answer": each} for number, each in enumerate(ANSWERS, 1)]
CLEAN = [[number, *row.values()] for number, row in enumerate(ROWS, 1)]
MESSAGES = [{"role": "user", "content": "Hello?"}]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows=ROWS, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([rows[0], *map(dict.values, rows)])
    return text.getvalue()


def parquet(rows):
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), data)
    return data.getvalue()


def sum_rows(count, start=0):
    return [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(start, start + count)]


def sorted_cases(splits):
    return sorted((case for split in splits.values() for case in split), key=lambda case: case.seed)


def cells(splits):
    return [
        [case.seed, case.reset_arguments["prompt"], case.reference["answer"]] for case in sorted_cases(splits)
    ]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


@pytest.fixture
def load(save):
    def load(name, content, **values):
        return load_dataset(DatasetSettings(source=save(name, content), **values)).splits

    return load


FORMS = {
    "clean.csv": as_csv(),
    "bom.CSV": "\N{BYTE ORDER MARK}" + as_csv().replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + as_csv(delimiter=";"),
    "utf16.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "blank.csv": "\n,\n" + as_csv().replace("007\n", "007\n\n,\n") + "\n\n",
    "headers.csv": as_csv().replace("question,answer", "Question , ANSWER"),
    "clean.jsonl": jsonl(ROWS),
    "utf16.jsonl": jsonl(ROWS).replace("\n", "\r\n\r\n").replace("answer", "Answer", 2).encode("utf-16"),
    "lines.json": jsonl(ROWS),
    "list.json": json.dumps(ROWS, indent=2),
    "list.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "part[1].parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_cells_as_written(load, name):
    assert cells(load(name, FORMS[name])) == CLEAN


def test_json_numbers_keep_their_spelling(load):
    written = ["1.50", "1e3", "0", "false", "12345678901234567890123"]
    lines = "".join(f'{{"question": "q{each}", "answer": {each}}}\n' for each in written)
    assert [answer for *_, answer in cells(load("a.jsonl", lines))] == written


BROKEN = [
    ("a.csv", "question,answer\na,1\n\nb, \n", "line 4 has nothing in 'answer'"),
    ("a.csv", 'question,answer\n"a\nb",1\nc,1,000\n', "line 4 has 3 cells"),
    ("a.csv", "question,answer\na,1\nb", "line 3 has 1 cells"),
    ("a.csv", 'question,answer\na,1\nb,"cut', "line 3 has a broken quote, or the file is cut off"),
    ("a.csv", "question,answer\nZoë,1\n".encode("cp1252"), "line 2 is not UTF-8"),
    ("a.csv", as_csv().encode("utf-16")[:-1], "is cut off"),
    ("a.csv", "question,answer,answer\na,1,2\n", "names 'answer' twice"),
    (
        "a.csv",
        "frage,antwort\na,1\n",
        "Set dataset.question_column. Its columns are: 'frage', 'antwort'",
    ),
    ("a.csv", "instruction,input,output\na,b,c\n", "'instruction' or 'input' could hold the question"),
    ("a.csv", "question,answer\n", "no rows"),
    ("a.csv", "question,answer\na,1\nA,1\nb,2\n", "at least 3 different questions"),
    ("a.jsonl", jsonl(ROWS)[:-9], "line 7 is not valid JSON, or the file is cut off"),
    ("a.jsonl", jsonl([*ROWS, {"question": "q"}]), "line 8 has nothing in 'answer'"),
    ("a.jsonl", '{"question": "q", "answer": NaN}', "line 1 has nothing in 'answer'"),
    ("a.jsonl", '{"question": "\\ud800", "answer": 1}', "lone surrogate"),
    ("a.jsonl", jsonl([{"question": "q" * 100_001, "answer": 1}]), "longer than 100,000"),
    ("a.jsonl", jsonl([{"question": [{"from": "human"}], "answer": 1}]), "a list of messages"),
    (
        "a.jsonl",
        jsonl([{"prompt": [*MESSAGES, *2 * [{"role": "assistant", "content": "1"}]], "answer": 1}]),
        "end with",
    ),
    ("a.json", json.dumps(ROWS)[:-9], "cut off"),
    ("a.json", "[1]", "row 1 is not an object"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.parquet", parquet(ROWS)[:-9], "not a whole Parquet file"),
    ("a.xlsx", "", "ends in one of"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[each[2] for each in BROKEN])
def test_a_broken_file_is_refused_with_its_cause(load, name, content, message):
    with pytest.raises(BadInput, match=message):
        load(name, content)


def test_a_misspelt_name_is_refused(load, tmp_path):
    with pytest.raises(BadInput, match=r"no column 'anser' .* 'question', 'answer'"):
        load("sums.csv", as_csv(), answer_column="anser")
    with pytest.raises(BadInput, match=r"dataset\.held_out: .* Did you mean sums\.csv"):
        load("sums.csv", as_csv(), held_out=str(tmp_path / "sum.csv"))


def test_chosen_columns_and_message_lists(load):
    rows = [{"chat": [{"role": "user", "content": f"{n}?"}], "y": n, "why": f"So {n}."} for n in range(3)]
    columns = {"question_column": "Chat", "answer_column": "y", "solution_column": "why"}
    first = sorted_cases(load("a.jsonl", jsonl(rows), **columns))[0]
    assert first.reset_arguments == {"prompt": rows[0]["chat"]}
    assert first.reference == {"answer": "0", "solution": "So 0."}
    assert sorted_cases(load("a.csv", as_csv()))[0].reference == {"answer": "007", "solution": "007"}


def test_the_share_set_aside_ignores_row_order_and_keeps_copies_together(load):
    def questions(rows):
        splits = load("a.jsonl", jsonl(rows), held_out_share=0.2)
        return [{case.reset_arguments["prompt"].lower() for case in split} for split in splits.values()]

    rows = sum_rows(100)
    train, validation, held_out = questions(rows)
    assert (len(train), len(validation), len(held_out), len(train | validation | held_out)) == (
        72,
        8,
        20,
        100,
    )
    upper_case = [{**row, "question": row["question"].upper()} for row in rows]
    assert questions(upper_case[::-1] + rows) == [train, validation, held_out]


def test_a_held_out_file_and_the_row_limits(load, save, monkeypatch):
    other = save("b.csv", as_csv(sum_rows(4, start=50)))
    splits = load("a.jsonl", jsonl(sum_rows(10)) + "not read", held_out=other, max_rows=10)
    assert [case.reference["answer"] for case in splits["held_out"]] == ["51", "52", "53", "54"]
    assert len(splits["train"]) + len(splits["validation"]) == 10
    monkeypatch.setattr(loading, "MAX_ROWS", 9)
    with pytest.raises(BadInput, match="max_rows to 9 or less"):
        load("a.jsonl", jsonl(sum_rows(10)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(
            ({"source": each}, "absolute path")
            for each in ("a.csv", "data/a.csv", "gsm8k", "http://127.0.0.1/a")
        ),
        ({"source": "/a.csv", "split": "test"}, "need a Hub name"),
        ({"source": "/a.csv", "held_out": "test"}, "held_out must be"),
        ({"grader": "regex"}, "go together"),
        ({"pattern": "a"}, "go together"),
        ({"grader": "regex", "pattern": "(a"}, "dataset.pattern: is not a regular expression"),
        ({"json_schema": "{}"}, "need grader json_schema"),
        ({"grader": "json_schema", "json_schema": {"minimum": "3"}}, "single quotes"),
        ({"grader": "json_schema", "json_schema": "{'a'}"}, "is not JSON"),
        ({"grader": "json_schema", "json_schema": '{"type": "text"}'}, "is not a JSON Schema"),
        ({"grader": "json_schema", "json_schema": '{"items": {"$ref": "other.json"}}'}, "never fetched"),
    ],
)
def test_bad_settings_are_refused(values, message):
    with pytest.raises(BadInput, match=message):
        build_spec({"task": "dataset", "dataset": values}, DATASET.presets)


@pytest.mark.parametrize(
    "values",
    [
        {"grader": "regex", "pattern": r"[A-D]: #\s(\d+)$", "system": "[Rules]\nBe brief: 'yes'."},
        {"grader": "json_schema", "json_schema": '{"minimum": 3, "enum": [3, "3", null]}'},
    ],
)
def test_settings_survive_a_file_and_a_command_line(values):
    spec = build_spec({"task": "dataset", "dataset": {"source": "/a.csv", **values}}, DATASET.presets)
    assert spec.dataset.model_dump(include=set(values)) == values
    assert build_spec(parse_spec(to_yaml(spec).encode(), "spec"), DATASET.presets) == spec
    words = shlex.split(to_command(spec, DATASET.presets))
    assert words[3:5] == ["--dataset", "/a.csv"]
    assignments = ["dataset.source=/a.csv", *words[6::2]]
    assert build_spec({"task": "dataset", **parse_settings(assignments)}, DATASET.presets) == spec


CARD = b"""---
configs:
- config_name: main
  data_files:
  - {split: train, path: train-*.parquet}
  - {split: test, path: test.parquet}
- config_name: other
  data_files: test.parquet
---
"""
LOAD_EACH = """
import json, sys
from rollboard.backend.envs.data.loading import BadInput, DatasetSettings, load_dataset
for values in json.loads(sys.argv[1]):
    try:
        splits = load_dataset(DatasetSettings(**values)).splits
        print(json.dumps({name: [case.reference["answer"] for case in splits[name]] for name in splits}))
    except BadInput as error:
        print(json.dumps(str(error)))
"""


def load_from_hub(url, folder, *settings):
    """Load each dataset in a child process, since the libraries read HF_ENDPOINT as they are imported."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": url,
        "HF_HOME": str(folder),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "USE_TORCH": "0",
    }
    command = [sys.executable, "-c", LOAD_EACH, json.dumps(settings)]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    return list(map(json.loads, ended.stdout.splitlines()))


def test_hub_datasets_are_streamed_or_refused_with_a_cause(tmp_path):
    marker = tmp_path / "ran"
    shards = {f"train-{n}.parquet": parquet(sum_rows(20, 20 * n)) for n in range(3)}
    repositories = {
        "us/sums": {"README.md": CARD, "test.parquet": parquet(sum_rows(3, 90)), **shards},
        "us/table": {"train.csv": as_csv([*sum_rows(3), {"question": "q", "answer": "007"}]).encode()},
        "us/words": {"train.csv": as_csv().encode()},
        "us/script": {"script.py": f"open({str(marker)!r}, 'w')".encode(), "train.csv": as_csv().encode()},
    }
    with dataset_hub(repositories) as (url, downloaded):
        sums, digits, words, *refusals = load_from_hub(
            url,
            tmp_path,
            {"source": "us/sums", "config": "main", "held_out": "test", "max_rows": 10},
            {"source": "us/table"},
            {"source": "us/words"},
            {"source": "us/sums"},
            {"source": "us/sums", "config": "mian"},
            {"source": "us/sums", "config": "main", "split": "dev"},
            {"source": "us/smus"},
            {"source": "us/script"},
        )
    assert sums["held_out"] == ["91", "92", "93"]
    assert sorted(map(int, sums["train"] + sums["validation"])) == list(range(1, 11))
    assert "us/sums/train-0.parquet" in downloaded and "us/sums/train-2.parquet" not in downloaded
    assert {each for split in digits.values() for each in split} == {"1", "2", "3", "007"}
    assert {each for split in words.values() for each in split} == set(ANSWERS)
    causes = ["one of: main, other", "one of: main, other", "from: train, test", "no such dataset", "scripts"]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert cause in refusal
    assert not marker.exists()


@pytest.mark.slow
def test_a_hub_that_is_down_is_named_as_the_cause(tmp_path, dead_url):
    assert "the Hub cannot be reached" in load_from_hub(dead_url, tmp_path, {"source": "us/sums"})[0]


def evaluate(runner, dataset, policies=("expert", "random"), status="succeeded"):
    values = {
        "kind": "eval",
        "task": "dataset",
        "dataset": dataset,
        "evaluation": {"policies": list(policies)},
    }
    return run_to_end(runner, values, status)


@pytest.mark.parametrize(
    ("values", "row"),
    [
        ({}, lambda n: {"answer": f"So {n}.\n#### {n},000"}),
        ({"grader": "exact"}, lambda n: {"answer": f"00{n}"}),
        (
            {"grader": "regex", "pattern": r"is (\w+)"},
            lambda n: {"answer": f"w{n}", "solution": f"It is w{n}."},
        ),
        ({"grader": "json_schema"}, lambda n: {"answer": {"n": n}, "schema": {"const": {"n": n}}}),
    ],
)
def test_each_grader_tells_the_expert_from_random_replies(runner, save, values, row):
    source = save("a.jsonl", jsonl({"question": f"Case {n}?", **row(n)} for n in range(1, 31)))
    played = runner.episodes(
        evaluate(runner, {"source": source, "system": "Be brief.", **values}).id, "held_out"
    )
    results = sorted((each.policy, each.reward, each.success) for each in played)
    assert results == [("expert", 1, True)] * 3 + [("random", 0, False)] * 3
    episode = runner.episode(played[0].id).episode
    assert [each["content"] for each in episode.turns[0].prompt] == [
        "Be brief.",
        f"Case {episode.scenario.seed}?",
    ]


def test_an_unreadable_gold_answer_leaves_its_episode_unscored(runner, save):
    held_out = save("b.csv", "question,answer\na,1\nb,Paris\n")
    run = evaluate(runner, {"source": save("a.csv", as_csv(sum_rows(5))), "held_out": held_out}, ["expert"])
    assert [(each.outcome, each.reward) for each in runner.episodes(run.id, "held_out")] == [
        ("scored", 1),
        ("unscored", None),
    ]


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        ("question,answer", {"grader": "math"}, "1 of the first 1 training rows cannot be graded"),
        ("question,answer", {"grader": "regex", "pattern": "[a-z]"}, "has no group"),
        ("question,topic", {"grader": "regex", "pattern": "[a-z]"}, "has no expert"),
    ],
)
def test_a_grader_that_does_not_suit_the_file_is_refused(runner, save, header, values, message):
    source = save("a.csv", f"{header}\na,Paris\nb,Rome\nc,Oslo\n")
    with pytest.raises(BadInput, match=message):
        evaluate(runner, {"source": source, **values})


def test_short_answers_that_are_not_math_are_graded_exactly(runner, save):
    def sheet(answer):
        return {
            "source": save(
                f"{len(answer)}.csv", "question,answer\n" + "".join(f"{e},{answer}\n" for e in "abc")
            )
        }

    assert evaluate(runner, sheet("Paris")).spec.dataset.grader == "exact"
    assert evaluate(runner, sheet("12")).spec.dataset.grader == "math"
    with pytest.raises(BadInput, match="judge any"):
        evaluate(runner, sheet("It depends on whom you ask. " * 4))


@pytest.mark.parametrize("header", ["Questions,Answers", "Q,A", "Questions;Answers", "Q\tA"])
def test_a_sheets_short_or_plural_headings_are_known(load, header):
    (delimiter,) = {",", ";", "\t"} & set(header)
    rows = "".join(f"\nq{n}{delimiter}{n}" for n in range(3))
    assert load("a.csv", header + rows) == load("b.csv", f"question{delimiter}answer{rows}")


def test_too_few_held_out_questions_are_warned_of(save):
    def warnings(rows):
        return load_dataset(DatasetSettings(source=save("a.csv", as_csv(sum_rows(rows))))).preview.warnings

    assert "has only 1 of the questions" in warnings(12)[0]
    assert warnings(400) == []


def test_a_column_called_a_is_an_answer_only_beside_q(load):
    with pytest.raises(BadInput, match="usual name for the answer"):
        load("a.csv", "question,A\nx,1\ny,2\nz,3\n")


def test_a_csv_cell_keeps_its_spaces_unless_the_header_is_spaced_too(load):
    rows = [{"question": f"  f({n})", "answer": f"    return {n} "} for n in range(3)]
    assert [each[1:] for each in cells(load("a.csv", as_csv(rows)))] == [[*each.values()] for each in rows]
    spaced = load("b.csv", 'question, answer\na, "1,5"\nb, 2\nc,  3\n')
    assert [answer for *_, answer in cells(spaced)] == ["1,5", "2", "3"]
