"""A runner's data folder with something for every page, and a walk through them all."""

import csv
import json
import zipfile

from playwright.sync_api import expect

from rollboard.backend.schemas.events import CheckpointEvent
from rollboard.backend.schemas.runs import Checkpoint
from support.browser import press, settle, wait_for_points
from support.planted import RIGHT, WRONG, PlantedRun
from support.planted_exports import plant_export

ADAPTER = {"README.md": b"The card", "adapter_model.safetensors": bytes(range(256)) * 10_000, "empty": b""}


def plant_full_run(home):
    run = PlantedRun(home, name="far away")
    for _ in range(3):
        run.train([[RIGHT, WRONG]])
    run.reporter.write(
        CheckpointEvent(checkpoint=Checkpoint(name="trained", step=3, path="checkpoints/trained"))
    )
    run.play("base", [WRONG] * 4).play("trained", [RIGHT] * 4).store()
    home.run_folder(run.id).log.write_text("Written on the runner's disk")
    plant_export(home, run.id, ADAPTER)
    return run


def download(button):
    settle(button.page)
    with button.page.expect_download() as started:
        button.click()
    return started.value.path()


def unzipped(file):
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def visit_every_page(page, url, run):
    def visit(path, title):
        page.goto(f"{url}/{path}")
        expect(page.locator(".rb-title")).to_contain_text(title)
        settle(page)
        assert page.get_by_test_id("stException").count() == 0
        assert page.get_by_text("This cannot be shown").count() == 0

    visit("", "Runs")
    expect(page.get_by_test_id("stDataFrame").first).to_contain_text("far away")
    visit("launch", "New run")
    expect(page.get_by_text("on the runner's machine")).to_be_visible()
    visit("endpoint", "Endpoint")
    visit(f"curves?run={run.id}", "Compare runs")
    visit(f"groups?run={run.id}", "")
    expect(page.locator(".rb-member").first).to_be_visible()
    visit("episode?id=1", "easy")
    visit("beside?a=7&b=11", "Side by side")

    visit(f"run?id={run.id}", "far away")
    assert wait_for_points(page, "curve-KL", 1) == 3
    page.get_by_role("tab", name="Log").click()
    expect(page.get_by_text("Written on the runner's disk")).to_be_visible()
    page.get_by_role("tab", name="Export").click()
    assert unzipped(download(page.get_by_role("button", name="Download ("))) == ADAPTER

    visit(f"compare?run={run.id}", "Compare policies")
    press(page, "Export")
    files = {
        name: download(page.get_by_role("button", name=f"({name})")) for name in ("CSV", "JSONL", "HTML")
    }
    assert any("trained" in row for row in csv.reader(files["CSV"].read_text("utf-8-sig").splitlines()))
    assert len([*map(json.loads, files["JSONL"].read_text().splitlines())]) == 8
    assert "far away" in files["HTML"].read_text()
