"""Driving the dashboard in Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_ROW_HEIGHT = 33
PATIENCE_MS = 180_000


class NoBrowser(Exception):
    pass


@contextmanager
def open_page(width=1400, height=1000, **options):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        on_path = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
        program = next(on_path, playwright.chromium.executable_path)
        if not Path(program).exists():
            raise NoBrowser("Chromium is not installed")
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


def wait_for_points(page, chart_key, at_least):
    """Wait until the chart's first curve has that many points, and return how many it has."""
    script = """([key, atLeast]) => {
        const points = document.querySelector(`.st-key-${key} .js-plotly-plot`)?.data?.[0]?.x?.length;
        return points >= atLeast && points;
    }"""
    return page.wait_for_function(script, arg=[chart_key, at_least], polling=100).json_value()


def settle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def click_table(page, table, row, x):
    """Tables are drawn on a canvas, so a cell is clicked by position. A negative x is from the right."""
    expect(table.locator("canvas tbody tr").first).to_be_attached()
    settle(page)
    table.scroll_into_view_if_needed()
    position = {"x": x % table.bounding_box()["width"], "y": _ROW_HEIGHT * (row + 1.5)}
    table.hover(position=position)
    table.click(position=position, delay=100)
