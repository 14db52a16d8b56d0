"""Driving the dashboard in Chromium."""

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
PATIENCE_MS = int(os.environ.get("BROWSER_PATIENCE_MS", 180_000))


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


@contextmanager
def guarded_page():
    """Fails the test if a page asks another host for anything, or follows a planted link."""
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
    with server(home, APP, cwd=REPOSITORY) as (_, url), Client(url, home.token()) as client:
        yield client
    assert "Traceback" not in (home.path / "server.log").read_text()


def fill(page, label, value):
    box = page.get_by_label(label, exact=True).and_(page.locator("input:visible"))
    box.fill(str(value))
    box.press("Enter")


def press(page, name):
    settle(page)
    # An icon's name is part of its button's.
    page.get_by_role("button", name=re.compile(rf"^(\w+ icon )?{re.escape(name)}( expand_more)?$")).click()


def choose(page, label, option):
    settle(page)
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)  # This opens the list even if scrolling to the box has closed it.
    page.get_by_role("option", name=option, exact=True).click()


def table(page, key):
    return page.locator(f".st-key-{key}").get_by_test_id("stDataFrame")


def wait_for_chart(page, key, condition):
    """`condition` is JavaScript on the chart's `data` and `layout`."""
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
    """On a level line, that share of the way along, until the click has led to another page."""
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

    wait_until(has_left, PATIENCE_MS / 1000)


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
