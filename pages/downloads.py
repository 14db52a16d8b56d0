"""The dashboard's route for an export that is too large for Streamlit's own downloads."""

from itertools import chain
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from rollboard.backend.archive_client import archive_name
from rollboard.backend.errors import NotFound, RollboardError
from rollboard.backend.export_records import Export
from rollboard.pages.connection import client


def address_of(export: Export) -> str:
    return f"/downloads/{quote(export.run_id)}/{quote(export.name)}.zip"


def _download(request: Request) -> Response:
    run, name = request.path_params["run"], request.path_params["name"]
    try:
        export = next((each for each in client().exports(run) if each.name == name and each.files), None)
        if export is None:
            raise NotFound("The run has no such export. Export again.")
        pieces = client().export_as_zip(export)
        first = next(pieces)  # While a failure can still be put in words.
    except RollboardError as error:
        return PlainTextResponse(str(error), 404 if isinstance(error, NotFound) else 502)
    headers = {"Content-Disposition": f'attachment; filename="{quote(archive_name(export))}.zip"'}
    return StreamingResponse(chain([first], pieces), headers=headers, media_type="application/zip")


ROUTE = Route("/downloads/{run}/{name}.zip", _download)
