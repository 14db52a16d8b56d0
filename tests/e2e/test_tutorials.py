"""The tutorials' commands and programs, run as they are written, but with a tiny model for a few steps."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import httpx
import pytest
from support.processes import REPOSITORY, environment, wait_until

BLOCK = re.compile(r"(?ms)^(<!-- not tested -->\n)?```(sh|console|python)\n(.*?)^```")
TUTORIALS = sorted((REPOSITORY / "docs/tutorials").glob("*.md"))


def steps_of(page):
    """Yield each command or program. A console block's other lines are its output."""
    for is_skipped, kind, text in BLOCK.findall(page.read_text()):
        if kind == "python":
            yield [sys.executable, "-c", text]
        elif not is_skipped:
            lines = re.findall(r"(?m)^\$ (.*)", text) if kind == "console" else text.splitlines()
            yield from (["sh", "-c", each] for each in lines)


@contextmanager
def cafe(folder):
    """Serve the example from a venv of its own, as its tutorial does, but on a free port."""
    if not (python := os.environ.get("TEST_OPENENV_PYTHON")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "--no-compile", "openenv"], check=True)
        python = folder / "bin/python"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen([python, REPOSITORY / "examples/cafe_server.py", "--port", str(port)]) as server:
        try:
            wait_until(is_up)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_each_step_succeeds(page, home, tiny_model, tmp_path):
    (folder := tmp_path / "project").mkdir()
    variables = environment(home, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    steps = list(steps_of(page))
    assert len(steps) >= 2
    with cafe(tmp_path / "cafe") if "cafe_server" in page.read_text() else nullcontext("") as address:
        for *program, text in steps:
            text = text.replace("127.0.0.1:8000", address)
            if text.startswith("rollboard train"):
                text += " --steps 3"
            if text.startswith(("rollboard train", "rollboard draft")):
                text += f" --set model={tiny_model}"
            done = subprocess.run([*program, text], cwd=folder, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
