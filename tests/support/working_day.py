"""What a new user does on a first day, in Chromium."""

import re
import zipfile

from playwright.sync_api import expect

from support.browser import choose, fill, press, settle, wait_for_chart
from support.logs import ROWS, as_state
from support.split_hosts import download

_RUN_MS, _TINY_RUN_MS = 1_800_000, 300_000
_DIP_POSITION = """chart => {
    const {x, y} = chart.data[0], {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
    const falls = Array.from(y, (value, place) => place ? y[place - 1] - value : -Infinity);
    const dip = falls.indexOf(Math.max(...falls));
    return [box.x + xaxis._offset + xaxis.l2p(x[dip]), box.y + yaxis._offset + yaxis.l2p(y[dip])];
}"""


def walk_through_first_day(page, url, endpoint, small_model):
    """Run the quick start, fork, export, compare, train on `endpoint`, sweep, and import a log."""
    page.goto(url)
    press(page, "Quick start: train the bank agent")
    expect(page.locator(".rb-card")).to_have_count(4, timeout=_RUN_MS)
    run_page, name = page.url, page.locator(".rb-title").inner_text()
    _fork_a_failure_in_the_dip(page)
    page.goto(run_page)
    _export(page)
    _compare_checkpoints(page, f"{name} ({run_page.partition('=')[2]})")
    _train_on_a_server(page, endpoint, small_model)
    _sweep(page, small_model)
    _import_a_log(page)


def _open_page(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".rb-title")).to_have_text(name)
    settle(page)


def _fork_a_failure_in_the_dip(page):
    wait_for_chart(page, "curve-Total-reward", "data[0].x.length > 30")
    settle(page)
    x, y = page.locator(".st-key-curve-Total-reward .js-plotly-plot").evaluate(_DIP_POSITION)
    page.mouse.move(x, y)
    page.wait_for_timeout(2000)  # Streamlit draws a chart again as the pointer enters.
    page.mouse.click(x, y, delay=100)
    page.locator(".rb-member", has_text="failure").first.get_by_text("Replay").click()
    choose(page, "Then hand over to", "expert")
    press(page, "Fork")
    expect(page.locator(".rb-good", has_text="Fork by expert")).to_be_visible()


def _export(page):
    page.get_by_role("tab", name="Export").click()
    press(page, "Export")
    with zipfile.ZipFile(download(page.get_by_role("button", name="Download ("))) as files:
        assert any(each.endswith("/adapter_model.safetensors") for each in files.namelist())


def _compare_checkpoints(page, run):
    press(page, "Compare policies")
    press(page, "New comparison")
    choose(page, "Policies to play", f"{run}: checkpoint-25")
    page.keyboard.press("Tab")
    press(page, "Play and compare")
    expect(page.locator(".rb-notice b", has_text="checkpoint-25")).to_be_visible()
    expect(page.get_by_text("Policies to play")).to_be_hidden()


def _shorten_run(page, model):
    expect(page.locator(".rb-title")).to_have_text("New run")
    settle(page)
    page.get_by_text("Advanced").click()
    for label, value in (("Model", model), ("Steps", 2), ("Group size", 2)):
        settle(page)
        fill(page, label, value)
    expect(page.get_by_test_id("stCode").last).to_contain_text("group_size: 2")


def _train_on_a_server(page, endpoint, model):
    _open_page(page, "Endpoint")
    fill(page, "URL", endpoint)
    press(page, "Train")
    _shorten_run(page, model)
    press(page, "Start")
    expect(page.locator(".rb-card", has_text="trained")).to_be_visible(timeout=_TINY_RUN_MS)


def _sweep(page, model):
    _open_page(page, "Queue")
    press(page, "New sweep")
    _shorten_run(page, model)
    fill(page, "Seeds", "0, 1")
    expect(page.get_by_text("The same sweep as a file")).to_be_visible()
    press(page, "Start 2 runs")
    page.wait_for_url("**/sweep?*")
    expect(page.get_by_text(re.compile(r"2 seeds · 2 succeeded"))).to_be_visible(timeout=_TINY_RUN_MS)


def _import_a_log(page):
    _open_page(page, "Import")
    log = {"name": "old.json", "mimeType": "application/json", "buffer": as_state(ROWS).encode()}
    page.locator("input[type=file]").set_input_files(log)
    page.get_by_role("link", name="Open").click()
    wait_for_chart(page, "curve-KL", "data[0].x.length == 3")
