"""What a user has typed stays, and a page says only what is true of it."""

import re

import pytest
from playwright.sync_api import expect
from support.browser import choose, dashboard, download, field, fill, open_tab, press, settle
from support.faulty_server import Corridor, FaultyServer
from support.planted import PlantedRun
from support.processes import kill_jobs, wait_for_run, wait_until

from rollboard.backend.config.files import read_spec_file
from rollboard.backend.core.home import Home

QUESTIONS = "question,answer\n" + "".join(f"What is twice {n}?,{2 * n}\n" for n in range(40))


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    yield (home := Home(tmp_path_factory.mktemp("home")))
    kill_jobs(home)


@pytest.fixture(scope="module")
def client(own_home):
    with dashboard(own_home) as client:
        yield client


@pytest.mark.slow
def test_new_run_keeps_what_was_typed_and_shows_only_that(page, client):
    def is_kept():
        expect(page.get_by_test_id("stCode").last).to_contain_text(
            re.compile(r"steps: 7.*group_size: 3", re.S)
        )
        expect(field(page, "Steps")).to_have_value("7")

    page.goto(f"{client.url}/launch")
    expect(page.get_by_test_id("stCode").last).to_have_text("task: bank")
    expect(page.get_by_text(re.compile(r"About \d+ min to \d+ min.*GB", re.S))).to_be_visible()
    expect(field(page, "Beta")).to_have_count(0)
    fill(page, "Steps", 7)
    page.get_by_text("Advanced").click()
    fill(page, "Group size", 3)
    is_kept()
    for choice, query in [
        ("Evaluate", "kind=eval"),
        ("GPU", "preset=gpu"),
        ("Train", "kind"),
        ("CPU", "preset"),
    ]:
        settle(page)
        page.get_by_role("radio", name=choice).click()
        page.wait_for_url(lambda url, query=query: (query in url) == ("=" in query))
    is_kept()
    page.reload()
    is_kept()
    page.get_by_role("link", name="Queue").click()
    expect(page.locator(".rb-title")).to_have_text("Queue")
    page.go_back()
    is_kept()
    press(page, "Undo my changes")
    expect(page.get_by_test_id("stCode").last).not_to_contain_text("steps")


@pytest.mark.slow
def test_a_moved_or_refused_dataset_is_put_right_in_the_form(page, client, own_home, tmp_path):
    (file := tmp_path / "sums.csv").write_text(QUESTIONS)
    run = PlantedRun(own_home, task="math", steps=9, dataset={"source": str(file)})
    file.unlink()
    page.goto(f"{client.url}/launch?clone={run.id}")
    expect(page.locator(".rb-bad", has_text="This dataset cannot be used")).to_contain_text("sums.csv")
    (moved := tmp_path / "moved.csv").write_text("a,b\n1,2\n")
    fill(page, "Dataset (optional)", moved)
    expect(page.locator(".rb-bad").first).to_contain_text("moved.csv")
    settle(page)
    moved.write_text(QUESTIONS)
    field(page, "Dataset (optional)").press("Enter")
    expect(page.locator(".rb-cases")).to_contain_text("What is twice")
    expect(field(page, "Steps")).to_have_value("9")

    moved.write_text(QUESTIONS.replace("twice", "double"))
    page.locator("input[type=file]").first.set_input_files(moved)
    expect(page.locator(".rb-cases", has_text="What is double")).to_be_visible()
    settle(page)
    expect(field(page, "Dataset (optional)")).not_to_have_value(str(moved))


def connect(page, token=None):
    if token:
        press(page, "Options")
        field(page, "Token").fill(token)
        press(page, "Options")
    press(page, "Connect")


def type_system_prompt(page, text):
    (box := page.get_by_role("textbox", name="System prompt")).fill(text)
    box.press("Control+Enter")


@pytest.mark.slow
def test_the_endpoint_page_keeps_edits_the_episode_and_a_working_token(page, client):
    with FaultyServer(Corridor, token="right") as server:
        page.goto(f"{client.url}/endpoint?url={server.url}&tab=Task")
        connect(page, "right")
        type_system_prompt(page, "Walk on.")
        expect(page.locator(".rb-bubble").get_by_text("Walk on.")).to_be_visible()
        connect(page, "wrong")
        expect(page.get_by_text("This cannot be connected to")).to_be_visible()
        page.reload()
        expect(page.locator(".rb-bubble").get_by_text("Walk on.")).to_be_visible()
        connect(page)
        settle(page)
        expect(page.locator(".rb-good")).to_contain_text("health: healthy")
        expect(page.get_by_role("textbox", name="System prompt")).to_have_value("Walk on.")

        open_tab(page, "Scenarios")
        fill(page, "Training seeds", "5-60")
        expect(page.locator(".rb-bubble").last).to_contain_text(re.compile(r"room\W+5.*goal\W+3", re.S))
        fill(page, "Its reset arguments", '{"length": 1}')
        expect(page.locator(".rb-bubble").last).to_contain_text(re.compile(r"room\W+5.*goal\W+1", re.S))
        press(page, "Add a scenario")
        expect(field(page, "Name")).to_have_count(2)
        settle(page)
        expect(page.get_by_text("Fix this first")).to_have_count(0)
        fill(page, "Turn limit", -1)
        open_tab(page, "Preflight")
        expect(page.get_by_text("The task cannot be checked")).to_be_visible()
        open_tab(page, "Task")
        fill(page, "Turn limit", 5)

        open_tab(page, "Play")
        press(page, "Reset")
        expect(page.get_by_text("Environment · reset")).to_be_visible()
        choose(page, "move", "quit")
        press(page, "Step")
        expect(page.get_by_role("button", name=re.compile("Step$")).first).to_be_disabled()
        server.stop()
        press(page, "Reset")
        expect(page.get_by_text("This was not sent")).to_be_visible()
        page.wait_for_timeout(4000)  # Longer than the page takes to poll.
        expect(page.get_by_text("This was not sent")).to_be_visible()
        expect(page.locator(".rb-policy:visible")).to_contain_text("quit")
        expect(page.get_by_text("health: healthy")).to_have_count(0)
        expect(page.get_by_role("button", name=re.compile("Train$"))).to_have_count(0)


@pytest.mark.slow
def test_reset_arguments_leave_a_task_files_seeds_alone(page, client, tmp_path):
    scenario = "{name: far, train_seeds: 10-19, validation_seeds: 20-24, held_out_seeds: 30-39}"
    with FaultyServer(Corridor) as server:
        (file := tmp_path / "task.yaml").write_text(f"definition:\n  scenarios: [{scenario}]\n")
        page.goto(f"{client.url}/endpoint?url={server.url}&tab=Task")
        press(page, "Options")
        field(page, "Reset arguments that it requires").fill('{"length": 2}')
        with page.expect_response("**/upload_file/**"):
            page.locator("input[type=file]").set_input_files(file)
        press(page, "Options")
        press(page, "Connect")
        (saved,) = read_spec_file(download(page, "Save as YAML").path())["definition"]["scenarios"]
    assert (saved["name"], saved["train_seeds"], saved["reset"]) == ("far", "10-19", {"length": 2})


@pytest.mark.slow
def test_an_evaluation_opens_on_its_episodes_and_a_fork_is_made_once(page, client):
    evaluation = {"policies": ["expert"], "episodes": 2}
    run = wait_for_run(
        client, client.submit({"kind": "eval", "task": "bank-calls", "evaluation": evaluation})
    )
    page.goto(f"{client.url}/run?id={run.id}")
    expect(page.get_by_role("tab", name="Episodes")).to_have_attribute("aria-selected", "true")
    page.goto(f"{client.url}/episode?id={(stored := client.episodes(run.id)[0]).id}")
    page.locator("textarea").fill('{"say": "Hello"}')
    fill(page, "At turn", 99)
    press(page, "Fork")
    expect(page.get_by_text("This episode can be forked at turn 1 to")).to_be_visible()
    fill(page, "At turn", 2)
    expect(page.get_by_text("It was not forked")).to_have_count(0)
    settle(page)
    page.get_by_role("button", name=re.compile("Fork$")).dblclick(delay=30)
    expect(page.get_by_text("Fork by hand · still open")).to_be_visible()
    (fork,) = client.episodes(run.id, "fork")

    page.goto(f"{client.url}/episode?id={fork.id}")
    press(page, "Delete")
    press(page, f"Delete episode {fork.id} for good")
    page.wait_for_url(f"**/episode?id={stored.id}")
    wait_until(lambda: client.episodes(run.id, "fork") == [])
