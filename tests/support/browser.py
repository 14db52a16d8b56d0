"""Helpers that drive the dashboard in Chromium, through Playwright."""

import os
import re
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from rollboard.backend.client.public import Client
from support.processes import REPOSITORY, server, wait_until

APP = [sys.executable, "-m", "streamlit", "run", "app.py", "--server.port=0", "--server.headless=true"]
MARKUP = "![x](/leak.png) <img src=/leak.png> **bold** $x$ :red[y]"
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_ROW_HEIGHT = 33
TIMEOUT_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 180_000))


class NoBrowser(Exception):
    pass


@contextmanager
def open_page(width=1400, height=1000, **options):
    """Yield a page in a new Chromium. Raises NoBrowser if none is installed."""
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        on_path = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
        program = next(on_path, playwright.chromium.executable_path)
        if not Path(program).exists():
            raise NoBrowser("Chromium is not installed")
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(TIMEOUT_MS)
        yield page
        browser.close()


@contextmanager
def guarded_page():
    """Yield a page, or skip the test if there is no Chromium.

    The test fails if the page requests anything from another host, fetches the image in `MARKUP`, or ends up
    showing an exception.
    """
    strays = []

    def guard(route):
        if (
            route.request.url.startswith("http://127.0.0.1:")
            and "leak.png" not in route.request.url.split("?")[0]
        ):
            route.continue_()
        else:
            strays.append(route.request.url)
            route.abort()

    with ExitStack() as stack:
        try:
            page = stack.enter_context(open_page())
        except NoBrowser as reason:
            pytest.skip(str(reason))
        page.route("**/*", guard)
        yield page
        assert page.get_by_test_id("stException").count() == 0
    assert strays == []


@contextmanager
def dashboard(home):
    """Serve `app.py` on a free port and yield its client. Fails if the server logs a traceback."""
    with server(home, APP, cwd=REPOSITORY) as (_, url), Client(url, home.token()) as client:
        yield client
    assert "Traceback" not in (home.path / "server.log").read_text()


def fill(page, label, value):
    """Type `value` into the visible input with that label, and press Enter."""
    box = field(page, label)
    box.fill(str(value))
    box.press("Enter")


def press(page, name):
    """Click the button with that name, once the page is idle."""
    settle(page)
    # An icon's name is part of its button's.
    page.get_by_role("button", name=re.compile(rf"^(\w+ icon )?{re.escape(name)}( expand_more)?$")).click()


def choose(page, label, option):
    """Pick `option` in the select box with that label."""
    settle(page)
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)  # This opens the list even if scrolling to the box has closed it.
    page.get_by_role("option", name=option, exact=True).click()


def download(page, name):
    """Click a download button, and return the finished download."""
    settle(page)
    with page.expect_download() as started:
        page.get_by_role("button", name=name).click()
    return started.value


def field(page, label):
    """Return the locator of the visible input with that label."""
    return page.get_by_label(label, exact=True).and_(page.locator("input:visible"))


def open_tab(page, name):
    settle(page)
    page.get_by_role("tab", name=name, exact=True).click()


def table(page, key):
    """Return the locator of the table in the container with that key."""
    return page.locator(f".st-key-{key}").get_by_test_id("stDataFrame")


def wait_for_chart(page, key, condition):
    """Wait until `condition`, JavaScript on the chart's `data` and `layout`, is true."""
    chart = f"document.querySelector('.st-key-{key} .js-plotly-plot')"
    page.wait_for_function(
        f"() => {{ const {{data, layout}} = {chart} ?? {{}}; return data && ({condition}); }}"
    )


def wait_for_points(page, chart_key, at_least):
    """Wait until the chart's first curve has that many points, and return how many it has."""
    script = """([key, atLeast]) => {
        const points = document.querySelector(`.st-key-${key} .js-plotly-plot`)?.data?.[0]?.x?.length;
        return points >= atLeast && points;
    }"""
    return page.wait_for_function(script, arg=[chart_key, at_least], polling=100).json_value()


def click_line(page, chart_key, share):
    """Click a horizontal line at `share` of its length, repeating until another page has opened."""
    line, address = page.locator(f".st-key-{chart_key} .js-line").first, page.url
    page.locator(f".st-key-{chart_key}").scroll_into_view_if_needed()
    box = line.bounding_box()
    x, y = box["x"] + share * box["width"], box["y"] + box["height"] / 2

    def has_left():
        page.mouse.move(x, y)
        page.wait_for_timeout(500)  # Streamlit draws a chart again as the pointer enters, and drops a click.
        if page.url == address:
            page.mouse.click(x, y, delay=100)
            page.wait_for_timeout(500)
        return page.url != address

    wait_until(has_left, TIMEOUT_MS / 1000)


def settle(page):
    """Wait until Streamlit has finished drawing the page."""
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def click_table(page, table, row, x):
    """Click a cell by position, since tables are drawn on a canvas. A negative `x` counts from the right."""
    expect(table.locator("canvas tbody tr").first).to_be_attached()
    settle(page)
    table.scroll_into_view_if_needed()
    position = {"x": x % table.bounding_box()["width"], "y": _ROW_HEIGHT * (row + 1.5)}
    table.hover(position=position)
    table.click(position=position, delay=100)
