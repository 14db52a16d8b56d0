"""Sweeps: how they are read, queued and ranked."""

from contextlib import closing
from statistics import stdev

import pytest
from support.planted import RIGHT, WRONG, PlantedRun
from support.processes import command, command_json

from rollboard.backend.config.files import parse_spec
from rollboard.backend.config.sweeps import parse_grid
from rollboard.backend.core.errors import BadInput
from rollboard.backend.server.store import open_database
from rollboard.storage import runs, sweeps

FILE = b"""
task: bank
name: rates
sweep:
  seeds: [4, 5]
  grid:
    grpo.learning_rate: [1e-4, 3e-4]
    lora:
      target_modules: [[q_proj], [q_proj, v_proj]]
"""


def plant_sweep(home, cells):
    """Store a finished sweep over grpo.beta, without running it.

    `cells` maps each beta to a result for each seed: (validation success rate, held-out successes of 10),
    or the status of a run that has no score.
    """
    with closing(open_database(home)) as database:
        seeds = list(range(max(map(len, cells.values()))))
        with database.writing() as connection:
            grid = [{"grpo.beta": beta} for beta in cells]
            sweeps.add(connection, id="s", name="planted", cells=grid, seeds=seeds, created_at=0)
        for place, (beta, results) in enumerate(cells.items()):
            for seed, result in enumerate(results):
                status, (rate, right) = (
                    (result, (1, 10)) if isinstance(result, str) else ("succeeded", result)
                )
                run = PlantedRun(home, status, seed=seed, grpo={"beta": beta})
                run.train([[RIGHT, WRONG]], eval_success_rate=rate).train(
                    [[RIGHT, WRONG]], eval_success_rate=0
                )
                run.reporter.provenance({"trained_step": 1, "trained_chosen_by": "validation"})
                run.play("base", [WRONG] * 10).play(
                    "trained", [RIGHT] * right + [WRONG] * (10 - right)
                ).store()
                with database.writing() as connection:
                    runs.change(connection, run._number, sweep="s", cell=place)


def test_a_file_queues_every_cell_for_each_seed_in_turn(standing):
    sweep = standing.submit_sweep(parse_spec(FILE, "file"), key="click")
    assert standing.submit_sweep(parse_spec(FILE, "file"), key="click").id == sweep.id
    specs = [standing.run(each.id).spec for each in standing.queue().waiting]
    assert [(each.seed, each.grpo.learning_rate, len(each.lora.target_modules)) for each in specs] == [
        (seed, rate, layers) for seed in (4, 5) for rate in (1e-4, 3e-4) for layers in (1, 2)
    ]
    assert specs[0].name == 'rates learning_rate=0.0001 target_modules=["q_proj"] seed=4'
    assert standing.edit(sweep.cells[0].runs[0].id, {"steps": 3}).sweep is None
    assert standing.stop_sweep("rates").statuses == {"stopped": 7}


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({}, "give seeds, a grid or both"),
        ({"seeds": 3}, "list of whole numbers"),
        ({"seeds": [1, 1]}, "each seed once"),
        ({"seed": [1]}, "only seeds and grid"),
        ({"grid": {"seed": [1, 2]}}, "under sweep.seeds"),
        ({"grid": {"grpo.beta": 0.1}}, "give a list"),
        ({"grid": {"grpo.betta": [0.1]}}, "Did you mean grpo.beta"),
        ({"grid": {"grpo.beta": [0.1, -1]}}, "cell 2 of the grid"),
        ({"grid": {"grpo.beta": ["1e-1", 0.1]}}, "beta=0.1 twice"),
        ({"seeds": list(range(20)), "grid": {"steps": list(range(1, 14))}}, "260 runs"),
    ],
)
def test_a_bad_sweep_queues_nothing(standing, section, words):
    with pytest.raises(BadInput, match=words):
        standing.submit_sweep({"task": "bank", "sweep": section})
    assert (standing.runs(), standing.sweeps()) == ([], [])


def test_a_grids_line_keeps_lists_and_types():
    lines = ["lora.target_modules=[q_proj,v_proj], [q_proj]", "trl.epsilon=0.1,0.2,", "steps=null"]
    assert list(parse_grid(lines).values()) == [[["q_proj", "v_proj"], ["q_proj"]], [0.1, 0.2], [None]]


def test_cells_are_ranked_on_validation_without_the_runs_that_broke(client, home):
    plant_sweep(
        home, {0.0: [(0.5, 9), (0.7, 7), (0.6, 8)], 0.1: [(0.9, 6), (0.5, 4), "failed"], 0.2: ["lost"]}
    )
    sweep = client.sweep("s")
    best, second, unranked = sweep.cells
    assert [(each.rank, each.settings["grpo.beta"]) for each in sweep.cells] == [
        (1, 0.1),
        (2, 0),
        (None, 0.2),
    ]
    assert (best.validation.n, best.validation.mean, best.held_out.mean) == pytest.approx((2, 0.7, 0.5))
    assert (second.held_out.std, unranked.held_out) == (pytest.approx(stdev([0.9, 0.7, 0.8])), None)
    assert sweep.verdict == "beta=0.1 leads, but its gap to beta=0 is within the spread over seeds."
    assert [each[:18] for each in sweep.cautions] == ["2 of 7 runs failed"]
    on_held_out = client.sweep("s", "held_out")
    assert on_held_out.cells[0].settings == {"grpo.beta": 0}
    assert "overstates" in on_held_out.cautions[-1]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([0.9, 0.92, 0.91], [0.5, 0.52, 0.49], "by more than the spread"),
        ([0.9], [0.1], "one seed cannot"),
        ([0.4, 0.6], [0.5, 0.5], "are level"),
        ([0.6, 0.6], [0.5, 0.5], "Neither's score varies"),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(client, home, first, second, words):
    plant_sweep(home, {0.0: [(each, 5) for each in first], 0.1: [(each, 5) for each in second]})
    assert words in client.sweep("s").verdict


@pytest.mark.slow
def test_the_command_runs_a_sweep_to_its_end_with_no_server(home):
    (home.path / "s.yaml").write_text(
        "task: bank\nkind: eval\nevaluation: {policies: [random]}\nsweep: {seeds: [0, 1]}"
    )
    assert "`rollboard sweep`" in command(home, "eval", "s.yaml").stderr
    sweep = command_json(home, "sweep", "s.yaml", "--grid", "evaluation.episodes=30", "--wait")
    (cell,) = sweep["cells"]
    rates = [command_json(home, "compare", run["id"])["policies"][0]["success_rate"] for run in cell["runs"]]
    assert [run["held_out"] for run in cell["runs"]] == pytest.approx(rates)
    assert (sweep["ranked_by"], cell["held_out"]["std"]) == ("held_out", pytest.approx(stdev(rates)))
    assert "2 of 2" in command(home, "sweeps", sweep["id"]).stdout
