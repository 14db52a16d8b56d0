"""Datasets as people keep them: nested, as conversations, multiple choice, or spread over columns."""

import json

import pytest
from support.jobs import run_to_end

from rollboard.backend.client.cli.task_values import build_values
from rollboard.backend.config.building import build_spec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.loading import load_dataset
from rollboard.backend.envs.data.task import DATASET
from rollboard.backend.server.datasets import keep_dataset
from unit.envs.test_datasets import as_csv, jsonl, parquet, sorted_cases

LETTERED = "Pick 0\n\nA. x\nB. y\nC. z\nAnswer with the letter of the right choice."
XYZ = ["x", "y", "z"]


def chat(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


@pytest.fixture
def load(tmp_path):
    def load(row, write=jsonl, name="a.jsonl", count=3, **values):
        content = write([row(n) for n in range(count)])
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset = {"source": str(tmp_path / name), **values}
        return load_dataset(build_spec({"task": "dataset", "dataset": dataset}, DATASET.presets).dataset)

    return load


def first_case(dataset):
    case = sorted_cases(dataset.splits)[0]
    return case.reset_arguments["prompt"], case.reference["answer"], case.reference["solution"]


SHAPES = {
    "alpaca": (lambda n: {"instruction": f"Add {n}.", "input": "2", "output": 2}, "Add 0.\n\n2"),
    "alpaca, no input": (lambda n: {"instruction": f"Add {n}.", "input": "", "output": 2}, "Add 0."),
    "body": (lambda n: {"Question": "How many?", "Body": f"{n} jars.", "Answer": 2}, "0 jars.\n\nHow many?"),
    "passage twice": (
        lambda n: {"context": "w" * 50, "question": f"{'w' * 50} {n}?", "answer": 2},
        f"{'w' * 50} 0?",
    ),
    "verl": (
        lambda n: {"prompt": chat(f"{n}?"), "reward_model": {"ground_truth": 2}, "extra_info": {"answer": 7}},
        chat("0?"),
    ),
    "nested": (lambda n: {"question": f"{n}?", "meta": {"key": {"answer": 2}}}, "0?"),
    "messages": (lambda n: {"messages": chat("Hi", "Hello", f"{n}?", "2")}, chat("Hi", "Hello", "0?")),
    "sharegpt": (
        lambda n: {"conversations": chat(f"{n}?", "2", roles=("human", "gpt"), keys=("from", "value"))},
        chat("0?"),
    ),
    "text parts": (
        lambda n: {"messages": chat([{"type": "text", "text": f"{n}?"}]), "answer": 2},
        chat("0?"),
    ),
    "completion": (lambda n: {"prompt": chat(f"{n}?"), "completion": chat("", "2")[1:]}, chat("0?")),
    "system": (
        lambda n: {"system": "Be brief.", "question": f"{n}?", "answer": 2},
        chat("Be brief.", "0?", roles=("system", "user")),
    ),
    "several references": (lambda n: {"question": f"{n}?", "answer": 2, "answer1": 2, "answer2": 2}, "0?"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("write", "name"), [(jsonl, "a.jsonl"), (parquet, "a.parquet")])
def test_each_shape_gives_its_whole_prompt_and_its_answer(load, shape, write, name):
    row, prompt = SHAPES[shape]
    assert first_case(load(row, write, name)) == (prompt, "2", "2")


def test_a_conversations_last_reply_is_the_solution_beside_an_answer_column(load):
    dataset = load(lambda n: {"messages": chat(f"{n}?", "So it is 2."), "answer": 2})
    assert first_case(dataset) == (chat("0?"), "2", "So it is 2.")


CHOICES = {
    "from 0": lambda n: {"choices": XYZ, "answer": n},
    "from 1": lambda n: {"choices": XYZ, "answer": n + 1},
    "letters": lambda n: {"options": XYZ, "answer": ["A", "b", "(C)"][n]},
    "texts": lambda n: {"options": XYZ, "answer": XYZ[n]},
    "labels": lambda n: {"choices": {"text": XYZ, "label": ["1", "2", "3"]}, "answerKey": str(n + 1)},
    "object": lambda n: {"options": dict(zip("ABC", XYZ, strict=True)), "answer": XYZ[n]},
    "own letters": lambda n: {"options": ["A)x", "B) y", "C)z"], "correct": "ABC"[n]},
    "columns": lambda n: {"A": "x", "B": "y", "C": "z", "D": "", "answer": "ABC"[n]},
    "numbered columns": lambda n: {"choice1": "x", "choice2": "y", "choice3": "z", "label": n},
}


@pytest.mark.parametrize("shape", CHOICES)
@pytest.mark.parametrize(("write", "name"), [(jsonl, "a.jsonl"), (as_csv, "a.csv")])
def test_choices_are_lettered_and_the_right_letter_is_the_answer(load, shape, write, name):
    dataset = load(lambda n: {"question": f"Pick {n}", **CHOICES[shape](n)}, write, name)
    assert first_case(dataset) == (LETTERED, "A", "A")
    assert [each.reference["answer"] for each in sorted_cases(dataset.splits)] == ["A", "B", "C"]
    assert [each for each in dataset.preview.notes() if "held-out split" not in each] == []


def test_places_that_could_count_from_1_count_from_0_with_a_warning(load):
    dataset = load(lambda n: {"question": f"Pick {n}", "choices": XYZ, "answer": 1})
    assert first_case(dataset)[1] == "B"
    assert "counted from 0" in dataset.preview.warnings[0]


def test_a_short_held_out_file_counts_as_its_source_does(load, tmp_path):
    (other := tmp_path / "b.jsonl").write_text(jsonl([{"question": "Other", "choices": XYZ, "answer": 1}]))
    dataset = load(lambda n: {"question": f"Pick {n}", "choices": XYZ, "answer": n + 1}, held_out=str(other))
    assert dataset.splits["held_out"][0].reference["answer"] == "A"


def test_a_template_takes_any_columns_as_written(load):
    def row(n):
        return {"First part": f"00{n}", "tags": ["a", "b"], "choices": XYZ, "answer": XYZ[n], "id": n}

    dataset = load(row, template="{{ first_part }}: {% for t in tags %}{{ t }}{% endfor %}")
    assert first_case(dataset) == (LETTERED.replace("Pick 0", "000: ab"), "A", "A")
    assert dataset.preview.unused_columns == ["id"]
    own_choices = load(row, template="{{ id }}. The answer is one of {{ choices | join('/') }}")
    assert first_case(own_choices) == ("0. The answer is one of x/y/z", "x", "x")


@pytest.mark.parametrize(
    ("row", "values", "message"),
    [
        (lambda n: {"question": n, "choices": ["1", "2", "0"], "answer": n}, {}, "text or its place"),
        (lambda n: {"question": n, "choices": XYZ, "answer": "ABw"[n]}, {}, "line 3: the answer 'w'"),
        (lambda n: {"question": n, "choices": XYZ[: 3 - n], "answer": "A"}, {}, "line 3: .* 2 to 10"),
        (lambda n: {"question": n, "choices": [*"abcdefghijk"], "answer": "A"}, {}, "line 1: .* 2 to 10"),
        (lambda n: {"messages": chat(*["q", "a"][: 2 - n])}, {}, "line 2: .* not end with the answer"),
        (lambda n: {"messages": chat("q", " ")}, {}, "nothing in .*last message"),
        (lambda n: {"messages": chat([{"type": "image"}], "a")}, {}, "text as content"),
        (lambda n: {"q": n, "answer": n}, {"template": "{{ q }} {{ answer }}"}, "shows 'answer'"),
        (lambda n: {"q": n, "answer": n}, {"template": "{{ z }}"}, "no column 'z' .* 'q', 'answer'"),
        (lambda n: {"q": n, "answer": n}, {"template": "{{ 1 / q }}"}, "line 1: dataset.template failed"),
        (lambda n: {"q": n, "answer": n}, {"template": "{q}"}, "names no column"),
        (lambda n: {"q": n, "answer": n}, {"template": "{{ q.run() }}"}, "only values, filters"),
        (lambda n: {"q": n, "answer": n}, {"template": "{{ q }}", "question_column": "q"}, "not both"),
        (lambda n: {"question": n, "a": {"gold": 1}, "b": {"gold": 2}}, {}, "'a.gold' or 'b.gold'"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(load, row, values, message):
    with pytest.raises(BadInput, match=message):
        load(row, **values)


def test_the_preview_names_unused_columns_and_prompts_with_two_answers(load):
    def row(n):
        return {"question": f"{n % 4}?", "answer": n // 5, "table": n, **({"late": 1} if n == 5 else {})}

    preview = load(row, count=6).preview
    assert preview.unused_columns == ["table", "late"]
    assert preview.warnings[0].startswith("1 prompt comes with different answers, as in rows 2 and 6.")
    assert [each.prompt for each in preview.examples] == [
        chat(f"{(each.row - 1) % 4}?") for each in preview.examples
    ]


def test_a_spec_from_before_whole_questions_keeps_its_prompts():
    stored = build_spec({"task": "dataset", "dataset": {"source": "/a.csv"}}, DATASET.presets).model_dump()
    assert stored["dataset"].pop("whole_question")
    assert not build_spec(stored, DATASET.presets).dataset.whole_question


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ('[{"question": "q"}]', "dataset"),
        ('[{"question": ', "dataset"),
        ('{"data": [{"question": "q"}]}', "dataset"),
        ('{"question": "q"}\n{"question": "r"}', "dataset"),
        (json.dumps({"task": "bank", "evaluation": {"policies": ["base"]}}), "bank"),
    ],
)
def test_a_json_file_is_a_dataset_or_a_spec_by_its_content(tmp_path, text, task):
    class NoTasks:
        known_tasks = staticmethod(list)

    (path := tmp_path / "a.json").write_text(text)
    assert build_values(NoTasks, str(path), {}, None)["task"] == task


def test_an_upload_is_kept_by_its_content_and_the_expert_solves_it(runner, home, tmp_path):
    def upload(rows, name):
        (path := tmp_path / "upload").write_text(jsonl(rows))
        return keep_dataset(home, path, name)

    rows = [{"Body": f"{n} jars.", "Question": "Which?", "choices": XYZ, "answer": n % 3} for n in range(30)]
    kept, again, other = (upload(each, "../my data.JSONL") for each in (rows, rows, rows[1:]))
    assert kept == again != other and kept.parent == other.parent == home.uploaded_datasets
    values = {"kind": "eval", "task": "dataset", "dataset": {"source": str(kept)}}
    run = run_to_end(runner, {**values, "evaluation": {"policies": ["expert"]}})
    assert [each.success for each in runner.episodes(run.id, "held_out")] == [True] * 3
    with pytest.raises(BadInput, match="must end in one of"):
        upload(rows, "task.py")
