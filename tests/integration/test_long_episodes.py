"""Long episodes: what they cost in events, the store, archives and responses, and those of older releases."""

import json
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing

import pytest
from support.long_episodes import long_episode, plant
from support.released_store import STORES, client_of

from rollboard import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.packing import pack
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.server.archives import format as layout
from rollboard.backend.server.store import open_database
from rollboard.storage import episodes
from rollboard.storage.database import Database


def store_bytes(home):
    return sum(each.stat().st_size for each in home.path.glob("rollboard.db*") if each.suffix != ".db-shm")


def costs(home, turns, **shape):
    home.path.mkdir()
    open_database(home).close()
    empty, played = store_bytes(home), [long_episode(turns, seed=seed, **shape) for seed in (0, 1)]
    run = plant(home, played)
    found = {"store": store_bytes(home) - empty, "events": home.run_folder(run.id).events(1).stat().st_size}
    with client_of(home) as client:
        client.save_archive(run.id, archive := home.path / "run.zip")
        with zipfile.ZipFile(archive) as packed:
            found["archive"] = archive.stat().st_size
            found["unzipped"] = packed.getinfo(layout.EPISODES).file_size
        sizes = []
        client._http.event_hooks["response"].append(lambda response: sizes.append(len(response.read())))
        assert client.episode(1).episode == played[0]
        client._request("GET", f"/runs/{run.id}/groups", split="held_out")
        found["episode"], found["groups"] = sizes
    return found


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{}, {"size": 500, "prompt": "window", "observation": "text so far"}])
def test_ten_times_the_turns_cost_at_most_twelve_times_the_bytes(tmp_path, shape):
    short, long = (costs(Home(tmp_path / str(turns)), turns, **shape) for turns in (20, 200))
    assert [name for name in short if long[name] > 12 * short[name]] == []


def test_public_routes_give_every_prompt_in_full(client, home):
    run = plant(home, [played := long_episode(30, 500, observation="list so far")])
    whole = client._request("GET", "/episodes/1").json()
    assert whole["episode"] == played.model_dump(mode="json")
    assert whole == client.episode(1).model_dump(mode="json")
    assert client._request("GET", f"/runs/{run.id}/episodes.jsonl").json() == whole


def test_reading_holds_far_less_than_it_sends(runner, home):
    run = plant(home, [long_episode(200)])
    tracemalloc.start()
    sent = sum(map(len, runner.episode_lines(run.id, "held_out", None)))
    runner.groups(run.id, GroupFilter(split="held_out"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (sent > 100e6, peak < 25e6) == (True, True)


@pytest.fixture
def old_store(home):
    """The released store 0006, in which episodes 1 and 2 are long. Returns that episode."""
    played = long_episode(60)
    with closing(sqlite3.connect(home.database)) as store:
        store.executescript((STORES / "0006.sql").read_text())
        store.execute("UPDATE episodes SET episode = ? WHERE id <= 2", [played.model_dump_json()])
        store.commit()
    return played


def test_an_old_store_is_packed_whole_even_if_that_is_cut_short(home, old_store):
    before = store_bytes(home)
    with closing(Database(home.database)) as database, database.writing() as connection:
        assert episodes.pack_next(connection, pack)
    with client_of(home) as client:
        assert [client.episode(each).episode for each in (1, 2)] == [old_store] * 2
        assert store_bytes(home) < before / 10


def test_deleting_a_run_gives_its_disk_back(client, home):
    kept = plant(home, [short := long_episode(3)])
    before = store_bytes(home)
    run = plant(home, [long_episode(1, 10**6, seed=seed) for seed in range(7)])
    plant(home, [short])  # So that the gap is not at the file's end.
    assert store_bytes(home) > before + 20e6
    client.delete(run.id, confirm=run.id)
    assert store_bytes(home) < before + 200e3 and not home.run_folder(run.id).path.exists()
    assert client.episode(client.episodes(kept.id)[0].id).episode == short


def old_archive(folder, episode):
    """Return the released archive of format 1, with `episode` as the JSON of its only one."""
    with zipfile.ZipFile(STORES / "archive-1.zip") as old, zipfile.ZipFile(folder / "old.zip", "w") as new:
        files = {name: old.read(name) for name in old.namelist()}
        record = json.loads(files[layout.EPISODES].splitlines()[0]) | {
            "episode": episode,
            "split": "held_out",
        }
        for name, content in (files | {layout.EPISODES: json.dumps(record) + "\n"}).items():
            new.writestr(name, content)
    return folder / "old.zip"


@pytest.mark.slow
def test_an_old_archive_with_a_line_of_100_mb_imports_and_moves_on_packed(client, tmp_path):
    archive = old_archive(tmp_path, (played := long_episode(200)).model_dump(mode="json"))
    assert archive.stat().st_size > 100e6
    (run,) = client.import_runs(archive)
    client.save_archive(run.id, tmp_path / "new.zip")
    assert (tmp_path / "new.zip").stat().st_size < 3e6
    with client_of(Home(tmp_path / "elsewhere")) as there:
        there.import_runs(tmp_path / "new.zip")
        assert there.episode(1) == client.episode(1) and there.episode(1).episode == played


def test_a_line_over_the_limit_is_refused_as_too_long(client, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_LINE_BYTES", 100_000)
    with pytest.raises(BadInput, match=r"line 1 of its episodes\.jsonl is longer than the limit of 100,000"):
        client.import_runs(old_archive(tmp_path, long_episode(10).model_dump(mode="json")))
