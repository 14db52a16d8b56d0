"""The dashboard's routes for files that are too large for Streamlit's own downloads."""

from collections.abc import Callable, Iterator
from itertools import chain
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from rollboard.backend.core.errors import NotFound, RollboardError
from rollboard.backend.schemas.exports import Export
from rollboard.pages.data.connection import client


def address_of(export: Export) -> str:
    return f"/downloads/{quote(export.run_id)}/{quote(export.name)}.zip"


def address_of_run(run_id: str, with_checkpoints: bool) -> str:
    return f"/downloads/{quote(run_id)}.zip" + ("" if with_checkpoints else "?checkpoints=false")


def _export(request: Request) -> Response:
    run, name = request.path_params["run"], request.path_params["name"]

    def pieces() -> Iterator[bytes]:
        export = next((each for each in client().exports(run) if each.name == name and each.files), None)
        if export is None:
            raise NotFound("The run has no such export. Export again.")
        return client().export_as_zip(export)

    return _streamed(f"{run}-{name}", pieces)


def _run(request: Request) -> Response:
    run, with_checkpoints = request.path_params["run"], request.query_params.get("checkpoints") != "false"
    return _streamed(run, lambda: client().run_as_zip(run, with_checkpoints))


def _streamed(name: str, begin: Callable[[], Iterator[bytes]]) -> Response:
    try:
        first = next(pieces := begin())  # While a failure can still be put in words.
    except RollboardError as error:
        return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 502)
    headers = {"Content-Disposition": f'attachment; filename="{quote(name)}.zip"'}
    return StreamingResponse(chain([first], pieces), headers=headers, media_type="application/zip")


ROUTES = [Route("/downloads/{run}/{name}.zip", _export), Route("/downloads/{run}.zip", _run)]
