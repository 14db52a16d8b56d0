"""The queue, sweeps and a run's menu, in Chromium."""

import re

import pytest
from integration.test_sweeps import plant_sweep
from playwright.sync_api import expect
from support.browser import (
    MARKUP,
    choose,
    click_table,
    dashboard,
    fill,
    guarded_page,
    press,
    settle,
    table,
    wait_for_chart,
)
from support.planted import RIGHT, PlantedRun
from support.processes import wait_until

from rollboard.backend.core import locks
from rollboard.backend.core.home import Home


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def client(own_home):
    """A client whose queue never moves, because the test holds the supervisor's lock."""
    with locks.try_acquire(own_home.supervisor_lock), dashboard(own_home) as client:
        yield client


@pytest.fixture
def page(client):
    with guarded_page() as page:
        yield page
    for run in client.queue().waiting:
        client.stop(run.id)


def waiting_names(client):
    return [run.name for run in client.queue().waiting]


@pytest.mark.slow
def test_a_double_click_on_start_makes_one_run(page, client):
    page.goto(f"{client.url}/launch")
    start = page.get_by_role("button", name=re.compile("Start$"))
    start.wait_for()
    settle(page)
    start.dblclick(delay=30)
    expect(page.get_by_text("Waiting for a free slot.")).to_be_visible()
    settle(page)
    assert len(waiting_names(client)) == 1


@pytest.mark.slow
def test_waiting_runs_are_reordered_edited_cloned_and_cancelled(page, client):
    first, second = (
        client.submit(
            {"task": "bank", "name": name, "grpo": {"learning_rate": 1.2345678e-5}, "trl": {"delta": 2.0}}
        )
        for name in (MARKUP, "second")
    )

    def click(label, run):
        page.goto(f"{client.url}/queue")
        page.locator(f".st-key-{label}-{run.id} button").wait_for()
        settle(page)
        page.locator(f".st-key-{label}-{run.id} button").click()

    click("First", second)
    expect(page.get_by_role("link", name=f"2. {MARKUP}")).to_be_visible()
    expect(page.get_by_text("GB free")).to_be_visible()
    click("Edit", first)
    page.get_by_text("Advanced").click()
    fill(page, "Seed", 9)
    expect(page.get_by_text("--seed 9")).to_be_visible()
    press(page, "Save")
    wait_until(lambda: client.run(first.id).spec == first.spec.model_copy(update={"seed": 9}))
    click("Clone", second)
    press(page, "Start")
    expect(page.get_by_text("From second (cloned)")).to_be_visible()
    clone = client.run(client.queue().waiting[-1].id)
    assert clone.spec == second.spec.model_copy(update={"name": None})
    click("Cancel", second)
    wait_until(lambda: waiting_names(client) == [MARKUP, clone.name])


@pytest.mark.slow
def test_a_sweep_starts_from_the_form_and_its_page_ranks(page, client, own_home):
    page.goto(f"{client.url}/launch?sweep=1")
    choose(page, "Settings to vary", "grpo.beta")
    page.keyboard.press("Escape")
    box = page.locator('[class*="-grid-grpo-beta"] input')
    box.fill("0, 0.04")
    box.press("Enter")
    press(page, "Start 6 runs")
    expect(page.get_by_text("6 of 6 runs have yet to finish")).to_be_visible()
    press(page, "Stop all")
    wait_until(lambda: not waiting_names(client))
    press(page, "Resume 6 of its runs")
    wait_until(lambda: len(waiting_names(client)) == 6)

    edited = client.queue().waiting[0]
    page.goto(f"{client.url}/launch?advanced=True&edit={edited.id}")
    expect(page.get_by_text("A change takes this run out of its sweep")).to_be_visible()
    fill(page, "Seed", 77)
    expect(page.get_by_text("--seed 77")).to_be_visible()
    press(page, "Save")
    wait_until(lambda: client.run(edited.id).spec.seed == 77)
    assert client.run(edited.id).sweep is None
    assert client.run(edited.id).name != edited.name

    plant_sweep(own_home, {0.0: [(0.5, 9), (0.7, 7)], 0.1: [(0.9, 6), (0.5, 4)]})
    page.goto(f"{client.url}/sweep?id=s")
    wait_for_chart(page, "sweep-scores", "layout.yaxis.ticktext[0] == 'beta=0.1' && data[1].x.length == 4")
    page.get_by_text("Rank on held-out").click()
    wait_for_chart(page, "sweep-scores", "layout.yaxis.ticktext[0] == 'beta=0'")
    click_table(page, table(page, "ranking"), row=0, x=30)
    page.wait_for_url("**/curves?run=*&run=*")
    page.go_back()
    wait_for_chart(page, "sweep-scores", "layout.yaxis.ticktext[0] == 'beta=0'")


@pytest.mark.slow
def test_a_run_is_labelled_resumed_archived_and_deleted(page, client, own_home):
    run = PlantedRun(own_home, "lost").train([[RIGHT, RIGHT]]).store().id
    page.goto(f"{client.url}/run?id={run}")
    press(page, "Manage")
    page.get_by_role("textbox", name="Note").fill(MARKUP)
    page.get_by_role("textbox", name="Name").fill("renamed")
    press(page, "Save")
    expect(page.locator(".rb-note")).to_have_text(MARKUP)
    page.goto(f"{client.url}/run?id=renamed")
    press(page, "Start again")
    press(page, "Stop")
    press(page, "Manage")
    press(page, "Archive")
    wait_until(lambda: client.run(run).archived)
    page.goto(f"{client.url}/run?id={run}")
    press(page, "Manage")
    press(page, "Delete")
    expect(page.get_by_text("will be gone for good")).to_be_visible()
    assert own_home.run_folder(run).path.exists()
    press(page, "Delete for good")
    wait_until(lambda: not own_home.run_folder(run).path.exists())
    page.wait_for_url(f"{client.url}/")


@pytest.mark.slow
def test_the_preset_gives_way_in_the_form_and_in_a_clone(page, client):
    def shown(label):
        return page.get_by_label(label, exact=True).and_(page.locator("input")).first

    def set_beta_and_start():
        expect(shown("Exploration")).not_to_have_value("0")
        settle(page)
        fill(page, "Beta", "0.05")
        expect(shown("Exploration")).to_have_value("0")
        expect(shown("Beta")).to_have_value("0.05")
        press(page, "Start")
        expect(page.get_by_text("Waiting for a free slot.")).to_be_visible()
        return client.run(client.queue().waiting[-1].id).spec

    expected = client.check({"task": "bank-calls", "grpo": {"beta": 0.05}})
    page.goto(f"{client.url}/launch?task=bank-calls&advanced=True")
    assert set_beta_and_start() == expected
    page.goto(f"{client.url}/launch?advanced=True&clone={client.submit({'task': 'bank-calls'}).id}")
    assert set_beta_and_start() == expected
