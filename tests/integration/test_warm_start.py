"""Warm starts from a user's function, a file of transcripts and an earlier run, with and without GRPO."""

import json
import shutil

import pytest
from support.faulty_server import Corridor, FaultyServer
from support.jobs import run_to_end
from support.planted import RIGHT, WRONG, PlantedRun
from support.processes import REPOSITORY

from rollboard.backend.client.cli.task_values import build_changes
from rollboard.backend.core.errors import BadInput
from rollboard.backend.integrations.export.card import CardFacts, render_model_card
from rollboard.backend.schemas.queue import BranchRequest
from rollboard.backend.server.queries.sweep_ranking import rank_sweep
from rollboard.backend.server.scheduling.sweeps import submit_sweep
from rollboard.backend.training.transcripts import copy_path, parse_copy

TEACHERS = """
def fifty(messages): return "50"
def broken(messages): raise KeyError("no such rule")
def right(messages): return '{"move": "right"}'
"""


@pytest.fixture
def quick(tiny_model):
    return {
        "model": str(tiny_model),
        "steps": 0,
        "sampling": {"max_reply_tokens": 4},
        "evaluation": {"episodes": 4, "validation_episodes": 2},
    }


@pytest.fixture
def questions(tmp_path, quick):
    """A dataset's settings, and a file that answers all its 40 questions."""
    rows = [{"prompt": f"Question {number}?", "completion": "yes"} for number in range(40)]
    for name in ("data.jsonl", "private chats.jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    return quick | {
        "task": "dataset",
        "dataset": {"source": str(tmp_path / "data.jsonl"), "grader": "exact"},
        "warm_start": {"source": str(tmp_path / "private chats.jsonl"), "steps": 40, "learning_rate": 1e-2},
    }


def install(home, *examples):
    home.tasks.mkdir(exist_ok=True)
    (home.tasks / "teachers.py").write_text(TEACHERS)
    for name in examples:
        shutil.copy(REPOSITORY / "examples" / name, home.tasks)


def replies_kept_by(home, run_id):
    return [
        each.messages[-1]["content"] for each in parse_copy(copy_path(home.run_folder(run_id)).read_text())
    ]


def test_a_file_alone_trains_a_model_that_is_compared_and_nothing_claims_grpo(runner, questions):
    run = run_to_end(runner, questions)
    comparison = runner.compare([run.id])
    assert {each.name: each.success_rate for each in comparison.policies} == {
        "base": 0,
        "trained": 1,
        "expert": 1,
    }
    cases = runner.task_info(questions).scenarios
    facts = {
        "warm_start_source": questions["warm_start"]["source"],
        "warm_start_examples": cases["train"],
        "warm_start_left_out": cases["validation"] + cases["held_out"],
        "warm_start_drawn": 40 * 8,
    }
    assert run.provenance.items() >= facts.items()
    assert (run.alerts, run.notes, run.has_training_episodes) == ([], [], False)
    assert not {"weights_changed", "kl_reference"} & run.provenance.keys()

    trained = next(each for each in run.checkpoints if each.name == "trained")
    card = render_model_card(
        CardFacts(run, run.spec, trained, "adapter", None, None, {}, comparison, None, str), None
    )
    assert f"`warm_start_examples` | `{cases['train']}`" in card
    assert "grpo" not in card.lower() and "chats" not in card

    again = run_to_end(runner, {"task": "dataset", "kind": "eval", "evaluation": {"policies": [run.id]}})
    assert runner.compare([again.id]).policies[0].success_rate == 1
    runner.supervisor.tick = lambda: None
    branch = runner.run(runner.queue.branch(run.id, BranchRequest())).spec
    assert (branch.model, branch.steps, branch.warm_start.source) == (f"{run.id}:trained", 10, "none")


@pytest.mark.slow
def test_a_sweep_of_warm_starts_shares_one_copy_outlives_its_file_and_is_ranked(
    runner, home, questions, tmp_path
):
    sweep = submit_sweep(runner.queue, questions | {"sweep": {"grid": {"warm_start.steps": [1, 40]}}}, None)
    (tmp_path / "private chats.jsonl").unlink()
    assert len({copy_path(home.run_folder(each.id)).stat().st_ino for each in runner.runs("", 9)}) == 1
    for _ in range(4):
        runner.supervisor.tick()
    with runner.database.reading() as connection:
        cells = rank_sweep(connection, sweep, "validation").cells
    assert [(each.settings["warm_start.steps"], each.validation.mean) for each in cells] == [(40, 1), (1, 0)]


def test_a_run_gives_its_successful_training_turns_even_after_it_is_deleted(runner, home, quick):
    install(home, "guessing.py")  # Seed 0 is held out, 1 validates, and 2 and 3 train.
    source = PlantedRun(home).train([[{**RIGHT, "reply": f"1{seed}"}] * 2 + [WRONG] for seed in range(4)])
    for split in ("validation", "held_out"):
        source.play("trained", [{**RIGHT, "reply": split, "seed": 2}], split)
    source.store()
    values = quick | {"task": "guessing:task", "steps": 1, "grpo": {"prompts_per_step": 1, "group_size": 2}}
    run_id = runner.queue.submit(values | {"warm_start": {"source": source.id, "steps": 1}})
    runner.queue.stop(run_id)
    runner.delete(source.id, source.id)
    assert replies_kept_by(home, run_id) == ["13", "12", "11", "10"]

    runner.tick_and_get(runner.queue.resume(run_id))
    run = runner.tick_and_get(run_id)
    assert run.status == "succeeded", run.error
    assert (run.provenance["warm_start_examples"], run.provenance["warm_start_left_out"]) == (2, 2)
    assert run.provenance["kl_reference"] == "warm-start"

    clone = runner.queue.clone(run_id, {})
    assert replies_kept_by(home, clone) == replies_kept_by(home, run_id)
    runner.queue.edit(clone, {"warm_start": {"source": "expert"}})
    assert not copy_path(home.run_folder(clone)).exists()


def test_a_function_that_solves_few_cases_teaches_only_those(runner, home, quick):
    install(home, "guessing.py")
    (home.tasks / "few.py").write_text(
        "from guessing import halving\n"
        "def low(messages): return halving(messages) if len(messages) < 7 else 'no idea'\n"
    )
    warm_start = {"source": "few:low", "steps": 3, "examples_per_step": 1}
    run = run_to_end(runner, quick | {"task": "guessing:task", "warm_start": warm_start})
    assert (run.provenance["warm_start_source"], run.provenance["warm_start_examples"]) == ("few:low", 3)


@pytest.mark.slow
def test_a_function_teaches_an_agent_program_and_a_url_task(runner, home, quick):
    install(home, "two_calls.py")
    (home.tasks / "product.py").write_text(
        "import math, re\n"
        "def solve(messages): return str(math.prod(map(int, re.findall(r'\\d+', messages[0]['content']))))\n"
    )
    warm_start = {"source": "product:solve", "steps": 2, "examples_per_step": 4}
    run = run_to_end(runner, quick | {"task": "two_calls:task", "warm_start": warm_start})
    assert run.provenance["warm_start_examples"] == 8
    with FaultyServer(Corridor) as server:
        warm_start["source"] = "teachers:right"
        run = run_to_end(runner, quick | {"task": server.url, "warm_start": warm_start})
    assert run.provenance["warm_start_examples"] == 8


def test_what_cannot_work_is_refused_before_it_is_queued(runner, home, quick, tmp_path):
    install(home, "guessing.py")
    failed = PlantedRun(home).train([[WRONG, WRONG]]).store().id
    only_held_out = PlantedRun(home).play("trained", [RIGHT]).store().id
    leaky = PlantedRun(home).train([[RIGHT, WRONG]]).store().id
    waiting = PlantedRun(home, status="queued").id
    for source, cause in (
        ("none", "steps: 0 is the warm start alone"),
        ("exper", "warm_start.source: must be none, random"),
        (str(tmp_path / "gone.jsonl"), "warm_start.source: .*no such file"),
        ("b2222222", "warm_start.source: .*no run with that id"),
        (failed, "none of that run's 2 training episodes"),
        (only_held_out, "no training episodes"),
        (leaky, "all 1 of its examples are of this task's validation or held-out"),
        (waiting, "has not finished"),
        (f"{failed}:trained", "Its weights go in model"),
        ("teachers:typo", "warm_start.source: a policy is a public function"),
        ("teachers:fifty", "teachers:fifty solved none of 64"),
        ("teachers:broken", "(?s)solved none.*no such rule"),
    ):
        with pytest.raises(BadInput, match=cause):
            runner.queue.submit(quick | {"task": "guessing:task", "warm_start": {"source": source}})
    assert len(runner.runs("", 9)) == len(list(home.runs.iterdir())) == 4


def test_the_command_line_makes_a_relative_path_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given, sent in (("a.jsonl", str(tmp_path / "a.jsonl")), ("~/a.json", "~/a.json"), ("a:b", "a:b")):
        assert build_changes(None, [f"warm_start.source={given}"]) == {"warm_start": {"source": sent}}
