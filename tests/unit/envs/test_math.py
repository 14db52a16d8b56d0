"""The math task: its generator, and GSM8K's quirks in a small file of our own."""

import json
import re
from fractions import Fraction

import pytest
from support.jobs import run_to_end

from rollboard.backend.config.building import build_spec, overlay
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.registry import count_overlap
from rollboard.backend.envs.tasks.math.task import MATH
from rollboard.backend.envs.tasks.math.word_problems import _NAMES, _THINGS, word_problems

EVALUATION = {
    "kind": "eval",
    "task": "math",
    "evaluation": {"policies": ["expert", "random"], "episodes": 24},
}
EVERYTHING = (*MATH.train, *MATH.validation, *MATH.held_out)


@pytest.fixture
def quirky_file(tmp_path):
    totals = ["1,250", "-7", "18", "2,000,000", "0", "36", "-40", "905"]
    rows = [
        {
            "question": f"Mo\u2019s till, day {day}?",
            "answer": f"The answer is 2*3=<<2*3=6>>6 at first.\n#### {total}",
        }
        for day, total in enumerate(totals)
    ]
    (path := tmp_path / "tills.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def successes(runner, run, policy):
    return [each.success for each in runner.episodes(run.id, "held_out") if each.policy == policy]


def test_every_solution_works_from_its_questions_numbers_to_its_answer():
    for case in EVERYTHING:
        known = set(re.findall(r"\d+", case.reset_arguments["prompt"]))
        sums = re.findall(r"(\d+) (.) (\d+) = (\d+)", case.reference["solution"])
        assert known <= {number for each in sums for number in each}
        for left, sign, right, result in sums:
            a, b = Fraction(left), Fraction(right)
            assert {left, right} <= known
            assert {"+": a + b, "-": a - b, "*": a * b, "/": a / b}[sign] == int(result) > 0
            known.add(result)
        assert case.reference["solution"].endswith(f"= {case.reference['answer']}.\n#### {sums[1][3]}")


def test_splits_share_no_story_and_no_problem_occurs_twice():
    blanks = re.compile(rf"\d+|\b({'|'.join((*_NAMES, *_THINGS))})\b")
    train, validation, held_out = (
        {blanks.sub("_", case.reset_arguments["prompt"]) for case in split}
        for split in (MATH.train, MATH.validation, MATH.held_out)
    )
    assert (len(train), len(validation), len(held_out), len(train | validation | held_out)) == (18, 6, 54, 78)
    assert len(set(map(MATH.identity, EVERYTHING))) == len(EVERYTHING) and count_overlap(MATH) == 0
    assert word_problems("held_out", 120) == MATH.held_out[:120]


def test_the_expert_solves_the_bundled_problems_and_random_replies_do_not(runner):
    run = run_to_end(runner, EVALUATION)
    assert successes(runner, run, "expert") == [True] * 24
    assert successes(runner, run, "random").count(False) >= 20


def test_a_file_with_gsm8ks_quirks(runner, quirky_file):
    run = run_to_end(runner, {**EVALUATION, "dataset": {"source": quirky_file, "held_out": quirky_file}})
    assert successes(runner, run, "expert") == [True] * 8


def test_a_missing_file_never_falls_back_to_the_bundled_problems(runner, tmp_path):
    with pytest.raises(BadInput, match="no such file"):
        runner.submit({**EVALUATION, "dataset": {"source": str(tmp_path / "gone.csv")}})


def test_a_tiny_model_trains_on_a_file(runner, tiny_spec, quirky_file):
    changes = {
        "task": "math",
        "steps": 2,
        "dataset": {"source": quirky_file},
        "sampling": {"max_reply_tokens": 8},
    }
    run = run_to_end(runner, overlay(tiny_spec, changes))
    metrics = runner.metrics(run.id, None)
    assert [step for step, _ in metrics["rewards/correct/mean"]] == [1, 2]
    assert metrics["warm_start/loss"][-1][1] < metrics["warm_start/loss"][0][1]
    assert successes(runner, run, "expert") == [True] and len(successes(runner, run, "trained")) == 1


def test_the_gpu_preset_has_the_recipes_settings():
    spec = build_spec({"task": "math", "preset": "gpu"}, MATH.presets)
    assert (spec.rollouts.turn_discount, spec.grpo.learning_rate, spec.warm_start.source) == (
        0.9,
        5e-6,
        "none",
    )


@pytest.mark.slow
def test_a_checkpoint_is_evaluated_as_it_was_trained_and_never_on_its_own_rows_unflagged(
    runner, tiny_spec, quirky_file
):
    data = {"source": quirky_file, "system": "Be brief."}
    changes = {"task": "math", "steps": 1, "dataset": data, "sampling": {"max_reply_tokens": 4}}
    trained = run_to_end(runner, {**overlay(tiny_spec, changes), "warm_start": {"source": "none"}})
    values = {"kind": "eval", "task": "math", "evaluation": {"policies": [trained.id]}}
    same = run_to_end(runner, values)
    assert (same.spec.dataset, same.spec.sampling, same.spec.model) == (
        trained.spec.dataset,
        trained.spec.sampling,
        trained.spec.model,
    )
    assert same.alerts == []
    other = run_to_end(runner, {**values, "dataset": {"held_out_share": 0.5, "system": "Be kind."}})
    assert [each.code for each in other.alerts] == ["overlap", "unlike_training"]
    assert other.alerts[1].message.endswith(": dataset.system.")
