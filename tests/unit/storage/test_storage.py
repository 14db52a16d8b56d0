"""The store: migrations, queries, ingesting events, and opening the stores of earlier releases."""

import math
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select
from support.processes import REPOSITORY

from rollboard.backend.schemas.curves import Curve
from rollboard.backend.schemas.events import Envelope, EventWriter, MetricsEvent
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.server.scheduling.ingest import ingest
from rollboard.backend.server.service import open_runner
from rollboard.storage import metrics, runs, schema
from rollboard.storage.database import MIGRATIONS, REVISIONS, Database, UnreadableStore


@pytest.fixture
def database(home):
    with closing(Database(home.database)) as database:
        with database.writing() as connection:
            spec = {"task": "bank", "model": "tiny"}
            runs.add(
                connection, id="r", name="100% 'mine'", status="running", spec=spec, sources={}, created_at=0
            )
            runs.begin_attempt(connection, 1, 1)
        yield database


def read(database):
    with database.reading() as connection:
        return {name: Curve(*each).points() for name, each in metrics.read(connection, 1).items()}


def test_the_migrations_build_the_declared_schema(database):
    assert tuple(each.revision for each in ScriptDirectory(MIGRATIONS).walk_revisions())[::-1] == REVISIONS
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_newer_store_is_refused_untouched(home, database, journal):
    database.close()
    with closing(sqlite3.connect(home.database)) as connection:
        connection.executescript(
            f"PRAGMA journal_mode={journal}; UPDATE alembic_version SET version_num = '9999'"
        )
    before = {path.name: path.read_bytes() for path in home.path.iterdir()}
    with pytest.raises(UnreadableStore, match="newer Rollboard"):
        Database(home.database)
    assert {path.name: path.read_bytes() for path in home.path.iterdir()} == before


def test_another_file_is_refused_untouched(home):
    home.database.write_text("my notes")
    with pytest.raises(UnreadableStore, match="cannot be read as a Rollboard store"):
        Database(home.database)
    assert home.database.read_text() == "my notes"


def test_a_later_attempt_hides_the_steps_it_takes_over_and_deletes_none(database):
    with database.writing() as connection:
        for step in (1, 2, 3, 4):
            metrics.add(connection, 1, 1, step, {"reward": 0.0})
        runs.begin_attempt(connection, 1, 2, first_step=3)
        metrics.add(connection, 1, 2, 3, {"reward": 1.0})
        assert connection.scalar(select(func.sum(func.length(schema.metric_blocks.c.points)))) == 5 * 13
    assert read(database) == {"reward": [(1, 0.0), (2, 0.0), (3, 1.0)]}


def test_a_status_changes_only_from_the_expected_one(database):
    with database.writing() as connection:
        assert not runs.change(connection, 1, when=["queued"], status="starting")
        assert runs.change(connection, 1, when=["running"], status="stopping")


@pytest.mark.parametrize(
    ("text", "found"), [("0% 'MINE", 1), ("bank running", 1), ("1%m", 0), ("_", 0), ("' OR 1=1", 0)]
)
def test_search_text_stays_text(database, text, found):
    with database.reading() as connection:
        assert len(runs.search(connection, text, 10)) == found


def test_events_are_stored_once_and_only_when_complete(home, database):
    folder, run = home.run_folder("r"), {"number": 1, "attempt": 1}
    folder.path.mkdir(parents=True)
    EventWriter(folder.events(1), 1).write(MetricsEvent(step=1, values={"kl": math.nan, "loss": -math.inf}))

    def line(number, step):
        event = MetricsEvent(step=step, values={"reward": 1.0})
        return Envelope(number=number, attempt=1, time=0, event=event).model_dump_json() + "\n"

    with folder.events(1).open("a") as file:
        file.write(line(1, step=99) + "\0damaged\n" + line(2, step=2)[:20])
    ingest(database, run, folder)
    stored = read(database)
    assert stored.keys() == {"kl", "loss"}
    assert math.isnan(stored["kl"][0][1])
    assert stored["loss"] == [(1, -math.inf)]
    with database.reading() as connection:
        assert runs.by_id(connection, "r")["provenance"] == {"damaged_events": True}

    with folder.events(1).open("a") as file:
        file.write(line(2, step=2)[20:])
    ingest(database, run, folder)
    assert read(database)["reward"] == [(2, 1.0)]


@pytest.mark.parametrize("revision", REVISIONS[:5])
def test_a_released_store_opens_with_all_its_data(home, revision):
    with closing(sqlite3.connect(home.database)) as connection:
        connection.executescript((REPOSITORY / "tests" / "stores" / f"{revision}.sql").read_text())
    with open_runner(home) as runner:
        run = runner.run("released")
        expert, _ = runner.compare([run.id]).policies
        stored = runner.episode(1)
        found = runner.groups(run.id, GroupFilter(split="held_out", text="CHECK_balance"))
    assert stored.id in [member.id for member in found.groups[0].members if member.matches]
    assert (run.status, run.spec.endpoint_sessions, run.preflight, run.outages) == ("succeeded", 1, None, [])
    assert (expert.scored, expert.mean_reward, expert.success_rate) == (2, 1.25, 1)
    assert stored.episode.turns[0].reply.text == '{"tool": "check_balance"}'


def test_points_from_before_they_were_packed_keep_their_values_and_their_attempts(home):
    with closing(sqlite3.connect(home.database)) as connection:
        connection.executescript((REPOSITORY / "tests" / "stores" / "0004.sql").read_text())
    with open_runner(home) as runner:
        stored, (listed,) = runner.metrics("released", None), runner.runs("", 10)
    assert stored["reward"] == [(1, 0.25), (2, 0.5), (255, 0.75), (256, 2.0)]
    assert repr(stored["kl"]) == "[(1, nan), (2, inf), (3, -inf)]"
    assert (listed.step, listed.reward_sparkline, listed.held_out_episodes) == (256, [0.25, 0.5, 0.75, 2], 4)
