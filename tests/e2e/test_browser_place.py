"""Back, a reload and a shared link all show the page as it was."""

import csv
import re

import pytest
from playwright.sync_api import expect
from support.browser import (
    choose,
    click_table,
    dashboard,
    download,
    field,
    fill,
    open_tab,
    press,
    settle,
    table,
    wait_for_chart,
)
from support.live_runs import live_run
from support.planted import RIGHT, WRONG, PlantedRun

from rollboard.backend.core.home import Home

WON, LOST = ({**each, "scenario": "dispute"} for each in (RIGHT, WRONG))


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def client(own_home):
    with dashboard(own_home) as client:
        yield client


def plant(home, name):
    """Store a run that gains overall and loses the scenario `dispute`."""
    run = PlantedRun(home, name=name)
    for _ in range(10):
        run.train([[RIGHT, WRONG]] * 2)
    run.play("base", [WRONG] * 60 + [WON] * 20).play("expert", [RIGHT] * 60 + [WON] * 20)
    return run.play("trained", [RIGHT] * 60 + [LOST] * 14 + [WON] * 6).store()


@pytest.fixture(scope="module")
def run(own_home, client):
    older = plant(own_home, "Étude")
    plant(own_home, "newest")  # What a page falls back to if it loses its query.
    return older


def test_back_returns_to_each_page_as_it_was(page, client, run):
    def on_comparison():
        expect(page.get_by_text("A scenario got worse")).to_be_visible()
        expect(page.get_by_text(f"Étude ({run.id})")).to_be_visible()
        expect(page.get_by_role("radio", name="Table").last).to_be_checked()

    page.goto(client.url)
    expect(page.get_by_test_id("stDataFrame")).to_contain_text("newest")
    fill(page, "Search", "étude")
    expect(page.get_by_test_id("stMain")).not_to_contain_text("newest")
    click_table(page, page.get_by_test_id("stDataFrame"), row=0, x=70)
    expect(page.locator(".rb-warning").first).to_contain_text(
        re.compile("worked overall, but a scenario got worse.*In dispute, success fell from 100%", re.DOTALL)
    )
    open_tab(page, "By scenario")
    expect(page.get_by_text("Success on held-out cases")).to_be_visible()
    press(page, "Compare policies")
    page.get_by_role("radio", name="Table").nth(1).click()  # Unlike `last`, it waits for both.
    on_comparison()
    page.wait_for_url("**view=Table")
    click_table(page, table(page, "regressions"), row=0, x=40)
    expect(page.get_by_text("They part at turn 1")).to_be_visible()

    page.go_back()
    on_comparison()
    page.go_back()
    expect(page.get_by_text("Success on held-out cases")).to_be_visible()
    expect(page.locator(".rb-title")).to_have_text("Étude")
    page.go_back()
    expect(field(page, "Search")).to_have_value("étude")
    page.go_forward()
    expect(page.locator(".rb-title")).to_have_text("Étude")


@pytest.mark.slow
def test_a_link_and_a_report_hold_the_chosen_pair_and_view(page, client, run, own_home):
    page.goto(f"{client.url}/compare?run={run.id}")
    choose(page, "Against", "expert")
    page.wait_for_url("**=expert")
    page.get_by_role("radio", name="Table").nth(1).click()
    page.wait_for_url("**view=Table")
    page.goto(page.url)
    expect(page.get_by_role("radio", name="Table").last).to_be_checked()
    expect(page.get_by_role("combobox", name="Against")).to_have_value("expert")
    press(page, "Export")
    report = download(page, "Report (HTML)")
    assert report.suggested_filename.endswith("trained-against-expert.html")
    assert re.findall(r"Worst regressions[^<]*", report.path().read_text()) == [
        "Worst regressions: trained against expert"
    ]

    client.delete((gone := plant(own_home, "gone")).id, confirm=gone.id)
    page.goto(f"{client.url}/compare?run={gone.id}&run={run.id}")
    expect(page.locator(".rb-notice", has_text=gone.id)).to_be_visible()
    expect(page.get_by_text("trained is better than base")).to_be_visible()

    page.goto(f"{client.url}/groups?run={run.id}")
    fill(page, "Text", "earns 1.0 ")
    page.wait_for_url("**text=*")
    expect(page.get_by_text("20 groups.")).to_be_visible()
    press(page, "Page 3")
    page.wait_for_url("**page=3")
    page.goto(page.url)
    expect(page.locator(".rb-group")).to_have_count(4)


@pytest.mark.slow
def test_compare_runs_downloads_its_data_and_a_named_picture(page, client, run):
    page.goto(f"{client.url}/curves?run={run.id}")
    wait_for_chart(page, "overlay-reward", "true")
    rows = csv.DictReader(download(page, "Data (CSV)").path().read_text().splitlines())
    assert [(row["name"], row["value"]) for row in rows if row["metric"] == "reward"] == [
        ("Étude", "0.5")
    ] * 10
    page.locator(".st-key-overlay-reward").hover()
    with page.expect_download() as picture:
        page.locator(".st-key-overlay-reward .modebar-btn").last.click()
    assert re.fullmatch(r".*tude.*reward.*\.png|.*reward.*tude.*\.png", picture.value.suggested_filename)


@pytest.mark.slow
def test_a_live_chart_keeps_its_zoom_until_it_is_reset(page, client, own_home):
    with live_run(own_home) as run:
        for _ in range(20):
            run.train([[RIGHT, WRONG]])
        page.goto(f"{client.url}/run?id={run.store().id}")
        wait_for_chart(page, "curve-Total-reward", "data[0].x.length == 20")
        settle(page)
        (chart := page.locator(".st-key-curve-Total-reward")).hover()
        page.wait_for_timeout(1000)  # Streamlit draws a chart again as the pointer enters.
        chart.locator('[data-title="Zoom"]').click()
        box = chart.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + box["height"] / 2, steps=5)
        page.mouse.up()
        zoomed = "layout.xaxis.range[0] > 3 && layout.xaxis.range[1] < 16"
        wait_for_chart(page, "curve-Total-reward", zoomed)
        run.train([[RIGHT, WRONG]]).store()
        wait_for_chart(page, "curve-Total-reward", f"data[0].x.length == 21 && {zoomed}")
        chart.locator('[data-title="Reset axes"]').click()
        run.train([[RIGHT, WRONG]]).store()
        wait_for_chart(page, "curve-Total-reward", "data[0].x.length == 22 && layout.xaxis.range[1] >= 22")


def test_a_tab_keeps_its_boxes_when_the_link_catches_up_and_opens_from_it(page, client):
    page.goto(f"{client.url}/launch?advanced=True&tab=Evaluation")
    expect(field(page, "Episodes")).to_be_visible()
    settle(page)
    box = field(page, "Episodes").element_handle()
    open_tab(page, "LoRA")
    page.wait_for_url("**tab=LoRA")
    fill(page, "Rank", 4)
    expect(page.get_by_test_id("stCode").first).to_contain_text("lora.rank=4")
    assert box.evaluate("box => box.isConnected")  # A new box would lose what is being typed.
    page.reload()
    expect(field(page, "Rank")).to_have_value("4")
    open_tab(page, "Sampling")
    page.wait_for_url("**tab=Sampling*")
    page.get_by_role("radio", name="Evaluate").click()
    expect(page.get_by_role("tab", name="LoRA")).to_have_count(0)
    expect(page.get_by_role("tab", selected=True)).to_have_text("Sampling")
