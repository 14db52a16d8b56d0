"""Choosing Unsloth or AReaL on New run."""

import pytest
from playwright.sync_api import expect
from support.browser import dashboard, field, fill, open_tab, press, settle
from support.engines import write_program


@pytest.mark.slow
def test_the_engine_is_kept_in_the_link_and_brings_its_own_settings(home, page):
    home.runner_settings.write_text('gpus = ["0", "1"]')
    with dashboard(home) as client:
        page.goto(f"{client.url}/launch?task=math&advanced=True")
        expect(page.get_by_text("The same run as a command")).to_be_visible()
        settle(page)
        page.get_by_text("Unsloth", exact=True).click()
        expect(page.get_by_text("Unsloth needs an environment of its own")).to_be_visible()
        open_tab(page, "Compute")
        expect(page.get_by_role("combobox", name="Quantization")).to_be_visible()
        expect(field(page, "Processes")).to_have_count(0)
        settle(page)
        expect(page.get_by_text("Undo my changes")).to_have_count(0)

        write_program(home.engine_python("areal"), "echo Broken >&2")
        page.get_by_text("AReaL", exact=True).click()
        expect(field(page, "Processes")).to_have_value("2")
        settle(page)
        fill(page, "Steps", 7)
        command = page.locator("code", has_text="rollboard train math")
        expect(command).to_contain_text("--steps 7")
        page.reload()
        expect(command).to_contain_text("engine=areal")
        expect(field(page, "Processes")).to_have_value("2")

        press(page, "Start")
        expect(page.get_by_text("python does not work").first).to_be_visible()
        (run,) = client.runs()
        assert (client.run(run.id).spec.engine, client.run(run.id).spec.steps) == ("areal", 7)
        page.go_back()
        expect(command).to_contain_text("engine=areal")

        page.goto(f"{client.url}/launch?clone={run.id}")
        expect(command).to_contain_text("engine=areal")
        page.get_by_text("TRL", exact=True).click()
        expect(command).not_to_contain_text("--set")
