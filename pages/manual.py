"""The manual, served from the installed package, so that links to it work offline and fit this version."""

import re
from html import escape
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

_FOLDER = Path(str(files("rollboard") / "docs")).resolve()
_STYLE = Path(__file__).with_name("manual.css")
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>{title} · Rollboard</title><style>{style}</style>
<nav><a href="/">Dashboard</a><a href="/manual/index.md">Manual</a></nav><main>{body}</main></html>"""


def anchor(heading: str) -> str:
    """Return a heading's anchor, as GitHub and MkDocs make it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _render(text: str) -> str:
    parser = MarkdownIt("commonmark").enable("table")
    tokens, headings = parser.parse(text), []
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            opening.attrSet("id", anchor(content.content))
            headings.append(content.content)
    body = parser.renderer.render(tokens, parser.options, {})
    return _PAGE.format(title=escape(headings[0]), style=_STYLE.read_text("utf-8"), body=body)


def _serve(request: Request) -> Response:
    known = {each.relative_to(_FOLDER).as_posix(): each for each in _FOLDER.rglob("*.*")}
    if (file := known.get(request.path_params["name"] or "index.md")) is None:
        return PlainTextResponse("The manual has no such page. It starts at /manual/index.md.", 404)
    return HTMLResponse(_render(file.read_text("utf-8"))) if file.suffix == ".md" else FileResponse(file)


ROUTES = [Route("/manual/{name:path}", _serve)]
