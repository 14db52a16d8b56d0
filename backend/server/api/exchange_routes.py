"""Routes that move runs in and out: imports, attached trainers' events, archives and model exports."""

import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from rollboard.backend.config.base import Line
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.core.scratch import scratch_folder
from rollboard.backend.integrations.export.metric_files import MEDIA_TYPES, Kind, metrics_file
from rollboard.backend.integrations.importers.reading import column_names
from rollboard.backend.schemas.events import Delivery
from rollboard.backend.schemas.exports import Export, ExportRequest
from rollboard.backend.schemas.runs import ImportedRun
from rollboard.backend.server.api.routes import RunnerDep
from rollboard.backend.server.archives.importing import import_file
from rollboard.backend.server.archives.leftovers import UPLOAD, remove_leftovers
from rollboard.backend.server.archives.writing import stream_archive
from rollboard.backend.server.datasets import keep_dataset
from rollboard.backend.server.exports import Exports

router = APIRouter()
_FILE_BODY = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}


async def _save_upload(request: Request, runner: RunnerDep) -> AsyncIterator[Path]:
    """Stream the request's body to a temporary file, which is deleted after the request."""
    await run_in_threadpool(remove_leftovers, runner.database, runner.home)
    uploads = runner.home.uploads
    uploads.mkdir(exist_ok=True)
    if int(request.headers.get("content-length", 0)) > shutil.disk_usage(uploads).free:
        raise BadInput("The runner's disk has no room for this file.")
    with scratch_folder(uploads, UPLOAD) as folder:
        try:
            with (path := Path(folder, "upload")).open("wb") as file:
                async for chunk in request.stream():
                    await run_in_threadpool(file.write, chunk)
        except (OSError, ClientDisconnect) as error:
            raise BadInput(f"The file did not arrive whole: {error}.") from None
        yield path


Upload = Annotated[Path, Depends(_save_upload, scope="function")]


@router.post("/imports", openapi_extra=_FILE_BODY)
def import_runs(
    runner: RunnerDep,
    upload: Upload,
    file: Annotated[str, Query(max_length=4096)] = "",
    name: Annotated[Line | None, Query()] = None,
    column: Annotated[list[Line] | None, Query(max_length=100)] = None,
) -> list[ImportedRun]:
    pairs = [[part.strip() for part in each.partition("=")] for each in column or ()]
    if not all(map(all, pairs)):
        raise BadInput("column: give what it holds and its name in the file, such as reward=points.")
    mapping = {part: found for part, _, found in pairs}
    if len(set(mapping.values())) < len(pairs):
        raise BadInput("column: give each part once, and each column once.")
    found = import_file(runner.database, runner.home, upload, file, name, mapping)
    return [
        ImportedRun(**dict(runner.run(each.id)), is_new=each.is_new, is_corrected=each.is_corrected)
        for each in found
    ]


@router.post("/inspector/columns", include_in_schema=False)
def read_columns(upload: Upload) -> list[str]:
    return column_names(upload)


@router.get("/inspector/datasets", include_in_schema=False)
def has_dataset(file: Annotated[str, Query(max_length=4096)]) -> bool:
    return os.path.isfile(file)  # noqa: PTH113


@router.post("/inspector/datasets", include_in_schema=False)
def upload_dataset(runner: RunnerDep, upload: Upload, file: Annotated[str, Query(max_length=4096)]) -> str:
    return str(keep_dataset(runner.home, upload, file))


@router.post("/deliveries", include_in_schema=False)
def receive_delivery(runner: RunnerDep, delivery: Delivery) -> int:
    return runner.supervisor.attachments.receive(delivery)


@router.get("/runs/{run}/archive.zip", response_class=StreamingResponse)
def read_archive(runner: RunnerDep, run: str, checkpoints: bool = True) -> Response:
    return StreamingResponse(
        stream_archive(runner.database, runner.home, run, checkpoints), media_type="application/zip"
    )


@router.get("/runs/{run}/metrics.{kind}", response_class=Response)
def read_metrics_file(runner: RunnerDep, run: str, kind: Kind) -> Response:
    return Response(metrics_file(runner.curves([run], None)[0].curves, kind), media_type=MEDIA_TYPES[kind])


def _exports(request: Request) -> Exports:
    exports: Exports = request.app.state.exports
    return exports


ExportsDep = Annotated[Exports, Depends(_exports)]


@router.post("/runs/{run}/exports", status_code=202)
def start_export(exports: ExportsDep, run: str, request: ExportRequest) -> Export:
    return exports.start(run, request)


@router.get("/runs/{run}/exports")
def list_exports(exports: ExportsDep, run: str) -> list[Export]:
    return exports.of_run(run)


@router.get("/runs/{run}/exports/{name}/{file}", response_class=FileResponse)
def read_export_file(
    request: Request, runner: RunnerDep, exports: ExportsDep, run: str, name: str, file: str
) -> FileResponse:
    home: Home = request.app.state.home
    path = exports.file(run, name, file).resolve()
    if not path.is_relative_to(home.run_folder(runner.run(run).id).path.resolve()):
        raise NotFound("A link leads this file out of the run's folder, so it is not sent.")
    return FileResponse(path, media_type="application/octet-stream")
