"""Reading other tools' logs, as people really save them."""

import gzip
import json
import math
import re
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import (
    CURVES,
    ROWS,
    SUMMARY,
    TABLE,
    as_console,
    as_csv,
    as_lines,
    as_state,
    curves_in,
    points,
    rename_columns,
    runs_in,
)

from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.importers.numbers import NumberParser
from rollboard.backend.integrations.importers.recipes import read_recipe

CSV = as_csv(ROWS)
SEMICOLONS = as_csv(ROWS, delimiter=";").replace(".", ",")
LONG = [{"key": name, "value": row[name], "step": row["step"]} for name in CURVES for row in ROWS]
FORMS = {
    "state": as_state([*ROWS, SUMMARY]),
    "bare list": json.dumps(ROWS),
    "lines": as_lines([*ROWS, SUMMARY]),
    "lines under a title": f"My run\n{as_lines(ROWS)}",
    "columns": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "pandas' json": pd.DataFrame(ROWS).to_json(),
    "nested": as_lines(
        {"step": row["step"], "metrics": {name: row[name] for name in CURVES}} for row in ROWS
    ),
    "strings": json.dumps([{name: str(value) for name, value in row.items()} for row in ROWS]),
    "old keys": as_state(rename_columns(ROWS, lambda name: name.removesuffix("/mean"))),
    "csv": as_csv([*ROWS, SUMMARY]),
    "tsv": as_csv(ROWS, delimiter="\t"),
    "index": pd.DataFrame(ROWS).to_csv(),
    "newest first": as_csv(ROWS[::-1]),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": as_csv([{k: str(v).replace(".", ",") for k, v in row.items()} for row in ROWS]),
    "title": f"Reward, by step\n\n{CSV}",
    "padded title": f"sep=;\nRun 3;;;;\n;;;;\n{SEMICOLONS}\n;;;;\n",
    "upper case": CSV.upper(),
    "home-made": CSV.replace("step,reward,kl,loss", "Iteration, Mean Reward, KL Divergence, Training Loss"),
    "tracker": as_csv(
        [
            {"_step": n, **row}
            for n, row in enumerate(
                rename_columns(ROWS, lambda k: f"train/{k.replace('step', 'global_step')}")
            )
        ]
    ),
    "tracker's chart": as_csv(
        rename_columns(ROWS, lambda name: "Step" if name == "step" else f"calm-sun - train/{name}")
    ),
    "a row a point": as_csv(LONG),
    "console": as_console(ROWS),
    "console with strings": as_console([*ROWS, SUMMARY], str),
    "assignments": "".join(" | ".join(f"{k}={v}" for k, v in row.items()) + "\n" for row in ROWS),
}
ENCODINGS = {
    "plain": str.encode,
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank rows": lambda text: f"\n{text}\n\n".replace("\n", "\n\n").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_curves_however_it_is_saved(tmp_path, form):
    for name, save in ENCODINGS.items():
        assert curves_in(tmp_path, save(FORMS[form])) == CURVES, name


def test_parquet_is_read_and_old_metric_names_are_updated(tmp_path):
    assert curves_in(tmp_path, pd.DataFrame(ROWS).to_parquet()) == CURVES
    old = {"step": 1, "completion_length": 9.0, "rewards/isValid": 1.0, "eval_rewards/isValid": 0.5}
    assert set(curves_in(tmp_path, as_state([old]))) == {
        "completions/mean_length",
        "rewards/isValid/mean",
        "eval_rewards/isValid/mean",
    }


def test_what_is_not_logged_has_no_point_and_a_nan_stays(tmp_path):
    rows = [
        {"step": 1, "loss": 2.0},
        {"step": 2, "loss": math.nan, "kl": None},
        {"step": 3, "loss": math.inf},
    ]
    for text in (as_state(rows), as_csv(rows), as_console(rows)):
        assert repr(curves_in(tmp_path, text)) == "{'loss': [(1, 2.0), (2, nan), (3, inf)]}"


def test_an_evaluation_shares_its_step_with_training(tmp_path):
    rows = [*ROWS[:2], {"step": 10, "eval_reward": 9.0, "eval_loss": 3.0}, ROWS[2], SUMMARY]
    frame, expected = pd.DataFrame(rows), CURVES | {"eval_reward": [(10, 9.0)], "eval_loss": [(10, 3.0)]}
    last = [*ROWS, rows[2]]
    for text in (
        as_state(rows),
        as_state(last),
        as_console(rows),
        frame.to_csv(na_rep="NaN"),
        json.dumps(frame.to_dict("records")),
    ):
        assert curves_in(tmp_path, text) == expected


@pytest.mark.parametrize("write", [as_state, as_csv, as_lines, as_console])
def test_a_step_that_restarts_makes_two_runs_and_says_so(tmp_path, write):
    first, second = runs_in(tmp_path, write([*ROWS, SUMMARY, *({**row, "reward": 7.0} for row in ROWS[:2])]))
    assert (points(first), points(second)["reward"]) == (CURVES, [(5, 7.0), (10, 7.0)])
    assert all("restarts" in run.notes[0] and "two runs" in run.notes[0] for run in (first, second))


def test_a_column_may_name_the_runs(tmp_path):
    found = runs_in(tmp_path, as_csv([{**row, "run": run} for row in ROWS for run in "ba"]))
    assert [(run.label, points(run)) for run in found] == [("b", CURVES), ("a", CURVES)]


def test_rows_without_a_step_are_numbered_with_a_note(tmp_path):
    rows = [{"loss": 3.0, "epoch": 0.1}, {"eval_loss": 1.0, "epoch": 0.1}, {"loss": 2.0, "epoch": 0.2}]
    buffered = "\r100%|#####| 50/50 [00:05<00:00]\n" + "".join(f"{row}\n" for row in rows * 2)
    for run in (found := runs_in(tmp_path, buffered)):
        assert (points(run)["loss"], points(run)["eval_loss"]) == ([(1, 3.0), (2, 2.0)], [(1, 1.0)])
        assert "numbered from 1" in run.notes[1]
    assert len(found) == 2


def test_a_reply_that_looks_like_metrics_is_not_taken_for_them(tmp_path):
    assert curves_in(tmp_path, as_console(ROWS) + "\n│ {'reward': 99.0, 'loss': 1} │\n") == CURVES


def test_unusual_columns_can_be_mapped(tmp_path):
    text = "tick,points,reward\n1,0.5,9\n2,0.75,9\n"
    found = curves_in(tmp_path, text, step="Tick", reward="points")
    assert found == {"reward": [(1, 0.5), (2, 0.75)], "reward (in the file)": [(1, 9), (2, 9)]}


@pytest.mark.parametrize(
    ("cell", "others", "value"),
    [
        ("1,234", ["0.5"], 1234), ("1,234", ["0,5"], 1.234), ("1.234", ["0,5"], 1234), ("1.234", [], 1.234),
        ("1.234,5", [], 1234.5), ("1,234.5", [], 1234.5), ("1\N{NO-BREAK SPACE}234,5", [], 1234.5),
        ("\N{MINUS SIGN}2,5E-06", [], -2.5e-6), ("45 %", [], 0.45), (" N/A ", [], None),
    ],
)  # fmt: skip
def test_numbers_are_read_as_the_rest_of_the_file_writes_them(cell, others, value):
    assert NumberParser(lambda: others).read(cell) == value


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("step,reward\n", "it has no rows"),
        ("Dear all,\nthe run went well.\nBest, Ada\n", "not a training log"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a training log"),
        (gzip.compress(b"step"), "gzip"),
        (b"PK\x03\x04 and no more", "cut short or damaged"),
        (b"PAR1 and no more", "not a whole Parquet file"),
        ('{"name": "a package", "version": "1"}', "not a training log"),
        ("learning_rate: 5e-6\nnum_generations: 8\n", "rollboard recipe"),
        ("tick,points\n1,2\n", "Its columns are: 'tick', 'points'"),
        (json.dumps(SUMMARY), "only a closing summary"),
        (as_state(ROWS)[:-40], "cut off"),
        (as_lines(ROWS)[:-9], "line 3 is not valid JSON, or the file is cut off"),
        (CSV[:-12], "line 4 has 3 cells"),
        (as_console(ROWS).rpartition("'loss'")[0], "cut short"),
        (CSV.encode("utf-16")[:-1], "cut off"),
        ('step,reward\n1,"1,234"\n', "line 2: 1,234 may mean 1234 or 1.234"),
        ("step,reward\n1,0.5\n2,#DIV/0!\n", "line 3 has '#DIV/0!' under 'reward'"),
        ("step,reward\n1,0.5\nMean,0.5\n", "line 3 has 'Mean' under 'step'"),
        ("step,reward\n1.5,0.5\n", "line 2 has the step 1.5"),
        ("step,reward\n1,0.5\n,0.5\n", "line 3 has reward, but nothing under 'step'"),
        ("step,reward\n1,0.5\n1,0.6\n", "line 3 gives step 1 a second value of reward"),
        ("step,reward\n3,1\n1,1\n5,1\n4,1\n2,1\n", "goes back 3 times"),
        ("step,mean_reward,avg_reward\n1,1,2\n", "both 'mean_reward' and 'avg_reward' could be reward"),
        ("step,reward,reward\n1,1,2\n", "names 'reward' twice"),
        ('[{"step":' * 100_000, "nested too deeply"),
        (json.dumps([{"step": 1, **{f"m{n}": 0 for n in range(2001)}}]), "more than 2,000 columns"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and value.isprintable() else "",
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        runs_in(tmp_path, content)


PIECES = [
    *(each.encode() for each in ("", *'",;\t\n\r{}[]:-9', "NaN", "1e999", "null", "true", "step", "\\ud800")),
    b"\xff",
    b"\0",
]
RECIPE = """\
max_steps: 10
warmup_steps: 2
lora_target_modules: [q]
top_k: 5
optim: sgd
use_vllm: true
num_generations: 2
"""
SEEDS = [
    *map(str.encode, [*FORMS.values(), as_csv(TABLE[:3]), as_lines(TABLE[:3]), RECIPE]),
    pd.DataFrame(ROWS).to_parquet(),
]


@settings(max_examples=1500)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), max_size=4),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, content, edits):
    for share, length, piece in edits:
        place = int(share * len(content))
        content = content[:place] + piece + content[place + length :]
    with suppress(BadInput):
        read_recipe(content, "recipe")
    with suppress(BadInput):
        for run in runs_in(tmp_path_factory.getbasetemp(), content):
            assert run.curves or run.episodes
            assert all((steps[1:] > steps[:-1]).all() and steps[0] >= 0 for steps, _ in run.curves.values())
