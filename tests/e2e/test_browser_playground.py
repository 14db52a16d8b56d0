"""The playground and the token view, in Chromium."""

import pytest
from playwright.sync_api import expect
from support.browser import MARKUP, choose, dashboard, guarded_page, press, settle
from support.processes import wait_for_run


@pytest.mark.slow
def test_a_typed_message_stays_text_from_the_playground_to_its_tokens(home, tiny_spec):
    with dashboard(home) as client, guarded_page() as page:
        run = wait_for_run(client, client.submit(tiny_spec | {"rollouts": {"constrained": True}}))
        page.goto(f"{client.url}/run?id={run.id}")
        page.get_by_role("link", name="Try it").click()
        (box := page.get_by_placeholder("Type what the environment would say")).fill(MARKUP)
        box.press("Enter")
        expect(page.get_by_text("Its last prompt")).to_have_count(2)
        page.reload()
        expect(page.locator(".rb-column").get_by_text(MARKUP)).to_have_count(2)
        press(page, "Save as episodes")
        page.get_by_role("link", name="Saved as episode").last.click()

        page.get_by_role("link", name="Tokens").click()
        expect(page.locator(".rb-asked")).to_contain_text(MARKUP)
        expect(page.locator(".rb-forced").first).to_be_visible()
        settle(page)
        (token := page.locator(".rb-token:not(.rb-forced)").first).hover()
        expect(token.get_by_role("tooltip")).to_be_visible()
        expect(token.get_by_role("tooltip")).to_contain_text("Likeliest")
        choose(page, "Turn to follow", "1")
        expect(page.locator(".rb-followed tr")).to_have_count(4)
        page.goto(page.url)
        expect(page.locator(".rb-followed th").nth(1)).to_have_text("base")
