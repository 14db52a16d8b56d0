"""The routes under /api/runs/RUN/exports."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse

from rollboard.backend.export.service import Exports
from rollboard.backend.export_records import Export, ExportRequest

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
def read_export_file(exports: TheExports, run: str, name: str, file: str) -> FileResponse:
    return FileResponse(exports.file(run, name, file), media_type="application/octet-stream")
