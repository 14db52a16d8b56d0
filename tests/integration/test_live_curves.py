"""Fetching curves as arrays, following a live run by its new points alone, and listing runs."""

import math
import random
from contextlib import closing

import numpy as np
import pytest
from support.live_runs import live_run
from support.planted import RIGHT, WRONG, PlantedRun
from support.processes import command, command_json

from rollboard import BadInput, NotFound
from rollboard.backend.server.store import open_database
from rollboard.pages.data.connection import PollThrottle
from rollboard.pages.data.curves import CurveCache, load_scenario_curves
from rollboard.storage import metrics, runs

ODD_NAME = "a'b\"; DROP TABLE runs --\0 é"


class RecordingClient:
    """A client that records the points that it receives."""

    def __init__(self, client):
        self._client, self.sent = client, []

    def curves(self, *arguments):
        found = self._client.curves(*arguments)
        self.sent += [
            (name, step) for run in found for name, each in run.curves.items() for step in each.steps
        ]
        return found


def as_text(curves):
    """Return curves as text, in which NaN compares equal to itself."""
    return repr(sorted((name, curve.points()) for name, curve in curves.items()))


def test_arrays_hold_what_the_json_route_does(home, client):
    first, second, empty = (PlantedRun(home) for _ in range(3))
    for step, value in {0: 0.1, 255: math.nan, 256: -math.inf, 10**9: 1e-300}.items():
        first.reporter.metrics(step, {"kl": value, ODD_NAME: step})
    second.reporter.metrics(7, {"kl": 2})
    ids = [run.store().id for run in (first, empty, second)]
    found = client.curves(ids)
    assert [as_text(each.curves) for each in found] == [repr([*client.metrics(each).items()]) for each in ids]
    assert repr(found[0].curves["kl"].points()) == "[(0, 0.1), (255, nan), (256, -inf), (1000000000, 1e-300)]"
    assert [list(each.curves) for each in client.curves(ids, [ODD_NAME, "none"])] == [[ODD_NAME], [], []]
    assert client.run(first.id).metric_names == [ODD_NAME, "kl"]
    with pytest.raises(NotFound):
        client.curves([first.id, "nope"])
    with pytest.raises(BadInput, match="one for each run"):
        client.curves(ids, after=[""])


def test_a_cursor_that_does_not_fit_gives_whole_curves(home, client):
    run, other = (PlantedRun(home).train([[RIGHT, WRONG]]).store() for _ in range(2))
    cursor = client.run(run.id).cursor
    assert client.curves([run.id], after=[cursor])[0].curves == {}
    for unfit in ("", "x", f"{cursor}0", f"{cursor}{'9' * 30}", client.run(other.id).cursor):
        (found,) = client.curves([run.id], ["reward"], [unfit])
        assert (found.is_whole, found.curves["reward"].points()) == (True, [(1, 0.5)])


def test_cached_curves_follow_split_late_and_repeated_steps_and_new_attempts(home, client):
    rng, run_id, cache, recorder = (
        random.Random(0),
        PlantedRun(home).id,
        CurveCache(),
        RecordingClient(client),
    )
    names, expected, attempt, newest = ["a", "b", "c"], {}, 1, 250
    with closing(open_database(home)) as database:
        for turn in range(60):
            written, is_resumed = set(), turn % 20 == 10
            with database.writing() as connection:
                if is_resumed:
                    attempt, newest = attempt + 1, newest - 6
                    runs.begin_attempt(connection, 1, attempt, first_step=newest)
                    expected = {key: value for key, value in expected.items() if key[1] < newest}
                for _ in range(rng.randrange(3)):
                    newest += rng.random() < 0.7
                    step = newest - rng.choice([0, 0, 0, 2])
                    values = {name: rng.random() for name in rng.sample(names, rng.randint(1, 3))}
                    metrics.add(connection, 1, attempt, step, values)
                    expected |= {(name, step): value for name, value in values.items()}
                    written |= {(name, step) for name in values}
            recorder.sent.clear()
            found = cache.get(recorder, client.run(run_id), names).curves
            assert {(name, s): v for name, curve in found.items() for s, v in curve.points()} == expected
            assert all((np.diff(curve.steps) > 0).all() for curve in found.values())
            assert sorted(recorder.sent) == sorted(expected if is_resumed else written)


def test_the_least_recently_used_curves_are_evicted(home, client):
    planted = [PlantedRun(home).train([[RIGHT]]).train([[WRONG]]).store() for _ in range(3)]
    a, b, c = (client.run(each.id) for each in planted)
    cache, recorder, fetched = CurveCache(max_points=4), RecordingClient(client), []
    for run in (a, b, a, c, a, b):
        recorder.sent.clear()
        assert cache.get(recorder, run, ["reward"]).curves["reward"].points() == [(1, 1), (2, 0)]
        fetched.append(len(recorder.sent))
    assert fetched == [2, 2, 0, 2, 0, 2]


def test_curves_by_scenario_and_alerts_take_in_a_step_whose_episodes_come_late(home, client):
    run = PlantedRun(home)
    for _ in range(5):
        run.train([[{**WRONG, "scenario": "hard"}] * 6]).store()
        load_scenario_curves(client, run.id, 1, "train")
    assert "scenario_never_succeeds" not in [each.code for each in client.run(run.id).alerts]
    run.step -= 1
    run.train([[{"scenario": "hard", "reward": 0.8, "success": False}] * 2]).store()
    assert load_scenario_curves(client, run.id, 1, "train")["hard"].reward.values.tolist() == [
        0,
        0,
        0,
        0,
        0.2,
    ]
    assert (
        list(client.scenario_curves(run.id, first_step=5)["hard"])
        == client.scenario_curves(run.id)["hard"][4:]
    )
    assert "scenario_never_succeeds" in [each.code for each in client.run(run.id).alerts]


def test_a_list_shows_the_newest_attempt_and_its_sparkline_keeps_a_dip(home, client):
    run = PlantedRun(home)
    for step in range(1, 301):
        run.reporter.metrics(step, {"reward": -5.0 if step == 137 else 1.0})
    before = client.store_version()
    assert client.store_version() == before
    run.play("base", [RIGHT, WRONG]).store()
    assert client.store_version() != before
    (listed,) = client.runs()
    assert (listed.step, min(listed.reward_sparkline), listed.held_out_episodes) == (300, -5, 2)
    assert len(listed.reward_sparkline) <= 50
    with closing(open_database(home)) as database, database.writing() as connection:
        runs.begin_attempt(connection, 1, 2, first_step=100)
    assert [(each.step, min(each.reward_sparkline)) for each in client.runs()] == [(99, 1)]


def test_listing_without_a_runner_stores_new_events_and_imports_no_server(home):
    with live_run(home, name="going") as run:
        run.train([[RIGHT, WRONG]])
        done = command(home, "runs", PYTHONPROFILEIMPORTTIME="1")
    assert done.stdout.split()[-6:-2] == ["going", "running", "bank", "1"]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"fastapi", "uvicorn", "httpx", "streamlit", "pandas", "scipy"}
    assert [each["status"] for each in command_json(home, "runs")] == ["lost"]
    assert command(home, "runs", "--limit", 0).returncode == 2


def test_a_long_list_is_aligned_and_its_names_stay_text(home):
    for name in ["[red]宽宽[/red]", *["plain"] * 50]:
        PlantedRun(home, name=name)
    _, heading, _, *rows, _ = command(home, "runs").stdout.splitlines()
    assert len(rows) == 51
    assert {row.replace("宽", "xx").index("succeeded") for row in rows} == {heading.index("status")}
    assert "[red]宽宽[/red]" in rows[-1]


def test_one_page_polls_at_full_speed_and_many_slow_down_within_a_limit():
    throttle = PollThrottle()
    throttle.record_redraw(0.04)
    throttle.record_poll("mine", 60)
    intervals = []
    for other in range(40):
        intervals.append(throttle.interval("mine", 0.5))
        throttle.record_poll(other, 60)
    assert intervals == sorted(intervals)
    assert intervals[0] == 0.5 < intervals[9] < intervals[-1] == 15
