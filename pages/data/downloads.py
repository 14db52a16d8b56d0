"""HTTP routes that stream zip files too large for Streamlit's in-memory downloads."""

from collections.abc import Callable, Iterator
from itertools import chain
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from rollboard.backend.core.errors import NotFound, RollboardError
from rollboard.backend.schemas.exports import Export
from rollboard.pages.data.connection import client


def export_url(export: Export) -> str:
    """Return the path on the dashboard that downloads an export."""
    return f"/downloads/{quote(export.run_id)}/{quote(export.name)}.zip"


def run_archive_url(run_id: str, with_checkpoints: bool) -> str:
    """Return the path on the dashboard that downloads a run's archive."""
    return f"/downloads/{quote(run_id)}.zip" + ("" if with_checkpoints else "?checkpoints=false")


def _download_export(request: Request) -> Response:
    run, name = request.path_params["run"], request.path_params["name"]

    def chunks() -> Iterator[bytes]:
        export = next((each for each in client().exports(run) if each.name == name and each.files), None)
        if export is None:
            raise NotFound("The run has no such export. Export again.")
        return client().export_as_zip(export)

    return _stream_zip(f"{run}-{name}", chunks)


def _download_run(request: Request) -> Response:
    run, with_checkpoints = request.path_params["run"], request.query_params.get("checkpoints") != "false"
    return _stream_zip(run, lambda: client().run_as_zip(run, with_checkpoints))


def _stream_zip(name: str, begin: Callable[[], Iterator[bytes]]) -> Response:
    try:
        first = next(chunks := begin())  # Before the headers go out, while an error can still be sent.
    except RollboardError as error:
        return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 502)
    headers = {"Content-Disposition": f'attachment; filename="{quote(name)}.zip"'}
    return StreamingResponse(chain([first], chunks), headers=headers, media_type="application/zip")


ROUTES = [
    Route("/downloads/{run}/{name}.zip", _download_export),
    Route("/downloads/{run}.zip", _download_run),
]
