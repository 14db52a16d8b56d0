"""A backup made while a run trains, restored elsewhere."""

import shutil
import tarfile

import pytest
from support.jobs import inline_runner
from support.planted import RIGHT, PlantedRun
from support.processes import command, command_json, wait_for_run, wait_until
from support.results import results_of

from rollboard.backend.config.building import overlay
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.server.archives.backup import back_up
from rollboard.backend.server.archives.restore import restore_backup


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return Home(tmp_path / "elsewhere")


@pytest.mark.slow
def test_a_run_caught_in_training_is_restored_and_resumes_to_the_same_end(
    client, home, elsewhere, tiny_spec, tmp_path
):
    changes = {
        "steps": 24,
        "grpo": {"checkpoint_every": 1, "keep_checkpoints": 2},
        "evaluation": {"validate_every": 12},
    }
    run = client.submit(overlay(tiny_spec, changes))
    (home.tasks / "_notes.py").write_text("# Mine.")
    wait_until(lambda: client.run(run.id).step >= 3)
    branch = client.branch(run.id, "warm-start", {"steps": 1})
    client.stop(branch.id)
    file = tmp_path / "copy.tar"
    assert back_up(home, file) == 2
    expected = results_of(client, home, wait_for_run(client, run))
    assert home.token().encode() not in file.read_bytes()
    assert not list(home.runs.glob(".*"))
    wait_until(lambda: client.run(run.id).pid is None and not client.queue().running)
    shutil.rmtree(home.run_folder(run.id).checkpoints)

    assert command_json(elsewhere, "restore", file) == {"runs": 2}
    assert (elsewhere.tasks / "_notes.py").read_text() == "# Mine."
    with inline_runner(elsewhere) as runner:
        caught = runner.tick_and_get(run.id)
        assert caught.status == "lost"
        assert 2 <= caught.resumes_from <= caught.step < 24
        for each in (run, branch):
            runner.tick_and_get(runner.queue.resume(each.id))
            assert runner.tick_and_get(each.id).status == "succeeded"
        assert results_of(runner, elsewhere, run) == expected


def test_nothing_is_written_over_and_a_damaged_backup_changes_nothing(home, elsewhere, tmp_path):
    PlantedRun(home).play("base", [RIGHT]).store()
    file = tmp_path / "copy.tar"
    assert command_json(home, "backup", file)["runs"] == 1
    assert "exists already" in command(home, "backup", file).stderr
    with pytest.raises(BadInput, match="has runs of its own"):
        restore_backup(home, file)
    with tarfile.open(file) as archive:
        last = archive.getmembers()[-1]
    complete = file.read_bytes()
    for content, words in [
        (complete[: last.offset], "cut short"),
        (complete[: last.offset_data + 10], "unexpected end"),
        (b"my notes", "not a Rollboard backup"),
        (b"", "not a Rollboard backup"),
    ]:
        file.write_bytes(content)
        with pytest.raises(BadInput, match=words):
            restore_backup(elsewhere, file)
        assert [each.name for each in elsewhere.path.iterdir()] == ["supervisor.lock"]
