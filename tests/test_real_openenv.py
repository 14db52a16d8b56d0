"""Both ends of the websocket against the `openenv` package, which gets a venv of its own."""

import json
import subprocess
import sys

import pytest

from rollboard.backend.environments.openenv_client import Endpoint
from rollboard.backend.environments.openenv_server import serving
from rollboard.backend.environments.slots import ProcessSlots
from rollboard.backend.play import Arena
from rollboard.backend.policies.scripted import FunctionPolicy
from rollboard.backend.tasks.bank import BANK

pytestmark = pytest.mark.slow

CLIENT = """
import json, sys
from openenv.core import GenericEnvClient

with GenericEnvClient(base_url=sys.argv[1]).sync() as env:
    first = env.reset(seed=0, intent="lost_card")
    last = env.step({"message": '{"tool": "freeze_card"}'})
    print(json.dumps([first.observation["caller"], last.reward, last.done, env.state()["step_count"]]))
"""

SERVER = """
import socket, uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from pydantic import field_validator

class Say(Action):
    message: str

    @field_validator("message")
    @classmethod
    def known(cls, message):
        if "rob_bank" in message:
            raise ValueError("no such tool")
        return message

class Heard(Observation):
    caller: str
    status: str

class Bank(Environment):
    state = State()

    def reset(self, seed=None, **_):
        return Heard(caller="I lost it", status="waiting")

    def step(self, action, **_):
        status = "resolved" if "freeze_card" in action.message else None  # None fails its own schema.
        return Heard(caller="Thanks", status=status, reward=1, done=True)

listener = socket.create_server(("127.0.0.1", 0))
app = create_app(Bank, Say, Heard)
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("openenv")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", "openenv==0.10.0"], check=True)
    return venv / "bin/python"


@pytest.fixture(autouse=True)
def no_calls_home(monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")


def test_the_official_client_plays_the_bundled_bank(python):
    with serving(BANK.simulator) as url:
        result = subprocess.run([python, "-c", CLIENT, url], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == ["I can't find my debit card anywhere.", 1.0, True, 1]


def test_an_official_server_gives_all_three_outcomes(python):
    with subprocess.Popen([python, "-c", SERVER], stdout=subprocess.PIPE, text=True) as server:
        try:
            arena = Arena(BANK, Endpoint(f"127.0.0.1:{int(server.stdout.readline())}", ProcessSlots(1)))
            episodes = [
                arena.play(FunctionPolicy(lambda _, tool=tool: json.dumps({"tool": tool})), BANK.train[:1])[0]
                for tool in ("freeze_card", "rob_bank", "check_balance")
            ]
        finally:
            server.kill()
    assert [(each.outcome, each.reward) for each in episodes] == [
        ("scored", 1.25),
        ("invalid", -0.25),
        ("unscored", None),
    ]
