"""The routes under /api/runs/RUN/exports."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse

from rollboard.backend.core.errors import NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.exports import Export, ExportRequest
from rollboard.backend.server.api.routes import TheRunner
from rollboard.backend.server.exports import Exports

router = APIRouter(prefix="/runs/{run}/exports")


def _exports(request: Request) -> Exports:
    exports: Exports = request.app.state.exports
    return exports


TheExports = Annotated[Exports, Depends(_exports)]


@router.post("", status_code=202)
def start_export(exports: TheExports, run: str, request: ExportRequest) -> Export:
    return exports.start(run, request)


@router.get("")
def list_exports(exports: TheExports, run: str) -> list[Export]:
    return exports.of_run(run)


@router.get("/{name}/{file}", response_class=FileResponse)
def read_export_file(
    request: Request, runner: TheRunner, exports: TheExports, run: str, name: str, file: str
) -> FileResponse:
    home: Home = request.app.state.home
    path = exports.file(run, name, file).resolve()
    if not path.is_relative_to(home.run_folder(runner.run(run).id).path.resolve()):
        raise NotFound("A link leads this file out of the run's folder, so it is not sent.")
    return FileResponse(path, media_type="application/octet-stream")
