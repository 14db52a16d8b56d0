"""Serving a bundled environment over the OpenEnv websocket protocol."""

import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.urls import local_url
from rollboard.backend.envs.environment import InvalidAction, StepResult
from rollboard.backend.envs.openenv.client import MAX_FRAME_BYTES

logger = logging.getLogger(__name__)
# The library logs every connection at INFO, which would fill a run's log.
_socket_logger = logging.getLogger(f"{__name__}.sockets")
_socket_logger.setLevel(logging.WARNING)

MAX_SESSIONS = 256


class Simulator(Protocol):
    """The server's side of an environment. One instance serves one session."""

    @property
    def action_type(self) -> type[BaseModel]: ...

    @property
    def observation_type(self) -> type[BaseModel]: ...

    def reset(self, arguments: JsonObject) -> StepResult: ...

    def step(self, action: Any) -> StepResult: ...

    def state(self) -> BaseModel: ...


def _error_frame(code: str, message: str, **details: object) -> dict[str, object]:
    return {"type": "error", "data": {"code": code, "message": message, **details}}


def _handle_message(simulator: Simulator, kind: object, data: Any) -> dict[str, object]:
    if kind == "state":
        return {"type": "state", "data": simulator.state().model_dump()}
    if kind not in ("reset", "step"):
        return _error_frame("UNKNOWN_TYPE", f"Unknown message type: {kind}")
    try:
        action = simulator.action_type.model_validate(data) if kind == "step" else None
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        return _error_frame("VALIDATION_ERROR", "; ".join(each["msg"] for each in problems), errors=problems)
    try:
        result = simulator.reset(data) if kind == "reset" else simulator.step(action)
    except InvalidAction as error:
        return _error_frame("INVALID_ACTION", str(error))
    except Exception as error:
        logger.exception("The environment raised during %s", kind)
        return _error_frame("EXECUTION_ERROR", str(error))
    data = {"observation": result.observation, "reward": result.reward, "done": result.done}
    return {"type": "observation", "data": data}


def _serve_session(connection: ServerConnection, simulator: Simulator) -> None:
    for frame in connection:
        try:
            message = json.loads(frame)
        except (ValueError, RecursionError) as error:
            connection.send(json.dumps(_error_frame("INVALID_JSON", str(error))))
            continue
        if not isinstance(message, dict):
            connection.send(json.dumps(_error_frame("SESSION_ERROR", "A frame must be a JSON object.")))
            return
        if message.get("type") == "close":
            return
        connection.send(json.dumps(_handle_message(simulator, message.get("type"), message.get("data", {}))))


def _build_documents(simulator: Simulator) -> dict[str, object]:
    return {
        "/health": {"status": "healthy"},
        "/metadata": {"name": type(simulator).__name__, "description": simulator.__doc__},
        "/schema": {
            "action": simulator.action_type.model_json_schema(),
            "observation": simulator.observation_type.model_json_schema(),
            "state": simulator.state().model_json_schema(),
        },
    }


@contextmanager
def serve_simulator(
    create: Callable[[], Simulator], max_sessions: int = MAX_SESSIONS, listener: socket.socket | None = None
) -> Iterator[str]:
    """Serve one simulator from `create` to each session, and yield the server's URL.

    It listens on a free loopback port unless `listener` is given. Its threads die with the process.
    """
    listener = listener or socket.create_server(("127.0.0.1", 0))
    free = threading.BoundedSemaphore(max_sessions)
    documents = _build_documents(create())

    def route(connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/ws":
            return None
        if request.path not in documents:
            return connection.respond(HTTPStatus.NOT_FOUND, "Not found\n")
        response = connection.respond(HTTPStatus.OK, json.dumps(documents[request.path]))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "application/json"
        return response

    def session(connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            if not free.acquire(blocking=False):
                counts = {"active_sessions": max_sessions, "max_sessions": max_sessions}
                connection.send(json.dumps(_error_frame("CAPACITY_REACHED", "No free session.", **counts)))
                return
            with ExitStack() as stack:
                stack.callback(free.release)
                simulator = create()
                stack.callback(getattr(simulator, "close", lambda: None))
                _serve_session(connection, simulator)

    options: dict[str, Any] = {"compression": None, "max_size": MAX_FRAME_BYTES, "logger": _socket_logger}
    with serve(session, sock=listener, process_request=route, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield local_url(*listener.getsockname()[:2])
