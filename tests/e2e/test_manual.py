"""The links and source paths in the manual lead to files and headings that exist."""

import re

import pytest
from support.processes import REPOSITORY

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted((REPOSITORY / "docs").glob("*.md"))]


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_one_place(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    assert links
    for path, anchor in links:
        assert (target := page.parent / (path or page.name)).exists(), path
        assert not anchor or list_anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_every_source_path_that_the_manual_names_exists():
    text = "".join(page.read_text() for page in PAGES)
    paths = set(re.findall(r"(?<![\w/])(?:backend|pages|storage|tests|benchmarks)/[\w/]+(?:\.py|/)", text))
    assert "backend/training/loop.py" in paths
    assert not [each for each in paths if not (REPOSITORY / each).exists()]
