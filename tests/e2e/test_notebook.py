"""The example notebook in a real kernel, and the calls that it is made of."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from support.processes import REPOSITORY, environment, wait_until

import rollboard
from rollboard.backend.core.home import runner_url


@pytest.fixture
def own_home(home, monkeypatch):
    """A data folder that the test's processes use, and whose dashboard is ended afterwards."""
    for name, value in environment(home, STREAMLIT_SERVER_PORT="0").items():
        monkeypatch.setenv(name, value)
    yield home
    for each in psutil.process_iter():
        with suppress(psutil.Error):
            if "streamlit" in each.cmdline() and each.environ().get("ROLLBOARD_HOME") == str(home.path):
                each.kill()


@pytest.mark.slow
def test_the_example_trains_a_task_from_a_cell(own_home, tiny_model, tmp_path):
    notebook = nbformat.read(REPOSITORY / "examples/train.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny_model))
        cell.source = cell.source.replace("steps=15", "steps=2")
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    training, evaluation = (
        [each.data["text/html"] for each in cell.outputs if "data" in each] for cell in notebook.cells[3::2]
    )
    assert "<polyline" in training[0] and "succeeded" in training[0]
    assert all("<table>" in each[-1] and "base" in each[-1] for each in (training, evaluation))
    with rollboard.Client() as client:  # The runner has outlived the kernel.
        assert len({each.task for each in client.runs()}) == 1
        assert not [each for each in client.tasks() if each.name.startswith("notebook")]


@pytest.mark.slow
def test_an_interrupt_leaves_the_run_going(own_home, tiny_spec):
    program = f"import rollboard; rollboard.train(**{tiny_spec | {'steps': 100_000}!r})"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, start_new_session=True
    ) as caller:
        wait_until(lambda: runner_url(own_home))
        with rollboard.Client() as client:
            wait_until(lambda: [each for each in client.runs() if each.step])
            os.killpg(caller.pid, signal.SIGINT)
            assert b"The run goes on" in caller.communicate()[0]
            (run,) = client.runs()
            with pytest.raises(TimeoutError, match="still running"):
                client.wait(run.id, timeout=0.5)
            assert client.wait(client.stop(run.id)).status == "stopped"


def test_a_task_object_is_refused_where_it_cannot_go(own_home, dead_url, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(rollboard.BadInput, match="cannot be handed to another process"):
        rollboard.train(rollboard.EnvironmentTask(environment=lambda: lock))
    monkeypatch.setenv("ROLLBOARD_URL", dead_url)
    with pytest.raises(rollboard.BadInput, match="code is never sent"):
        rollboard.train(rollboard.EnvironmentTask(environment=object))
    assert not list(own_home.tasks.glob("*"))
