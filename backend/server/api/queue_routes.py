"""Routes for the queue, sweeps, jobs' events, and labelling and deleting runs."""

from typing import Annotated

from fastapi import APIRouter, Body, Query

from rollboard.backend.schemas.events import Envelope
from rollboard.backend.schemas.queue import BranchRequest, Host, Labels, Queue, RankedBy, Sweep, SweepSummary
from rollboard.backend.schemas.runs import Run
from rollboard.backend.server.api.routes import RequestKey, RunnerDep, SpecValues
from rollboard.backend.server.host import host_usage
from rollboard.backend.server.queries.sweep_ranking import rank_sweep
from rollboard.backend.server.scheduling import sweeps

router = APIRouter()


@router.get("/queue")
def show_queue(runner: RunnerDep) -> Queue:
    return runner.queue.view()


@router.get("/host")
def show_host(runner: RunnerDep) -> Host:
    return host_usage(runner.home)


@router.post("/runs/{run}/resume")
def resume_run(runner: RunnerDep, run: str) -> Run:
    return runner.tick_and_get(runner.queue.resume(run))


@router.post("/runs/{run}/move")
def move_run(runner: RunnerDep, run: str, place: Annotated[int, Query(ge=1)]) -> Run:
    return runner.tick_and_get(runner.queue.move(run, place))


@router.patch("/runs/{run}/spec")
def edit_run(runner: RunnerDep, run: str, values: SpecValues) -> Run:
    return runner.tick_and_get(runner.queue.edit(run, values))


@router.post("/runs/{run}/clones", status_code=201)
def clone_run(runner: RunnerDep, run: str, values: SpecValues, key: RequestKey = None) -> Run:
    return runner.tick_and_get(runner.queue.clone(run, values, key))


@router.post("/runs/{run}/branches", status_code=201)
def branch_run(runner: RunnerDep, run: str, request: BranchRequest, key: RequestKey = None) -> Run:
    return runner.tick_and_get(runner.queue.branch(run, request, key))


@router.patch("/runs/{run}")
def label_run(runner: RunnerDep, run: str, labels: Labels) -> Run:
    return runner.label(run, labels)


@router.delete("/runs/{run}", status_code=204)
def delete_run(runner: RunnerDep, run: str, confirm: str = "") -> None:
    runner.delete(run, confirm)


@router.post("/runs/{run}/events", include_in_schema=False)
def add_events(runner: RunnerDep, run: str, batch: Annotated[list[Envelope], Body()]) -> int:
    return runner.add_events(run, batch)


@router.post("/sweeps", status_code=201)
def submit_sweep(runner: RunnerDep, values: SpecValues, key: RequestKey = None) -> Sweep:
    sweep = sweeps.submit_sweep(runner.queue, values, key)
    runner.supervisor.tick()
    return show_sweep(runner, sweep)


@router.get("/sweeps")
def list_sweeps(runner: RunnerDep) -> list[SweepSummary]:
    with runner.database.reading() as connection:
        return sweeps.list_sweeps(connection)


@router.get("/sweeps/{sweep}")
def show_sweep(runner: RunnerDep, sweep: str, by: RankedBy | None = None) -> Sweep:
    with runner.database.reading() as connection:
        return rank_sweep(connection, sweep, by)


@router.post("/sweeps/{sweep}/stop")
def stop_sweep(runner: RunnerDep, sweep: str) -> Sweep:
    with runner.database.writing() as connection:
        sweeps.stop_sweep(connection, sweep)
    runner.supervisor.tick()
    return show_sweep(runner, sweep)
