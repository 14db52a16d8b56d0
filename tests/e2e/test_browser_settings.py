"""Settings reach a policy, and come back from a page, as they were written."""

import pytest
from playwright.sync_api import expect
from support.browser import choose, dashboard, fill, guarded_page, press
from support.faulty_server import Corridor, FaultyServer
from support.jobs import inline_runner, run_to_end

from rollboard.backend.config.files import read_spec_file


@pytest.mark.slow
def test_a_run_plays_its_own_prompt_and_typed_values_stay_whole(home, tiny_model, tmp_path):
    with FaultyServer(Corridor) as server:
        values = {"task": server.url, "name": "walker", "model": str(tiny_model), "steps": 0}
        values |= {"warm_start": {"source": "random", "steps": 1}, "evaluation": {"episodes": 1}}
        with inline_runner(home) as runner:
            run = run_to_end(runner, values | {"definition": {"system": "Walk on."}})
        (file := tmp_path / "task.yaml").write_text(
            f"task: {server.url}\ndefinition:\n  turn_penalty: 0.1234567\n"
        )
        with dashboard(home) as client, guarded_page() as page:
            page.goto(f"{client.url}/endpoint?url={server.url}")
            press(page, "Options")
            with page.expect_response("**/upload_file/**"):
                page.locator("input[type=file]").set_input_files(file)
            expect(page.get_by_text("task.yaml")).to_be_visible()
            press(page, "Options")
            press(page, "Connect")
            press(page, "Reset")
            expect(page.get_by_text("Environment · reset")).to_be_visible()
            page.get_by_text("Policy", exact=True).click()
            choose(page, "Policy", f"walker ({run.id}): trained")
            press(page, "Step")
            expect(page.get_by_text("walker plays with the prompt and limits")).to_be_visible()
            expect(page.locator(".rb-policy").first).to_be_visible()

            page.get_by_role("tab", name="Task").click()
            with page.expect_download() as download:
                press(page, "Save as YAML")
            assert read_spec_file(download.value.path())["definition"] == {"turn_penalty": "0.1234567"}
            page.get_by_role("tab", name="Play").click()
            press(page, "Save as an episode")
            page.wait_for_url("**/episode?id=*")
            (turn,) = client.episode(int(page.url.rpartition("=")[2])).episode.turns
            assert turn.prompt[0]["content"] == "Walk on."
            page.go_back()
            expect(page.locator(".rb-title")).to_have_text("Endpoint")

            page.goto(f"{client.url}/launch?advanced=True")
            page.get_by_role("tab", name="Sampling").click()
            fill(page, "Chat template kwargs", "{no")
            expect(page.get_by_role("button", name="Start", exact=True)).to_be_disabled()
            fill(page, "Chat template kwargs", '{"enable_thinking": false}')
            expect(page.get_by_test_id("stCode").first).to_contain_text('kwargs={"enable_thinking": false}')
            page.reload()
            expect(page.get_by_test_id("stCode").first).to_contain_text('kwargs={"enable_thinking": false}')
