"""Groups, curves by scenario, differences between runs, and exports, through the API and the commands."""

import json
import re
from datetime import timedelta

import pytest
from support.planted import INVALID, RIGHT, WRONG, PlantedRun
from support.processes import command

from rollboard import BadInput
from rollboard.backend.analysis.forecast import forecast

MARKUP = "<script>alert(1)</script> ![x](//host/leak.png)"


@pytest.fixture
def run(home):
    run = PlantedRun(home, name="planted")
    hard = {"scenario": "hard"}
    run.train(
        [[WRONG, RIGHT, WRONG], [{**INVALID, **hard}, {**WRONG, **hard, "cut": True, "reply": "ÉCOLE 100%_"}]]
    )
    run.train([[RIGHT, RIGHT], [{**RIGHT, **hard}, {**hard, "reward": None}]])
    run.play("base", [RIGHT, WRONG, WRONG]).play(
        "trained", [{**WRONG, "reply": f"{MARKUP}\u2028"}, RIGHT, RIGHT]
    )
    return run.store()


def test_a_group_lists_its_best_first_and_equal_replies_once(client, run):
    first, second = client.groups(run.id, step=1).groups
    assert [(each.reward, each.times, each.advantage > 0) for each in first.members] == [
        (1, 1, True),
        (0, 2, False),
    ]
    (turn,) = first.members[0].turns
    assert (turn.action, turn.answer) == ({"say": "earns 1.0"}, {"heard": "earns 1.0"})
    assert second.members[1].turns[0].invalid_reason == "No JSON."


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, {(1, 0): [1, 0], (1, 1): [0, -1], (2, 0): [1], (2, 1): [1, None]}),
        ({"step": 2, "scenario": ["hard"]}, {(2, 1): [1, None]}),
        ({"last_step": 1, "min_reward": 0.5}, {(1, 0): [1]}),
        ({"max_reward": -1}, {(1, 1): [-1]}),
        ({"only": ["invalid"]}, {(1, 1): [-1]}),
        ({"only": ["cut_off"]}, {(1, 1): [0]}),
        ({"only": ["cut_off", "invalid"]}, {}),
        ({"only": ["unscored"]}, {(2, 1): [None]}),
        ({"only": ["tied"]}, {(2, 0): [1]}),
        ({"text": "école 100%_"}, {(1, 1): [0]}),
        ({"text": "1%0"}, {}),
        ({"text": "no json"}, {(1, 1): [-1]}),
        ({"text": "' OR 1=1 --"}, {}),
        ({"offset": 1, "limit": 1}, {(1, 1): [0, -1]}),
        ({"split": "held_out", "text": "<script>"}, {(2, 0): [0]}),
    ],
)
def test_filters_find_whole_groups_and_mark_the_replies_that_match(client, run, query, expected):
    groups = [group.members for group in client.groups(run.id, **query).groups]
    assert {
        (each[0].step, each[0].seed): [m.reward for m in each if m.matches] for each in groups
    } == expected


@pytest.mark.parametrize("query", [{"only": ["odd"]}, {"step": 10**30}, {"min_reward": "nan"}, {"limit": 0}])
def test_a_bad_filter_is_named(client, run, query):
    with pytest.raises(BadInput, match=next(iter(query))):
        client.groups(run.id, **query)


def test_curves_by_scenario_leave_out_what_was_not_scored(client, run):
    curves = {
        name: [(p.step, p.episodes, p.reward) for p in each]
        for name, each in client.scenario_curves(run.id).items()
    }
    assert curves == {"easy": [(1, 3, pytest.approx(1 / 3)), (2, 2, 1)], "hard": [(1, 2, -0.5), (2, 1, 1)]}


def test_only_what_differs_between_runs_is_listed(client, home, run):
    other = PlantedRun(home, grpo={"beta": 0.5}).train([[{**RIGHT, "system": "Be kind."}, WRONG]])
    for each, torch in ((run, "2.13"), (other, "2.14")):
        each.reporter.provenance({"versions": {"torch": torch, "trl": "1.20"}})
        each.store()
    found = client.differences([run.id, other.id])
    assert (found.settings, found.versions) == ({"grpo.beta": [0.05, 0.5]}, {"torch": ["2.13", "2.14"]})
    assert found.prompts == [f"[system] Be {word}.\n[user] Case 0?" for word in ("brief", "kind")]
    same = PlantedRun(home).train([[WRONG, WRONG]]).store()
    assert client.differences([run.id, same.id]).prompts == []
    assert "-[system] Be brief.\n+[system] Be kind." in command(home, "diff", run.id, other.id).stdout


def test_policies_are_chosen_across_runs_and_confounding_settings_are_named(client, home, run):
    other = PlantedRun(home, name="planted", sampling={"max_reply_tokens": 99})
    other.play("trained", [RIGHT, RIGHT, {"reward": None}]).store()
    comparison = client.compare([run.id, other.id], ["trained"])
    assert [each.label for each in comparison.policies] == [
        f"planted: trained ({each.id})" for each in (run, other)
    ]
    assert [(pair.n, pair.wins, pair.ties) for pair in comparison.pairs] == [(2, 1, 1)]
    assert re.search("1 unscored of 3.*differ in sampling.max_reply_tokens", " ".join(comparison.cautions))
    with pytest.raises(BadInput, match="Choose from: base, trained"):
        client.compare([run.id], ["expert"])


def test_the_report_stands_alone_and_keeps_text_as_text(client, home):
    run = PlantedRun(home, name=MARKUP).play("base", [{**RIGHT, "scenario": MARKUP}])
    run.play("trained", [{**INVALID, "scenario": MARKUP, "reply": MARKUP}]).store()
    report = client.report([run.id], "html").decode()
    assert "Not enough evidence that trained differs from base" in report
    assert report.count("&lt;script&gt;alert(1)") == 6  # The run, the reply, and the scenario in four places.
    assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import", report)


@pytest.mark.slow
def test_commands_write_the_exports(client, home, run):
    result = command(home, "compare", "planted", "--cases", "--csv", "a.csv", "--html", "a.html")
    assert result.returncode == 0, result.stderr
    assert "Wins 2, ties 0, losses 1." in result.stdout
    assert "<script>" in result.stdout, "the regression's reply"
    assert (home.path / "a.csv").read_bytes() == client.report([run.id], "csv")
    assert "Worst regressions" in (home.path / "a.html").read_text()
    assert command(home, "replay", "planted", "--policy", "trained", "--jsonl", "a.jsonl").returncode == 0
    lines = [json.loads(each) for each in (home.path / "a.jsonl").read_text().splitlines()]
    assert [each["episode"]["turns"][0]["reply"]["text"] for each in lines] == [
        f"{MARKUP}\u2028",
        *["earns 1.0"] * 2,
    ]
    assert "1 of 1 groups" in command(home, "groups", "planted", "--only", "cut_off").stdout
    unwritable = command(home, "compare", "planted", "--csv", "no/folder.csv")
    assert (unwritable.returncode, "cannot be written" in unwritable.stderr) == (2, True)


def test_a_search_ignores_case_in_any_script_and_outer_spaces(client, home, run):
    study = PlantedRun(home, name="Étude")
    for typed in ("étude", "e\u0301TUDE "):
        assert [each.id for each in client.runs(typed)] == [study.id]
    assert client.groups(run.id, text="école ").total == 1


def test_a_runs_own_episode_cannot_be_deleted(client, run):
    with pytest.raises(BadInput, match="Only a fork or a saved session"):
        client.delete_episode(client.episodes(run.id)[0].id)
    assert len(client.episodes(run.id)) == 6


def test_a_forecast_scales_with_the_work_and_goes_by_an_earlier_run(client, run):
    task, host = client.task_info({"task": "bank"}), client.host().model_copy(update={"gpus": [], "cores": 2})
    usual = client.check({"task": "bank"})
    low, high = forecast(usual, task, host, []).seconds
    assert low < 4 * 60 < high
    longer = usual.model_copy(update={"steps": 10 * usual.steps, "model": "Qwen/Qwen2.5-7B"})
    assert forecast(longer, task, host, []).seconds[0] > 100 * high
    assert forecast(longer, task, host, []).memory_bytes > 28e9
    assert forecast(usual.model_copy(update={"model": "mine"}), task, host, []).seconds is None

    stored = client.run(run.id)
    earlier = stored.model_copy(update={"started_at": stored.created_at})
    earlier.finished_at = earlier.started_at + timedelta(seconds=600)
    earlier.provenance["seconds_in_earlier_attempts"] = 400
    assert earlier.seconds == 1000
    assert forecast(usual, task, host, [earlier]).seconds == pytest.approx((750, 1300))
