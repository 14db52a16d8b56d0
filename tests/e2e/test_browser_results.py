"""Comparing, browsing, replaying and forking in Chromium. One dashboard serves them all."""

import csv
import json
import math
import re

import pytest
from playwright.sync_api import expect
from support.browser import (
    MARKUP,
    choose,
    click_line,
    click_table,
    dashboard,
    download,
    fill,
    press,
    settle,
    table,
    wait_for_chart,
)
from support.long_episodes import long_episode, plant
from support.planted import INVALID, RIGHT, WRONG, PlantedRun
from support.processes import kill_jobs, wait_for_run

from rollboard.backend.core.home import Home


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    yield home
    kill_jobs(home)


@pytest.fixture(scope="module")
def client(home):
    with dashboard(home) as client:
        yield client


@pytest.fixture(scope="module")
def markup_run(home, client):
    """A run with markup in its name, in a scenario's name and in a reply."""
    run, marked = PlantedRun(home, name=MARKUP), {"scenario": MARKUP}
    for step in range(1, 11):
        odd = [{**WRONG, **marked}] * 3 + [
            {**INVALID, **marked, "reply": f"{MARKUP} {step}", "cut": step == 4}
        ]
        run.train([[RIGHT, WRONG], odd], kl={5: 1e6, 8: math.nan}.get(step, 0.01 * step))
    run.play("base", [*[WRONG] * 12, {**RIGHT, **marked}])
    return run.play("trained", [*[RIGHT] * 12, {**WRONG, **marked, "reply": MARKUP}]).store()


def run_evaluation(client, task, policy):
    run = client.submit({"kind": "eval", "task": task, "evaluation": {"policies": [policy], "episodes": 2}})
    return wait_for_run(client, run), client.episodes(run.id)[0]


@pytest.mark.slow
def test_from_a_verdict_to_the_worst_regression_and_the_exports(page, client, markup_run):
    page.goto(f"{client.url}/compare?run={markup_run.id}")
    expect(page.locator(".rb-good")).to_contain_text(
        re.compile("trained is better than base.*Wins 12, ties 0, losses 1")
    )
    page.get_by_role("radio", name="Bars").first.click()
    wait_for_chart(page, "success", "data[0].error_x.array.every(each => each > 0)")
    expect(page.locator(".rb-heat th[scope=row]").last).to_have_text(MARKUP)
    choose(page, "Measure", "Mean reward")
    page.get_by_role("radio", name="Bars").last.click()
    wait_for_chart(page, "by-scenario", "data[0].type == 'bar' && data[1].y[0] == 1")

    press(page, "Export")
    rows = list(csv.DictReader(download(page, "Figures (CSV)").path().read_text("utf-8-sig").splitlines()))
    assert [row["verdict"] for row in rows if row["kind"] == "pair"] == ["better"]
    assert len([*map(json.loads, download(page, "All episodes").path().read_text().splitlines())]) == 26
    report = download(page, "Report (HTML)").path().read_text()
    page.keyboard.press("Escape")

    click_table(page, table(page, "regressions"), row=0, x=40)
    expect(page.locator(".rb-parting .rb-policy pre")).to_have_text(["earns 1.0", MARKUP])
    expect(page.get_by_text(f"{MARKUP}, seed 12 · They part at turn 1")).to_be_visible()
    page.set_content(report)
    expect(page.get_by_role("cell", name=MARKUP, exact=True).first).to_be_visible()


@pytest.mark.slow
def test_from_a_point_or_an_alert_to_the_groups_and_through_their_filters(page, client, markup_run):
    page.goto(f"{client.url}/run?id={markup_run.id}")
    expect(page.locator(".rb-title")).to_have_text(MARKUP)
    expect(page.locator(".rb-warning").get_by_text(f"40 tries at {MARKUP}")).to_be_visible()
    wait_for_chart(page, "curve-KL", "layout.yaxis.range[1] < 1")
    expect(page.locator(".st-key-curve-KL .textpoint")).to_have_text(["nan", "1e+06"])
    page.get_by_role("tab", name="By scenario").click()
    expect(page.locator(".st-key-scenario-Reward .legendtext")).to_have_text([MARKUP, "easy"])
    page.get_by_role("tab", name="Curves").click()
    wait_for_chart(page, "curve-KL", "true")
    settle(page)
    click_line(page, "curve-Total-reward", 2 / 9)
    page.wait_for_url(f"**/groups?run={markup_run.id}&step=3")
    expect(page.locator(".rb-group")).to_have_count(2)
    expect(page.locator(".rb-member").last).to_contain_text(
        re.compile(rf"advantage -1.50.*Reward -1.000 \(task -1\){re.escape(MARKUP)} 3InvalidNo JSON")
    )

    fill(page, "Step", "")
    expect(page.get_by_text("20 groups.")).to_be_visible()
    page.get_by_role("button", name="Cut off").click()
    expect(page.locator(".rb-member:not(.rb-dim) .rb-reply")).to_have_text([f"{MARKUP} 4"])
    page.get_by_role("button", name="Cut off").click()
    fill(page, "Text", ":RED[y] 7")
    expect(page.locator(".rb-member:not(.rb-dim) .rb-reply")).to_have_text([f"{MARKUP} 7"])
    fill(page, "Text", "")
    fill(page, "Reward from", 0.5)
    expect(page.get_by_text("10 groups.")).to_be_visible()
    choose(page, "Scenario", MARKUP)
    expect(page.get_by_text("No group matches.")).to_be_visible()
    page.reload()  # The link holds the filters.
    expect(page.get_by_text("No group matches.")).to_be_visible()

    page.goto(f"{client.url}/run?id={markup_run.id}")
    page.locator(".rb-warning", has_text="KL spike · from step 5").get_by_text("See the replies").click()
    page.locator(".rb-member").last.get_by_text("Replay").click()
    expect(page.locator(".rb-policy pre")).to_have_text(f"{MARKUP} 5")
    expect(page.locator(".rb-title")).to_have_text(f"training on {MARKUP}")


@pytest.mark.slow
def test_runs_are_overlaid_with_a_band_and_a_new_point_keeps_the_choices(page, client, home, markup_run):
    seeds = [PlantedRun(home, seed=seed, grpo={"beta": 0.5}) for seed in (1, 2)]
    for run, high in zip(seeds, (1.0, 3.0), strict=True):
        for _ in range(4):
            run.train([[{"reward": high, "system": "Be kind."}, WRONG]])
        run.store()
    selected = "&".join(f"selected={each.id}" for each in (markup_run, *seeds))
    page.goto(f"{client.url}/?{selected}")
    wait_for_chart(page, "overlay-reward", "data[0].y[0] == 1 && data.some(each => each.fill == 'toself')")
    expect(page.locator(".st-key-overlay-kl .legendtext").last).to_contain_text(
        f"{MARKUP[-30:]} ({markup_run.id})"
    )
    expect(table(page, "differing-Setting").locator("tbody tr")).to_have_text(
        [re.compile("^seed"), re.compile("^grpo.beta")]
    )
    expect(page.locator(".rb-removed").nth(1)).to_have_text("-[system] Be kind.")

    page.get_by_role("radio", name="tokens").click()
    wait_for_chart(page, "overlay-reward", "data[0].x[0] == 1000")
    fill(page, "From", 3000)
    choose(page, "Curves to overlay", "entropy")
    wait_for_chart(page, "overlay-entropy", "data[0].x.join() == '3000,4000'")
    for run in seeds:
        run.train([[RIGHT, WRONG]]).store()
    wait_for_chart(page, "overlay-entropy", "data[0].x.join() == '3000,4000,5000'")

    page.goto(f"{client.url}/curves?run={seeds[0].id}&by=time&smoothing=0.5")
    wait_for_chart(page, "overlay-reward", "data[0].x[4] == 2.5 && data.length == 2")


@pytest.mark.slow
def test_an_episode_is_played_through_forked_and_checked(page, client):
    run, stored = run_evaluation(client, "bank-calls", "expert")
    page.goto(f"{client.url}/episode?id={stored.id}")
    expect(page.locator(".rb-policy")).to_have_count(4)
    expect(page.locator(".rb-call").first).to_contain_text('verify(code="')
    press(page, "Play")
    expect(page.locator(".rb-policy")).to_have_count(1)
    expect(page.locator(".rb-policy")).to_have_count(4)
    for count in (3, 2):
        press(page, "Back")
        expect(page.locator(".rb-policy")).to_have_count(count)
    page.get_by_text("Turn 2: the exact prompt").click()
    expect(page.get_by_test_id("stCode").filter(has_text="[system]", visible=True)).to_contain_text(
        "What is your code?"
    )

    page.locator("textarea").fill(json.dumps({"say": MARKUP}))
    press(page, "Fork")
    expect(page.get_by_text("Fork by hand · still open")).to_be_visible()
    expect(page.locator(".rb-parting .rb-policy").last).to_contain_text(
        re.compile(f"Turn 2 · hand.*{re.escape(MARKUP)}")
    )
    choose(page, "Then hand over to", "expert")
    press(page, "Fork")
    expect(page.get_by_text("Fork by expert · ✓ success")).to_be_visible()
    assert len(client.episodes(run.id, "fork")) == 2

    page.goto(f"{client.url}/run?id={run.id}")
    page.get_by_role("tab", name="Re-run").click()
    press(page, "Re-run")
    expect(page.locator(".rb-good")).to_contain_text("Of 2 episodes: 2 the same")


@pytest.mark.slow
def test_a_maze_is_drawn_and_a_new_comparison_starts_from_the_page(page, client):
    run, stored = run_evaluation(client, "maze", "expert")
    page.goto(f"{client.url}/episode?id={stored.id}")
    seen = client.episode(stored.id).episode.observation
    walked = page.locator(".rb-maze").last
    expect(walked.locator(".rb-wall")).to_have_count("".join(seen["grid"]).count("#"))
    expect(walked.locator(".rb-walked")).to_have_count(len(seen["path"]) - 1)
    expect(walked.locator(".rb-arrived")).to_have_text("G")

    page.get_by_role("link", name="Comparison").click()
    press(page, "New comparison")
    choose(page, "Policies to play", "random")
    page.get_by_text("Policies to play").click()
    press(page, "Play and compare")
    expect(page.locator(".rb-card > b")).to_have_text([f"{run.name}: expert", re.compile(": random$")])
    expect(page.get_by_text("Over 2 paired cases")).to_be_visible()


@pytest.mark.slow
def test_a_long_episodes_page_grows_with_its_turns_and_opens_any_prompt(page, client, home):
    frames, received = [], {}
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(len(frame))))
    for turns in (20, 200):
        (stored,) = client.episodes(plant(home, [played := long_episode(turns, 500)]).id)
        frames.clear()
        page.goto(f"{client.url}/episode?id={stored.id}")
        expect(page.locator(".rb-policy")).to_have_count(turns)
        settle(page)
        received[turns] = sum(frames)
    assert received[200] <= 12 * received[20]
    page.get_by_text("Turn 150: the exact prompt").click()
    prompt = page.get_by_test_id("stCode").filter(has_text="[system]")
    expect(prompt).to_have_text("\n".join(f"[{m['role']}] {m['content']}" for m in played.turns[149].prompt))
