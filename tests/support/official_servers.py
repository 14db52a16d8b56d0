"""Servers built with the `openenv` package, each under its own path. It runs in that package's venv."""

import socket
from enum import StrEnum

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import field_validator


class Move(StrEnum):
    UP = "up"
    DOWN = "down"
    QUIT = "quit"


class Climb(Action):
    move: Move
    trick: str = ""

    @field_validator("trick")
    @classmethod
    def allowed(cls, trick):
        if trick == "cheat":
            raise ValueError("no cheating")
        return trick


class Height(Observation):
    height: int
    goal: int
    solved: bool


class Ladder(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, rungs=3, **_):
        self.height, self.goal = 0, 1 + (seed or 0) % rungs
        return self.observe(100)

    def observe(self, reward, done=False):
        solved = self.height == self.goal
        return Height(
            height=self.height,
            goal=self.goal,
            solved=solved,
            reward=reward,
            done=done or solved,
            metadata={"a": 1},
        )

    def step(self, action, **_):
        if action.trick == "raise":
            raise KeyError("rung")
        if action.trick == "bad observation":
            return Height(height="high", goal=1, solved=False)
        if action.trick:
            return self.observe(
                {"nan": float("nan"), "true": True, "int": 2, "none": None}.get(action.trick, 0), True
            )
        self.height += {"up": 1, "down": -1, "quit": 0}[action.move]
        return self.observe(1 if self.height == self.goal else -0.01, action.move == "quit")


class Toolbox(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def __init__(self):
        mcp = FastMCP("toolbox")

        @mcp.tool
        def divide(a: int, b: int) -> float:
            """Divide a by b."""
            return a / b

        super().__init__(mcp)

    def reset(self, **_):
        return Observation()

    def _step_impl(self, action, **_):
        return Observation()


app = FastAPI()
app.mount("/one", create_app(Ladder, Climb, Height))
app.mount("/four", create_app(Ladder, Climb, Height, max_concurrent_envs=4))
app.mount("/tools", create_app(Toolbox, CallToolAction, CallToolObservation, max_concurrent_envs=2))
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
