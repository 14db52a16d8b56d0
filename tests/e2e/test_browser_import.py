"""Importing, recipes and scripts in Chromium."""

import pytest
from integration.test_import_runs import write_output_folder
from integration.test_scripts import HEADER
from playwright.sync_api import expect
from support.browser import MARKUP, choose, dashboard, fill, guarded_page, press, settle, wait_for_points
from support.logs import TABLE, as_csv, as_lines, as_state, write_file
from support.processes import wait_until
from support.split_hosts import download
from unit.integrations.test_recipes import RECIPE

from rollboard.backend.core.home import Home


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def client(home):
    with dashboard(home) as client:
        yield client


def upload(page, files):
    settle(page)
    page.locator("input[type=file]").set_input_files(files)


@pytest.mark.slow
def test_files_are_uploaded_mapped_shown_and_exported(client, tmp_path):
    log = write_file(
        tmp_path, as_state([{"step": step, "reward": step / 9, MARKUP: 1} for step in (1, 2, 3)]), "log.txt"
    )
    table = write_file(tmp_path, as_csv(TABLE).replace("total_reward,success", "pts,won"), "table.csv")
    with guarded_page() as page:
        page.goto(f"{client.url}/import")
        upload(page, [table])
        expect(page.get_by_text("table.csv was not imported")).to_be_visible()
        page.get_by_role("radio", name="A table of episodes").click()
        expect(page.get_by_role("combobox", name="Policy")).to_be_visible()
        choose(page, "Reward", "pts")
        press(page, "Import with these columns")
        page.get_by_role("link", name="Compare the policies").click()
        expect(page.locator(".rb-notice.rb-good").first).to_contain_text("tuned")

        page.goto(f"{client.url}/import")
        upload(page, [log])
        page.get_by_role("link", name="Open").click()
        assert wait_for_points(page, "curve-Total-reward", 1) == 3
        expect(page.get_by_text("KL is not logged")).to_be_visible()
        page.get_by_role("tab", name="Export").click()
        assert download(page.get_by_role("button", name="CSV")).read_text("utf-8-sig").startswith("step,")
        assert not client.import_runs(download(page.get_by_role("link", name="Zip file")))[0].is_new

        page.goto(f"{client.url}/import")
        page.get_by_role("radio", name="A TRL output folder").click()
        expect(page.get_by_text("Its weights are not sent")).to_be_visible()
        upload(page, write_output_folder(tmp_path / "out"))
        expect(page.get_by_text("out: imported (TRL output folder)")).to_be_visible()
    assert [run.name for run in client.runs()] == ["out", "log", "table"]


@pytest.mark.slow
def test_a_recipe_fills_the_form_and_a_script_starts_from_it(client, home, tmp_path):
    (home.tasks / "mine.py").write_text(f"{HEADER}import sys\nprint({{'loss': sys.argv[1][8:]}})\n")
    with guarded_page() as page:
        page.goto(f"{client.url}/launch?recipe=open")
        upload(page, write_file(tmp_path, RECIPE.replace("dataset_name", "# dataset_name"), "recipe.yaml"))
        expect(page.get_by_text("3 keys kept, 8 translated, 5 dropped")).to_be_visible()
        expect(page.get_by_test_id("stCode").filter(has_text="rollboard train bank")).to_contain_text(
            "grpo.learning_rate=5e-06"
        )

        choose(page, "Task", "mine.py")
        fill(page, "steps", 4)
        expect(page.get_by_text("rollboard train mine.py --set steps=4")).to_be_visible()
        press(page, "Start")
        assert wait_for_points(page, "curve-Loss", 1) == 1
    assert client.metrics(client.runs()[0].id) == {"loss": [(1, 4)]}


@pytest.mark.slow
def test_mapping_corrects_an_import_and_a_run_without_timing_is_named(client, tmp_path):
    untimed = write_file(tmp_path, "Step,Value,Other\n10,0.1,7\n20,0.2,8\n", "untimed.csv")
    timed = write_file(tmp_path, "step,reward,step_time\n10,0.3,60\n20,0.4,60\n", "timed.csv")
    before = len(client.runs())
    with guarded_page() as page:
        page.goto(f"{client.url}/import")
        upload(page, [untimed])
        expect(page.get_by_text("No reward was found in it. Candidates: 'Value'")).to_be_visible()
        for column, last in (("Value", 0.2), ("Other", 8), ("Value", 0.2)):
            settle(page)
            choose(page, "Reward", column)
            press(page, "Import with these columns")
            expect(page.get_by_text("untimed: corrected (CSV)")).to_be_visible()
            wait_until(lambda last=last: client.runs()[0].reward_sparkline[-1:] == [last])
        assert len(client.runs()) == before + 1
        ids = [client.runs()[0].id, client.import_runs(timed)[0].id]
        page.goto(f"{client.url}/curves?run={ids[0]}&run={ids[1]}&by=time")
        expect(page.get_by_text(f"Not drawn, since no timing is logged: untimed ({ids[0]})")).to_be_visible()


@pytest.mark.slow
def test_a_dataset_is_uploaded_previewed_and_evaluated(client, home, tmp_path):
    rows = [
        {"Body": f"{MARKUP} {n}", "Question": "How many?", "Answer": n, "Topic": "sums"} for n in range(30)
    ]
    file = write_file(tmp_path, as_lines(rows), "sums.jsonl")
    with guarded_page() as page:
        page.goto(f"{client.url}/launch?task=dataset&kind=eval")
        settle(page)
        page.locator("input[type=file][accept*=parquet]").set_input_files([file])
        expect(page.locator(".rb-cases")).to_contain_text(MARKUP)
        expect(page.get_by_text("Columns that are not used: Topic")).to_be_visible()
        file.unlink()
        press(page, "Start")
        page.wait_for_url("**/run?*")
        run = client.run(page.url.partition("=")[2])
    wait_until(lambda: client.run(run.id).is_finished)
    assert run.spec.dataset.source.startswith(str(home.uploaded_datasets))
    assert {each.name: each.success_rate for each in client.compare([run.id]).policies}["expert"] == 1
