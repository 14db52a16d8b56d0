"""Imported runs in the store: logs, tables of episodes and TRL's output folders."""

import json
import re

import pandas as pd
import pytest
from support.logs import CURVES, ROWS, TABLE, as_csv, as_lines, as_state, rename_columns, write_file
from support.processes import command, command_json

from rollboard import BadInput


@pytest.fixture
def import_file(client, tmp_path):
    return lambda content, file="file", **options: client.import_runs(
        write_file(tmp_path, content, file), **options
    )


def test_the_same_data_comes_back_as_the_same_run(import_file, client):
    (first,) = import_file(as_state(ROWS), "misnamed.csv")
    (again,) = import_file(as_csv(ROWS).encode("utf-16"), "other.json")
    assert (first.name, first.source, first.step, first.is_new) == ("misnamed", "import", 15, True)
    assert (again.id, again.is_new, client.metrics(first.id)) == (first.id, False, CURVES)
    assert first.spec.settings == {"max_steps": 15}  # And none of Rollboard's defaults.
    assert import_file(as_state(ROWS[:2]))[0].is_new


def test_a_refusal_stores_nothing(import_file, client, home):
    with pytest.raises(BadInput, match=r"^log\.csv: line 7 gives step 10 a second value"):
        import_file(as_csv([*ROWS, *ROWS[:2], {**ROWS[1], "kl": 5}]), "log.csv")
    assert (client.runs(), list(home.uploads.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("metrics", "codes"),
    [
        (
            lambda _: {"frac_reward_zero_std": 0.99, "completions/clipped_ratio": 1},
            ["tied_groups", "cut_off"],
        ),
        (lambda _: {"reward_std": 0}, ["tied_groups"]),
        (lambda _: {"loss": 0, "reward_std": 0.2, "completions/clipped_ratio": 0.3}, []),
        (lambda step: {"frac_reward_zero_std": (step < 8 and 1) or 0}, []),
        (lambda step: {"kl": 5 if step == 12 else 0.01}, ["kl_spike"]),
        (lambda _: {"kl": 1.2}, []),
        (lambda step: {"kl": 50 if step == 1 else 0.01}, ["kl_spike"]),
        (lambda step: {"kl_loss": 25 if step > 12 else 0.01}, ["kl_spike"]),
        (lambda step: {"objective/kl": 1.5 * (step - 1), "objective/non_score_reward": -0.1}, []),
        (lambda step: {"entropy": 0.7**step}, ["entropy_collapse"]),
        (lambda step: {"loss": float("nan" if step == 12 else 0)}, ["non_finite"]),
    ],
)
def test_alerts_come_from_the_metrics_alone(import_file, metrics, codes):
    (run,) = import_file(as_state([{"step": step, "reward": 0.5, **metrics(step)} for step in range(1, 21)]))
    assert [each.code for each in run.alerts] == codes
    assert all(each.replies is None and "grpo." not in each.advice for each in run.alerts)


def test_what_needs_rollboards_own_training_is_refused_with_a_reason(import_file, client):
    (log,), (table,) = import_file(as_state(ROWS)), import_file(as_csv(TABLE))
    episode = client.episodes(table.id)[0].id
    for act in (client.clone, client.branch, client.resume, client.export):
        with pytest.raises(BadInput, match="This run was imported"):
            act(log.id)
    with pytest.raises(BadInput, match="no environment"):
        client.rerun([episode])
    assert client.differences([log.id, table.id]).settings["max_steps"] == [15, None]
    assert b"tuned" in client.report([table.id], "html")


def test_a_table_becomes_policies_to_compare(import_file, client):
    (run,) = import_file(as_csv(TABLE))
    comparison = client.compare([run.id])
    assert [(each.name, each.cases, each.success_rate) for each in comparison.policies] == [
        ("base", 8, 0),
        ("tuned", 8, 1),
    ]
    (pair,) = comparison.pairs
    assert (pair.paired, pair.n, pair.delta, pair.verdict, comparison.cautions) == (
        True,
        8,
        0.5,
        "better",
        [],
    )
    german = as_csv(TABLE, delimiter=";").replace(".", ",").replace("True", "WAHR").replace("False", "FALSCH")
    assert (
        import_file(f"Results, final;;;;\r\n{german}".replace("policy;", "Agent;").encode("utf-16"))[0].id
        == run.id
    )


@pytest.mark.slow
def test_two_files_with_the_same_cases_compare_pairwise(home, tmp_path):
    names = {"policy": "model", "scenario_id": "task_id", "total_reward": "score"}
    a = write_file(
        tmp_path, as_csv([{k: v for k, v in row.items() if k != "policy"} for row in TABLE[:8]]), "before.csv"
    )
    b = write_file(
        tmp_path, as_lines(rename_columns(TABLE[:8:-1], lambda name: names.get(name, name))), "after.txt"
    )
    first, second = command_json(home, "import", a, b)
    (pair,) = command_json(home, "compare", first["id"], second["id"])["pairs"]
    assert (pair["a"], pair["paired"], pair["n"], pair["delta"]) == (f"{first['id']}:before", True, 7, 0.5)
    refused = command(home, "import", write_file(tmp_path, "Hello"), "--json")
    assert (refused.returncode, refused.stdout, "Traceback" in refused.stderr) == (2, "", False)


def test_a_failure_is_no_reward_and_done_is_no_success(import_file, client):
    (run,) = import_file(
        "task,reward,done,error,steps\na,1,True,,3\nb,,True,,1\nc,0,True,socket closed,1\nd,NaN,True,,1\n"
    )
    (policy,) = client.compare([run.id]).policies
    assert (policy.scored, policy.unscored, policy.mean_reward, policy.success_rate) == (1, 3, 1, None)
    assert policy.columns == {"turns": 3}
    assert [each.code for each in run.alerts] == ["unscored"]


def test_cases_are_told_apart_by_id_and_never_paired_by_position(import_file, client):
    rows = [
        {"agent": agent, "task": kind, "task_id": n, "reward": 1, "response": "ok"}
        for agent in "ab"
        for kind in "xy"
        for n in range(3)
    ]
    comparison = client.compare([import_file(as_csv(rows))[0].id])
    assert (comparison.pairs[0].n, [each.name for each in comparison.policies[0].scenarios]) == (
        6,
        ["x", "y"],
    )
    (run,) = import_file(as_csv([{"policy": row["policy"], "reward": row["total_reward"]} for row in TABLE]))
    assert not client.compare([run.id]).pairs[0].paired and "unpaired" in run.notes[-1].message


def test_the_user_maps_what_is_not_recognised(import_file, client):
    text = as_csv(TABLE).replace("policy,scenario_id,seed,total_reward,success", "bot,item,rng,pts,won")
    with pytest.raises(BadInput, match="Its columns are: "):
        import_file(text)
    with pytest.raises(BadInput, match="no column 'point'"):
        import_file(text, columns={"policy": "bot", "reward": "point"})
    (run,) = import_file(
        text, columns={"policy": "bot", "case": "item", "seed": "rng", "reward": "pts", "success": "won"}
    )
    assert run.id == import_file(as_csv(TABLE))[0].id


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,s,1,high,1", "line 2: 'high' under 'reward' is not a number"),
        ("a,s,1,1,0.5", "line 2: '0.5' under 'success' is neither true nor false"),
        (",s,1,1,1", "line 2: there is nothing under 'policy'"),
        ("a,s,0.5,1,1", "line 2: the seed 0.5 is not a whole number"),
    ],
)
def test_a_bad_cell_is_named(import_file, row, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        import_file(f"policy,task,seed,reward,success\n{row}\n")


def write_output_folder(folder):
    """Write a TRL output folder of four steps, whose reward is 2 * right + 0.5 * short.

    Step 3 is evaluated, so TRL would have written the evaluation's replies over that step's.
    """
    history, chat = [], lambda role, text: [{"role": role, "content": text}]
    (folder / "completions").mkdir(parents=True)
    for step in range(1, 5):
        batch = {"right": [1.0, 0.0, float(step % 2), None], "short": [step / 4, 0.0, 0.0, None]}
        means = pd.DataFrame(batch).mean()
        history.append(
            {
                "step": step,
                "reward": 2 * means["right"] + means["short"] / 2,
                **{f"rewards/{k}/mean": v for k, v in means.items()},
            }
        )
        texts = {
            "prompt": [chat("user", each) for each in "AABB"],
            "completion": [chat("assistant", f"r{n}") for n in range(4)],
        }
        table = pd.DataFrame(
            {"step": step, **texts, **batch, "length": 5.0, "advantage": [1.0, -1.0, 0.0, 0.0]}
        )
        table.to_parquet(folder / "completions" / f"completions_{step:05}.parquet")
    history.insert(3, {"step": 3, "eval_reward": 1.0})
    for name, rows in (("checkpoint-9", history[:2]), ("checkpoint-10", history)):
        (folder / name).mkdir()
        write_file(folder / name, as_state(rows), "trainer_state.json")
        write_file(folder / name, json.dumps({"base_model_name_or_path": "ada/base"}), "adapter_config.json")
    return folder


def test_an_output_folder_imports_its_newest_state_and_its_replies(client, tmp_path):
    (run,) = client.import_runs(write_output_folder(tmp_path / "grpo-1.5b"))
    assert (run.name, run.model, run.step) == ("grpo-1.5b", "ada/base", 4)
    episodes = client.episodes(run.id, "train")
    assert (
        sorted({each.step for each in episodes}) == [1, 2, 4]
        and "evaluation's over them" in run.notes[0].message
    )
    assert [
        (each.group, each.question, each.reply, each.reward, each.advantage) for each in episodes[:4]
    ] == [
        (0, "A", "r0", 2.125, 1),
        (0, "A", "r1", 0, -1),
        (1, "B", "r2", 2, 0),
        (1, "B", "r3", None, None),
    ]
    (alone,) = client.import_runs(tmp_path / "grpo-1.5b" / "completions")
    assert "plain sum" in alone.notes[0].message and len(client.metrics(alone.id)["reward"]) == 4
    (tmp_path / "empty").mkdir()
    with pytest.raises(BadInput, match=r"holds no trainer_state\.json"):
        client.import_runs(tmp_path / "empty")


def test_a_policy_is_one_however_its_name_is_typed(import_file, client):
    names = ["Café", "cafe\N{COMBINING ACUTE ACCENT}", *["café"] * 6]
    (run,) = import_file(as_csv([row | {"policy": name} for row, name in zip(TABLE, names, strict=False)]))
    assert [(each.name, each.scored) for each in client.compare([run.id]).policies] == [("café", 8)]


@pytest.mark.parametrize("metric", ["loss", "points"])
def test_a_log_without_a_reward_ends_at_its_last_step(import_file, metric):
    (run,) = import_file(as_state([{"step": step, metric: 1 / step} for step in (10, 20, 30)]))
    assert run.step == 30 and "No reward was found" in run.notes[0].message


def test_mapping_columns_corrects_the_run_that_the_file_gave(import_file, client):
    text = "step,points,bonus\n1,0.5,7\n2,0.75,8\n"
    (first,) = import_file(text)
    (fixed,) = import_file(text, columns={"reward": "points"})
    assert (fixed.id, fixed.is_new, fixed.is_corrected, fixed.notes) == (first.id, False, True, [])
    assert (fixed.metric_names, fixed.reward_sparkline) == (["bonus", "reward"], [0.5, 0.75])
    (plain,) = import_file(text)
    assert (plain.id, plain.is_corrected, plain.metric_names) == (first.id, False, ["bonus", "reward"])
    assert import_file(text, columns={"reward": "bonus"})[0].id == first.id
    assert client.metrics(first.id) == {"points": [(1, 0.5), (2, 0.75)], "reward": [(1, 7), (2, 8)]}
    assert len(client.runs()) == 1
    assert import_file(text, name="by points", columns={"reward": "points"})[0].is_new


def test_a_correction_may_change_the_episodes_and_the_number_of_runs(import_file, client):
    table = as_csv([{**row, "judge": 3} for row in TABLE])
    (first,), (fixed,) = import_file(table), import_file(table, columns={"reward": "judge"})
    assert (fixed.id, fixed.held_out_episodes) == (first.id, 16)
    assert [(each.scored, each.mean_reward) for each in client.compare([first.id]).policies] == [(8, 3)] * 2
    log = "step,reward,a,b\n1,0.5,x,z\n2,0.75,y,z\n"
    (whole,), (x, y) = import_file(log), import_file(log, columns={"run": "a"})
    assert (x.id, x.name, y.is_new) == (whole.id, "file x", True)
    (z,) = import_file(log, columns={"run": "b"})
    assert (z.id, z.name, client.run(y.id).archived) == (whole.id, "file z", True)


def test_exported_json_is_strict_and_keeps_what_is_not_finite(import_file, client):
    (run,) = import_file("step,loss\n1,nan\n2,inf\n3,-inf\n4,0.5\n")
    content = client.metrics_file(run.id, "json")
    rows = json.loads(content, parse_constant=pytest.fail)
    assert [row["loss"] for row in rows] == ["NaN", "Infinity", "-Infinity", 0.5]
    assert import_file(content)[0].id == run.id
