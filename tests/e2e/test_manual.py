"""The manual: its links lead somewhere, its generated pages are current, and it builds as a site."""

import re
import subprocess
import sys

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient
from support import reference
from support.processes import REPOSITORY, command, command_json

from rollboard.pages import manual
from rollboard.pages.components import help_links

DOCS = REPOSITORY / "docs"
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def list_anchors(page):
    return [manual.anchor(each) for each in re.findall(r"(?m)^#+ (.*)", read_prose(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_leads_to_one_place(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        assert (target := page.parent / (path or page.name)).exists(), path
        assert not anchor or list_anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_every_source_path_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in PAGES)
    paths = set(re.findall(r"(?<![\w/])(?:backend|pages|storage|tests|benchmarks)/[\w/]+(?:\.py|/)", text))
    assert "backend/training/loop.py" in paths
    assert not [each for each in paths if not (REPOSITORY / each).exists()]


def test_the_generated_pages_are_current():
    assert not [file.name for file, text in reference.pages().items() if file.read_text() != text], (
        "make docs"
    )


def test_the_site_builds_without_a_warning(tmp_path):
    program = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    built = subprocess.run(program, cwd=REPOSITORY, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert (tmp_path / "guides/not-learning/index.html").exists()


def test_the_dashboard_serves_every_part_that_its_pages_link_to():
    web = TestClient(Starlette(routes=manual.ROUTES))
    alerts = map(help_links.alert_target, [*help_links.ALERTS, "quitting_pays"])
    for path, _, anchor in (each.partition("#") for each in [*help_links.PAGES.values(), *alerts]):
        assert f'id="{anchor}"' in web.get(f"/manual/{path}").text or not anchor
        assert web.get(f"/manual/{path}").status_code == 200
    assert web.get("/manual/images/run-page.png").headers["content-type"] == "image/png"
    assert web.get("/manual/%2e%2e/README.md").status_code == 404


def test_every_alert_has_its_remedy():
    source = "".join(
        (REPOSITORY / f"backend/analysis/{each}.py").read_text() for each in ("alerts", "health")
    )
    codes = set(re.findall(r'(?:code=|_report\(\w+, )"(\w+)"', source))
    assert "cut_off" in codes
    assert codes <= set(help_links.ALERTS)


def test_the_examples_are_written_out_and_overwrite_nothing(home, tmp_path):
    names = command_json(home, "examples", folder := tmp_path / "examples")
    assert {"cafe_server.py", "dates.csv", "train.ipynb"} <= set(names)
    assert all(
        (folder / each).read_bytes() == (REPOSITORY / "examples" / each).read_bytes() for each in names
    )
    assert command_json(home, "examples", folder) == names  # As in a checkout.
    (folder / "dates.csv").write_text("mine")
    assert "is not empty" in command(home, "examples", folder).stderr
    assert (folder / "dates.csv").read_text() == "mine"
