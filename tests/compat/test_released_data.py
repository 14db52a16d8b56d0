"""Compatibility of stored data: later releases read everything that an earlier one stored."""

import json

import pytest
from support.released_store import STORES, client_of, stored_facts

from rollboard.backend.server.archives.format import FORMAT
from rollboard.storage.database import REVISIONS

RECORDED = {each.stem: json.loads(each.read_text()) for each in sorted(STORES.glob("*.json"))}


def assert_holds(found, recorded, place):
    """Assert that `found` contains all that was recorded. A later release may add fields."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value, f"{place}.{name}")
    elif isinstance(recorded, list):
        for number, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, f"{place}[{number}]")
    else:
        assert found == recorded, place


def test_every_format_has_a_sample():
    assert sorted(each.stem for each in STORES.glob("*.sql")) == list(REVISIONS)
    assert len(list(STORES.glob("archive-*.zip"))) == FORMAT


@pytest.mark.parametrize("revision", RECORDED)
def test_a_store_gives_back_all_that_it_held(home, revision):
    with client_of(home, (STORES / f"{revision}.sql").read_text()) as client:
        assert {run.id for run in client.runs()} == RECORDED[revision].keys()
        for run_id, recorded in RECORDED[revision].items():
            assert_holds(stored_facts(client, run_id), recorded, run_id)
        (sweep,) = client.sweeps()
        assert client.sweep(sweep.id).cells[0].held_out.n == 2
        assert client.episode(client.episodes("trained", "fork")[0].id).forked_from.turn == 1


@pytest.mark.parametrize("archive", sorted(STORES.glob("archive-*.zip")), ids=lambda path: path.name)
def test_a_released_archive_imports_with_all_its_data(client, archive):
    (run,) = client.import_runs(archive)
    (recorded,) = (runs[run.id] for runs in RECORDED.values() if run.id in runs)
    assert len(recorded["episodes"]) == {"trained": 10, "turns": 2}[run.name]
    assert_holds(stored_facts(client, run.id), recorded, run.id)
