"""The dashboard in Chromium, served by `streamlit run app.py`."""

import re
from typing import ClassVar

import httpx
import pytest
from playwright.sync_api import expect
from support.browser import MARKUP, click_table, dashboard, fill, open_tab, press, table, wait_for_points
from support.faulty_server import Corridor, FaultyServer, action_schema
from support.processes import wait_for_run, wait_until
from support.servers import observation, scripted_server

from rollboard.backend.config.building import build_spec, overlay
from rollboard.backend.config.files import read_spec_file
from rollboard.backend.envs.registry import TASKS


@pytest.fixture
def client(home):
    with dashboard(home) as client:
        yield client


def test_start_watch_compare_and_replay(page, client):
    """Trains the real model for a few steps."""
    page.goto(f"{client.url}/launch")
    page.get_by_text("Advanced").click()
    fill(page, "Beta", -1)
    expect(page.get_by_text("grpo.beta: must be greater than or equal to 0")).to_be_visible()
    expect(page.get_by_role("button", name="Start", exact=True)).to_be_disabled()
    for tab, label, value, shown in [
        ("GRPO", "Beta", 0.1, "grpo.beta=0.1"),
        ("GRPO", "Prompts per step", 2, "grpo.prompts_per_step=2"),
        ("GRPO", "Steps", 6, "--steps 6"),
        ("Evaluation", "Episodes", 6, "evaluation.episodes=6"),
        ("Evaluation", "Validate every", 0, "evaluation.validate_every=0"),
    ]:
        page.get_by_role("tab", name=tab).click()
        fill(page, label, value)
        expect(page.get_by_test_id("stCode").first).to_contain_text(shown)
    page.get_by_role("button", name="Start", exact=True).click()

    page.wait_for_url(re.compile(r"/run\?id="))
    first_seen = wait_for_points(page, "curve-KL", 1)
    assert first_seen < 6
    wait_for_points(page, "curve-KL", first_seen + 1)
    page.get_by_role("tab", name="Latest replies").click()
    expect(page.get_by_test_id("stDataFrame").first).to_contain_text('{"tool"')
    page.get_by_role("tab", name="Log").click()
    expect(page.get_by_text("Step 6 of 6 in")).to_be_visible()

    page.get_by_role("button", name="Compare policies").click()
    (run,) = client.runs()
    page.wait_for_url(f"**/compare?run={run.id}")
    expect(page.locator(".rb-card b")).to_have_text(["base", "warm-start", "trained", "expert"])
    expect(page.locator(".rb-card").last).to_contain_text("100% success")

    page.get_by_role("tab", name="Every policy").click()
    click_table(page, table(page, "cases"), row=1, x=40)
    page.wait_for_url(re.compile(r"/episode\?id="))
    stored = [each for each in client.episodes(run.id) if each.policy == "trained"][1]
    assert page.url.endswith(f"id={stored.id}")
    page.reload()  # The link alone is enough.
    expect(page.locator(".rb-bubble").first).to_contain_text(stored.question)
    expect(page.locator(".rb-policy")).to_contain_text(stored.reply.strip())


def test_the_empty_dashboard_has_one_button_and_it_starts_the_quick_start(page, client):
    page.goto(client.url)
    buttons = page.get_by_test_id("stMain").get_by_role("button")
    expect(buttons).to_have_count(1)
    buttons.click()
    page.get_by_test_id("stMain").get_by_role("button", name="Stop").click()
    expect(page.get_by_text("This run was stopped")).to_be_visible()
    (run,) = client.runs()
    assert client.run(run.id).spec == build_spec({"task": "bank"}, TASKS["bank"].presets)
    assert client.run(run.id).spec.model == "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_ticked_runs_are_overlaid_and_stay_ticked_as_rows_arrive(page, client, tiny_spec):
    quick = overlay(tiny_spec, {"name": MARKUP, "warm_start": {"source": "none"}, "grpo": {"beta": 0}})
    run = wait_for_run(client, client.submit(quick))
    page.goto(client.url)
    listed = page.get_by_test_id("stDataFrame").first
    click_table(page, listed, row=0, x=15)
    assert wait_for_points(page, "overlay-reward", 1) == 4
    client.submit({"kind": "eval", "task": "bank", "name": "newer", "evaluation": {"policies": ["expert"]}})
    expect(listed).to_contain_text("newer")
    assert page.url.endswith(f"selected={run.id}")
    expect(page.locator(".legendtext")).to_contain_text([f"{MARKUP[-30:]} ({run.id})"])

    fill(page, "Search", "BOLD")
    expect(page.get_by_test_id("stMain")).not_to_contain_text("newer")
    click_table(page, listed, row=0, x=70)
    expect(page.locator(".rb-title")).to_have_text(MARKUP)
    expect(page.get_by_text("KL is not computed, because grpo.beta is 0.")).to_be_visible()


@pytest.mark.slow
def test_a_paused_page_keeps_the_chosen_step_while_the_run_goes_on(page, client, tiny_spec):
    run = client.submit(overlay(tiny_spec, {"steps": 100_000, "grpo": {"checkpoint_every": 100_000}}))
    page.goto(f"{client.url}/run?id={run.id}")
    wait_for_points(page, "curve-KL", 2)
    page.get_by_text("Live", exact=True).click()
    page.get_by_role("tab", name="Latest replies").click()
    expect(page.get_by_label("Step", exact=True)).to_be_visible()
    paused_at = client.run(run.id).step
    wait_until(lambda: client.run(run.id).step > paused_at)
    fill(page, "Step", 1)
    expect(page.get_by_text("Step 1. A reply that beats")).to_be_visible()


@pytest.mark.slow
def test_failures_and_untrusted_text_are_shown_as_they_are(page, client, tmp_path):
    broken = client.submit({"task": "bank", "model": str(tmp_path)})
    page.goto(f"{client.url}/run?id={broken.id}")
    expect(page.locator(".rb-bad")).to_contain_text(
        re.compile("could not be loaded.*has no config.json", re.DOTALL)
    )

    with scripted_server(lambda *_: observation({"status": MARKUP}, 0, True)) as url:
        evaluation = {"policies": ["expert", "random"], "episodes": 3}
        run = client.submit(
            {"kind": "eval", "task": "bank", "name": MARKUP, "endpoint": url, "evaluation": evaluation}
        )
        wait_until(lambda: client.run(run.id).is_finished)
    page.goto(f"{client.url}/compare?run={run.id}")
    expect(page.get_by_text("Not enough evidence that random differs from expert")).to_be_visible()
    page.get_by_role("tab", name="Every policy").click()
    click_table(page, table(page, "cases"), row=0, x=-60)
    expect(page.locator(".rb-title")).to_have_text("random on balance")
    expect(page.locator(".rb-bubble").last).to_contain_text(MARKUP)

    for path in ("run?id=**nope**", "episode?id=x"):
        page.goto(f"{client.url}/{path}")
        expect(page.locator(".rb-bad")).to_contain_text("This cannot be shown")
    page.goto(f"{client.url}/compare?run=nope")
    expect(page.locator(".rb-notice")).to_contain_text("nope")


def test_the_dashboard_answers_only_to_its_own_name_and_guards_the_api(client):
    assert client.url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{client.url}/api/runs", trust_env=False).status_code == 401
    assert httpx.get(client.url, headers={"Host": "other.example"}, trust_env=False).status_code == 400


@pytest.mark.slow
def test_from_a_url_to_a_saved_episode_a_task_file_and_a_paused_run(page, client, tiny_model):
    class Planted(Corridor):
        __doc__ = MARKUP
        schemas: ClassVar = {"action": action_schema(move={"enum": ["right", "left"], "description": MARKUP})}

        def observe(self):
            return {**super().observe(), "sign": MARKUP}

    Planted.schemas["action"]["properties"][MARKUP] = {"type": "string"}
    with FaultyServer(Planted, cap=1) as endpoint:
        page.goto(f"{client.url}/endpoint?url={endpoint.url}")
        expect(page.get_by_text("No server yet?")).to_be_visible()
        assert not endpoint.counts, "a link alone connects to nothing"
        press(page, "Connect")
        expect(page.locator(".rb-good")).to_contain_text("health: healthy")
        expect(page.get_by_text(f"{MARKUP} (optional)")).to_be_visible()
        press(page, "Reset")
        expect(page.get_by_text("Environment · reset")).to_be_visible()
        press(page, "Step")
        expect(page.locator(".rb-facts")).to_contain_text(re.compile(r"Done\s*yes"))
        page.get_by_role("tab", name="Raw frames").click()
        expect(page.get_by_text('→ {"type": "step", "data": {"move": "right"}}')).to_be_visible()

        page.get_by_role("tab", name="Preflight").click()
        press(page, "Run the checks")
        expect(page.get_by_text("Single session · note")).to_be_visible()

        page.get_by_role("tab", name="Task").click()
        template = page.get_by_role("textbox", name="Template")
        for text, shown in [
            ("{{ nope }}", "there is no variable nope"),
            ("Aim at {{ observation.goal }}", "Aim at 1"),
        ]:
            template.fill(text)
            template.press("Control+Enter")
            expect(
                page.locator(".rb-notice:visible, .rb-bubble:visible").get_by_text(shown).first
            ).to_be_visible()
        expect(page.get_by_text(re.compile(r"^\d+ tokens for"))).to_be_visible()
        with page.expect_download() as download:
            press(page, "Save as YAML")
        saved = read_spec_file(download.value.path())
        assert saved["definition"]["template"] == "Aim at {{ observation.goal }}"

        page.get_by_role("tab", name="Play").click()
        press(page, "Save as an episode")
        expect(page.locator(".rb-title")).to_have_text("Played by hand")

        page.get_by_role("link", name="Endpoint").click()
        press(page, "Train")
        expect(page.locator(".rb-title")).to_have_text("New run")
        expect(page.locator(".rb-choices")).to_contain_text("rollouts.constrained=true")
        for label, value in (("Model", tiny_model), ("Steps", 100_000)):
            fill(page, label, value)
            expect(page.get_by_test_id("stCode")).to_contain_text(str(value))
        page.get_by_text("Advanced").click()
        open_tab(page, "Evaluation")
        fill(page, "Validation episodes", 1)  # All 64 would take minutes on one session.
        expect(page.get_by_test_id("stCode")).to_contain_text("validation_episodes: 1")
        press(page, "Start")
        wait_for_points(page, "curve-Server-errors", 1)
        page.get_by_text("Chosen from what the preflight saw").click()
        expect(page.locator(".rb-choices")).to_contain_text("definition.history=0")
        endpoint.stop()
        expect(page.get_by_text("Paused: the run continues by itself")).to_be_visible()
        page.wait_for_function(
            "document.querySelector('.st-key-curve-Total-reward .js-plotly-plot')?.layout.shapes?.length"
        )
    assert client.run(client.runs()[0].id).spec.definition.template == saved["definition"]["template"]
