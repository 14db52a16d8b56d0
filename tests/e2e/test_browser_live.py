"""A live run's page in Chromium: what it asks for, and what it ends up showing."""

import math

import pytest
from playwright.sync_api import expect
from support.browser import click_line, fill, guarded_page, press, wait_for_chart
from support.live_runs import live_run, recording_dashboard

READ_CHARTS = """() => [...document.querySelectorAll(".js-plotly-plot")].map(
    chart => chart.data.map(trace => [trace.name, trace.x, trace.y]))"""


@pytest.mark.slow
def test_a_live_page_asks_only_for_new_points_and_ends_as_a_fresh_one_does(home):
    with live_run(home) as run:
        for step in range(1, 1001):
            run.reporter.metrics(step, {"reward": 0.5, "kl": 9.0 if step == 333 else 0.01, "grad_norm": 1.0})
        run.step = 1000
        run.play("training", [{}], "train")  # Only a run with replies has points to click.
        with recording_dashboard(home) as (url, sent), guarded_page() as page:
            page.goto(f"{url}/run?id={run.store().id}")
            wait_for_chart(page, "curve-KL", "data[0].x.at(-1) == 1000 && data.at(-1).x[0] == 333")
            expect(page.get_by_text("Long curves are thinned")).to_be_visible()
            assert {name for name, _ in sent} == {"reward", "kl"}
            sent.clear()

            # One step in two events, of which the second changes nothing else about the run.
            run.reporter.metrics(1001, {"reward": 0.5})
            wait_for_chart(page, "curve-Total-reward", "data[0].x.at(-1) == 1001")
            run.reporter.metrics(1001, {"kl": math.nan, "eval_reward": 0.25})
            wait_for_chart(page, "curve-KL", "data.some(each => each.marker.symbol == 'x')")
            wait_for_chart(page, "curve-Total-reward", "data.length == 2")
            assert sorted(sent) == [("eval_reward", 1001), ("kl", 1001), ("reward", 1001)]
            followed = page.evaluate(READ_CHARTS)

            # The open tab and another's settings outlast a change to the run.
            press(page, "Range and smoothing")
            fill(page, "From step", 990)
            wait_for_chart(page, "curve-KL", "data[0].x[0] == 990")
            page.keyboard.press("Escape")
            page.get_by_role("tab", name="Spec").click()
            expect(page.get_by_text("Provenance")).to_be_visible()
            run.reporter.checkpoint(home.run_folder(run.id).checkpoints / "step-1001", 1001)
            expect(page.get_by_text("checkpoint step-1001")).to_be_attached()
            expect(page.get_by_role("tab", name="Spec")).to_have_attribute("aria-selected", "true")
            expect(page.get_by_text("Provenance")).to_be_visible()
            page.get_by_role("tab", name="Curves").click()
            wait_for_chart(page, "curve-KL", "data[0].x[0] == 990")
        assert "Traceback" not in (home.path / "server.log").read_text()

        # Another server, since pages of one share their curves.
        with recording_dashboard(home) as (url, _), guarded_page() as page:
            page.goto(f"{url}/run?id={run.id}")
            for key in ("curve-Total-reward", "curve-KL"):
                wait_for_chart(page, key, "true")
            assert page.evaluate(READ_CHARTS) == followed
            click_line(page, "curve-Total-reward", 1)  # A thinned line has no dots, and is still clicked.
            page.wait_for_url(f"**/groups?run={run.id}&step=1001")
