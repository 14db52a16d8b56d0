"""The `camel` extra, in a venv of its own: CAMEL needs older versions than the other tests run on."""

import json
import os
import subprocess
import sys

import pytest
from e2e.test_packaging import checkout, run  # noqa: F401
from support.processes import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def python(checkout, tmp_path_factory):  # noqa: F811
    venv = tmp_path_factory.mktemp("camel")
    run(sys.executable, "-m", "venv", venv)
    pins = (REPOSITORY / "requirements-dev.txt").read_text().splitlines()
    tools = [pin for pin in pins if pin.startswith(("pytest==", "hypothesis=="))]
    run(venv / "bin/pip", "install", "--no-compile", f"{checkout}[camel]", *tools)
    return venv / "bin/python"


def run_tests(python, *arguments):
    command = [python, "-m", "pytest", "-q", "--no-skips", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY)}
    result = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_real_chat_agent_plays_through_the_rollout_runner(python):
    run_tests(python, "tests/support/camel_checks.py")


def test_sessions_work_on_the_versions_that_camel_allows(python):
    run_tests(python, "tests/unit/rollouts/test_sessions.py", "tests/unit/rollouts/test_play.py")


def test_the_extra_resolves_together_with_training(python, checkout):  # noqa: F811
    options = ["--dry-run", "--quiet", "--report", "-"]
    report = json.loads(run(python, "-m", "pip", "install", *options, f"{checkout}[train,camel]"))
    assert {"torch", "trl"} <= {each["metadata"]["name"] for each in report["install"]}
