"""The routes that compare, browse, fork and export results."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import Field

from rollboard.backend.analysis.report import render_html
from rollboard.backend.analysis.tables import render_csv
from rollboard.backend.core.episodes import Split
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.comparisons import (
    MAX_COMPARED_RUNS,
    CaseChange,
    Comparison,
    Pair,
    RunDifferences,
)
from rollboard.backend.schemas.group_filter import GroupFilter
from rollboard.backend.schemas.replay import ForkRequest, Groups, Rerun, RerunRequest, ScenarioPoint
from rollboard.backend.schemas.runs import StoredEpisode
from rollboard.backend.server.api.routes import MAX_SQLITE_INTEGER, Packed, RunnerDep

Runs = Annotated[list[str], Query(min_length=1, max_length=MAX_COMPARED_RUNS)]
Policies = Annotated[list[str] | None, Query(max_length=200)]

router = APIRouter()


class _GroupPage(GroupFilter):
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(20, ge=1, le=200)


@router.get("/comparison")
def compare_policies(runner: RunnerDep, run: Runs, policy: Policies = None) -> Comparison:
    return runner.compare(run, policy or ())


@router.get("/comparison/cases")
def compare_cases(runner: RunnerDep, run: Runs, a: str, b: str) -> list[CaseChange]:
    return runner.compare_cases(run, a, b)


@router.get("/comparison.csv", response_class=Response)
def comparison_as_csv(runner: RunnerDep, run: Runs, policy: Policies = None) -> Response:
    return Response(render_csv(runner.compare(run, policy or ())), media_type="text/csv")


@router.get("/comparison.html", response_class=HTMLResponse)
def comparison_as_html(
    runner: RunnerDep, run: Runs, policy: Policies = None, a: str | None = None, b: str | None = None
) -> str:
    comparison = runner.compare(run, policy or ())
    runs = [runner.run(each) for each in dict.fromkeys(score.run_id for score in comparison.policies)]
    if (a, b) != (None, None) and not {a, b} <= {each.name for each in comparison.policies}:
        raise BadInput("a, b: name two of the compared policies, or neither.")
    chosen = Pair(a=a, b=b, n=0) if a and b else None
    return render_html(comparison, runs, lambda pair: runner.compare_cases(run, pair.a, pair.b), chosen)


@router.get("/differences")
def compare_runs(runner: RunnerDep, run: Runs) -> RunDifferences:
    return runner.differences(run)


@router.get("/runs/{run}/groups")
def find_groups(runner: RunnerDep, run: str, page: Annotated[_GroupPage, Query()]) -> Groups:
    return runner.groups(run, page, page.offset, page.limit)


@router.get("/runs/{run}/scenarios")
def scenario_curves(
    runner: RunnerDep,
    run: str,
    split: Split = "train",
    first_step: Annotated[int, Query(ge=0, le=MAX_SQLITE_INTEGER)] = 0,
) -> dict[str, list[ScenarioPoint]]:
    return runner.scenario_curves(run, split, first_step)


@router.get("/runs/{run}/episodes.jsonl", response_class=StreamingResponse)
def episodes_as_lines(
    runner: RunnerDep,
    run: str,
    split: Split = "held_out",
    step: Annotated[int | None, Query(ge=0, le=MAX_SQLITE_INTEGER)] = None,
) -> Response:
    return StreamingResponse(runner.episode_lines(run, split, step), media_type="application/jsonl")


@router.delete("/episodes/{episode}")
def delete_episode(runner: RunnerDep, episode: Annotated[int, Path(ge=0, le=MAX_SQLITE_INTEGER)]) -> None:
    runner.forks.delete(episode)


@router.post("/episodes/{episode}/forks", status_code=201, response_model=StoredEpisode)
def fork_episode(
    runner: RunnerDep,
    episode: Annotated[int, Path(ge=0, le=MAX_SQLITE_INTEGER)],
    request: ForkRequest,
    packed: Packed = False,
) -> Response:
    fork = runner.forks.fork(episode, request)
    return StreamingResponse(runner.episode_json(fork.id, packed), 201, media_type="application/json")


@router.post("/reruns")
def rerun_episodes(runner: RunnerDep, request: RerunRequest) -> list[Rerun]:
    return runner.forks.rerun(request)
