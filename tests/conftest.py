"""Fixtures and options that every test may use."""

import gc
import os
import socket

import pytest
from hypothesis import settings
from support.jobs import inline_runner
from support.processes import kill_jobs

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.core import locks
from rollboard.backend.core.home import Home
from rollboard.backend.server.api.servers import private_runner

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for variable in ("ROLLBOARD_URL", "ROLLBOARD_TOKEN"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


def pytest_collection_finish():
    gc.freeze()  # Every trainer asks for a full collection, which would walk all of torch's modules.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr[2]}"
    return report


@pytest.fixture
def home(tmp_path):
    """An empty data folder. Jobs that are still running in it are killed afterwards."""
    home = Home(tmp_path / "home")
    home.path.mkdir()
    yield home
    kill_jobs(home)


@pytest.fixture
def client(home):
    """A client of a private runner that serves `home` over HTTP."""
    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        yield client


@pytest.fixture
def standing(home):
    """A client of a runner whose queue does not move, since the test holds the supervisor's lock."""
    with (
        locks.try_acquire(home.supervisor_lock),
        private_runner(home) as url,
        InspectorClient(url, home.token()) as client,
    ):
        yield client


@pytest.fixture
def runner(home):
    """A runner for `home` that is called directly, with no HTTP."""
    with inline_runner(home) as runner:
        yield runner


@pytest.fixture
def dead_url():
    """The URL of a port that the test has reserved, and that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny model, saved once for the session."""
    from support.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_spec(tiny_model):
    """The settings of a bank run that takes seconds."""
    return {
        "task": "bank",
        "model": str(tiny_model),
        "steps": 4,
        "grpo": {"prompts_per_step": 3, "group_size": 4, "learning_rate": 1e-3, "checkpoint_every": 2},
        "warm_start": {"steps": 4, "learning_rate": 1e-2},
        "evaluation": {"episodes": 6, "validate_every": 2},
    }
