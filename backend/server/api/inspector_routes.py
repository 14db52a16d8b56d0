"""The routes under /api/inspector. They serve the pages and commands, and are not public."""

from fastapi import APIRouter

from rollboard.backend.core.episodes import Split
from rollboard.backend.schemas.comparisons import PolicyName
from rollboard.backend.schemas.inspector import (
    Move,
    Overview,
    Preview,
    PreviewRequest,
    Proposal,
    ProposalRequest,
    Session,
    SessionStart,
    TokenChange,
    Trial,
    TrialRequest,
)
from rollboard.backend.schemas.judging import JudgeReport, MeasureRequest
from rollboard.backend.schemas.tasks import TaskInfo, TasksFolder
from rollboard.backend.server.api.result_routes import Runs
from rollboard.backend.server.api.routes import RunnerDep, SpecValues

router = APIRouter(prefix="/inspector", include_in_schema=False)


@router.get("/store-version")
def store_version(runner: RunnerDep) -> str:
    return runner.version()


@router.get("/scenario-names")
def scenario_names(runner: RunnerDep, run: str, split: Split) -> list[str]:
    return runner.scenario_names(run, split)


@router.get("/policy-names")
def policy_names(runner: RunnerDep, run: Runs) -> list[PolicyName]:
    return runner.policy_names(run)


@router.get("/tasks-folder")
def tasks_folder(runner: RunnerDep) -> TasksFolder:
    return runner.catalog.folder()


@router.post("/task")
def task_info(runner: RunnerDep, values: SpecValues) -> TaskInfo:
    return runner.task_info(values)


@router.post("/overview")
def overview(runner: RunnerDep, values: SpecValues) -> Overview:
    return runner.inspector.overview(values)


@router.post("/token")
def change_token(runner: RunnerDep, change: TokenChange) -> None:
    runner.inspector.change_token(change)


@router.post("/preview")
def preview(runner: RunnerDep, request: PreviewRequest) -> Preview:
    return runner.inspector.preview(request)


@router.post("/trial")
def trial(runner: RunnerDep, request: TrialRequest) -> Trial:
    return runner.trials.play(request)


@router.post("/proposal")
def proposal(runner: RunnerDep, request: ProposalRequest) -> Proposal:
    return runner.trials.propose(request)


@router.post("/judge")
def measure_judge(runner: RunnerDep, request: MeasureRequest) -> JudgeReport:
    return runner.trials.measure_judge(request)


@router.post("/sessions")
def start_session(runner: RunnerDep, request: SessionStart) -> Session:
    return runner.inspector.start(request)


@router.get("/sessions/{session}")
def read_session(runner: RunnerDep, session: str) -> Session:
    return runner.inspector.session(session)


@router.post("/sessions/{session}/step")
def step(runner: RunnerDep, session: str, move: Move) -> Session:
    return runner.inspector.step(session, move)


@router.post("/sessions/{session}/save")
def save(runner: RunnerDep, session: str) -> int:
    return runner.inspector.save(session)


@router.delete("/sessions/{session}")
def close(runner: RunnerDep, session: str) -> None:
    runner.inspector.close(session)
