"""The basic routes, which submit runs and read them, and the dependencies that all routes share."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.versions import installed_version
from rollboard.backend.schemas.curves import pack
from rollboard.backend.schemas.endpoints import Preflight
from rollboard.backend.schemas.runs import (
    MAX_LISTED_RUNS,
    MAX_SEARCH_CHARACTERS,
    EpisodeSummary,
    Metrics,
    Run,
    RunSummary,
    StoredEpisode,
)
from rollboard.backend.schemas.tasks import TaskInfo
from rollboard.backend.server.admission.catalog import LISTING_SECONDS
from rollboard.backend.server.service import Runner

MAX_SQLITE_INTEGER = 2**63 - 1

router = APIRouter()


async def _runner(request: Request) -> Runner:
    """Return the app's runner. Async, so that FastAPI does not call it in a worker thread."""
    runner: Runner = request.app.state.runner
    return runner


RunnerDep = Annotated[Runner, Depends(_runner)]
SpecValues = Annotated[dict[str, Any], Body()]
RequestKey = Annotated[str | None, Query(min_length=1, max_length=200)]
# For Rollboard's own client, which unpacks the turns itself. An older runner ignores it.
Packed = Annotated[bool, Query(include_in_schema=False)]


@router.get("/health")
def health() -> dict[str, str]:
    return {"status": "ok", "version": installed_version()}


@router.get("/tasks")
def list_tasks(runner: RunnerDep, wait: bool = True) -> list[TaskInfo]:
    return runner.catalog.tasks(LISTING_SECONDS if wait else 0)


@router.post("/preflight")
def check_endpoint(runner: RunnerDep, values: SpecValues) -> Preflight:
    return runner.trials.preflight(values)


@router.post("/specs/check")
def check_spec(runner: RunnerDep, values: SpecValues) -> AnySpec:
    return runner.check(values)


@router.post("/runs", status_code=201)
def submit_run(runner: RunnerDep, values: SpecValues, key: RequestKey = None) -> Run:
    return runner.submit(values, key)


@router.get("/runs")
def list_runs(
    runner: RunnerDep,
    search: Annotated[str, Query(max_length=MAX_SEARCH_CHARACTERS)] = "",
    limit: Annotated[int, Query(ge=1, le=MAX_LISTED_RUNS)] = 1000,
    archived: bool = False,
) -> list[RunSummary]:
    return runner.runs(search, limit, archived)


@router.get("/runs/{run}")
def show_run(runner: RunnerDep, run: str) -> Run:
    return runner.run(run)


@router.post("/runs/{run}/stop")
def stop_run(runner: RunnerDep, run: str) -> Run:
    return runner.stop(run)


@router.get("/runs/{run}/metrics")
def read_metrics(
    runner: RunnerDep, run: str, name: Annotated[list[str] | None, Query(max_length=1000)] = None
) -> Metrics:
    return runner.metrics(run, name)


@router.get("/curves", response_class=Response)
def read_curves(
    runner: RunnerDep,
    run: Annotated[list[str], Query(min_length=1, max_length=100)],
    name: Annotated[list[str] | None, Query(max_length=1000)] = None,
    after: Annotated[list[str] | None, Query(max_length=100)] = None,
) -> Response:
    return Response(pack(runner.curves(run, name, after or ())), media_type="application/octet-stream")


@router.get("/runs/{run}/log", response_class=PlainTextResponse)
def read_log(runner: RunnerDep, run: str) -> str:
    return runner.log(run)


@router.get("/runs/{run}/episodes")
def list_episodes(
    runner: RunnerDep,
    run: str,
    split: Split = "held_out",
    step: Annotated[int | None, Query(ge=0, le=MAX_SQLITE_INTEGER)] = None,
) -> list[EpisodeSummary]:
    return runner.episodes(run, split, step)


@router.get("/episodes/{episode}", response_model=StoredEpisode)
def read_episode(
    runner: RunnerDep, episode: Annotated[int, Path(ge=0, le=MAX_SQLITE_INTEGER)], packed: Packed = False
) -> Response:
    return StreamingResponse(runner.episode_json(episode, packed), media_type="application/json")
