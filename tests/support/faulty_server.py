"""An OpenEnv server with faults on demand, and small environments for it."""

import json
import random
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import ClassVar

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from support.servers import error, observation

FAULTS = ("refuse", "full", "cut", "cut after acting", "close", "close as crashed", "delay")


class Answer(Exception):
    """Raised by an environment to send this frame, or none, and maybe to close with this code."""

    def __init__(self, frame=None, close=False):
        self.frame, self.close = frame, close


def action_schema(**properties):
    return {
        "type": "object",
        "properties": {"metadata": {"type": "object"}, **properties},
        "required": list(properties),
        "additionalProperties": False,
    }


class Corridor:
    """Walk to the goal. Each reward depends on the seed and the whole path, so a mix-up shows."""

    schemas: ClassVar = {"action": action_schema(move={"type": "string", "enum": ["left", "right", "quit"]})}

    def reset(self, seed=0, length=3, **_):
        self.seed, self.goal, self.position, self.path = seed, 1 + seed % length, 0, []
        return self.observe()

    def observe(self):
        return {
            "room": self.seed,
            "position": self.position,
            "goal": self.goal,
            "won": self.position == self.goal,
        }

    def step(self, action):
        if action.keys() != {"move"} or action["move"] not in ("left", "right", "quit"):
            raise Answer(error("VALIDATION_ERROR", "Invalid message"))
        self.path.append(action["move"])
        self.position += {"left": -1, "right": 1, "quit": 0}[action["move"]]
        done = action["move"] == "quit" or self.position == self.goal
        return self.observe(), self.reward(self.seed, self.path) + (self.position == self.goal), done

    @staticmethod
    def reward(seed, path):
        return -random.Random(f"{seed} {path}").randint(1, 999) / 1e5


class Quiz:
    """One question, and 1 for the right answer."""

    schemas: ClassVar = {"action": action_schema(answer={"type": "string"})}

    def reset(self, seed=0, **_):
        self.number = seed
        return {"question": f"What is twice {self.number}?"}

    def step(self, action):
        return {}, float(action.get("answer") == str(2 * self.number)), True


class FaultyServer:
    """Serves an environment class, with at most `cap` sessions, and counts what happens.

    `fault_share` of its connections each get one of `FAULTS`, at a request drawn at random.
    """

    def __init__(self, environment, cap=64, fault_share=0.0, delay=1.0, prefix="", token=None):
        self.environment, self.cap, self.fault_share, self.delay = environment, cap, fault_share, delay
        self.prefix, self.token = prefix, token
        self.counts, self.active, self.most_active = Counter(), set(), 0
        self._random, self._lock, self._port = random.Random(0), threading.Lock(), 0

    def __enter__(self):
        self.start()
        self.url = f"http://127.0.0.1:{self._port}{self.prefix}"
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start serving, on the same port as before if this is a restart."""
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._server = serve(self._session, sock=listener, process_request=self._route, max_size=None)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        """Stop abruptly, as a killed process would."""
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)
        for connection in self.active.copy():
            connection.close_socket()
        self._server.shutdown()

    def _route(self, connection, request):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return connection.respond(401, "")
        documents = {"/health": {"status": "healthy"}, "/schema": self.environment.schemas}
        documents["/metadata"] = {"name": self.environment.__name__, "description": self.environment.__doc__}
        for path, document in documents.items():
            if request.path == self.prefix + path:
                return connection.respond(200, json.dumps(document))
        if request.path != f"{self.prefix}/ws":
            return connection.respond(403 if "Upgrade" in request.headers else 404, "")
        with self._lock:
            connection.fault = (
                self._random.choice(FAULTS) if self._random.random() < self.fault_share else None
            )
            connection.fault_at = self._random.randrange(3)
            self.counts["connections"] += 1
            self.counts["faulty connections"] += connection.fault is not None
        if connection.fault == "refuse":
            self.counts["refuse"] += 1
            return connection.respond(503, "")
        return None

    def _session(self, connection):
        with self._lock:
            has_room = len(self.active) < self.cap and connection.fault != "full"
            if has_room:
                self.active.add(connection)
                self.most_active = max(self.most_active, len(self.active))
        with suppress(ConnectionClosed):
            if not has_room:
                self.counts["full"] += 1
                connection.send(error("CAPACITY_REACHED", "Server at capacity", max_sessions=self.cap))
                return
            try:
                self._serve_session(connection, self.environment())
            finally:
                self.active.discard(connection)

    def _serve_session(self, connection, environment):
        for number, text in enumerate(connection):
            message = json.loads(text)
            if message["type"] == "close":
                return
            fault = connection.fault if number == connection.fault_at else None
            self.counts.update([fault, message["type"]])
            if fault in ("close", "close as crashed"):
                connection.close(1000 if fault == "close" else 1011)
                return
            answer = Answer() if fault == "cut" else self._answer(environment, message)
            if fault in ("cut", "cut after acting"):
                connection.close_socket()
                return
            if fault == "delay":
                time.sleep(self.delay)
            if answer.frame is not None:
                connection.send(answer.frame)
            if answer.close:
                self.active.discard(connection)
                connection.close(1000 if answer.close is True else answer.close)
                return

    def _answer(self, environment, message):
        try:
            if message == {"type": "state"}:
                return Answer(json.dumps({"type": "state", "data": {"steps": self.counts["step"]}}))
            if message["type"] == "reset":
                # A reset's reward must never count.
                return Answer(observation(environment.reset(**message["data"]), reward=100))
            return Answer(observation(*environment.step(message["data"])))
        except Answer as answer:
            return answer
        except (LookupError, TypeError, ValueError) as raised:
            return Answer(error("EXECUTION_ERROR", str(raised)))
