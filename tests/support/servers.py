"""A websocket server whose every answer a test decides."""

import json
import threading
from contextlib import contextmanager, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


def observation(fields, reward=None, done=False):
    return json.dumps(
        {"type": "observation", "data": {"observation": fields, "reward": reward, "done": done}}
    )


def error(code, message="refused", **details):
    return json.dumps({"type": "error", "data": {"code": code, "message": message, **details}})


def bank_reset(_connection, _data):
    """Answer a reset with the first observation of a bank episode."""
    return observation({"caller": "I can't find my debit card anywhere.", "status": "waiting"})


@contextmanager
def scripted_server(on_step, on_reset=bank_reset):
    """Serve `on_reset` and `on_step`, and yield the URL.

    Each takes the connection and the frame's data, and returns the frame to send, or None to send nothing.
    """

    def session(connection):
        with suppress(ConnectionClosed):
            for frame in connection:
                message = json.loads(frame)
                if message["type"] == "close":
                    return
                answer = (on_reset if message["type"] == "reset" else on_step)(connection, message["data"])
                if answer is not None:
                    connection.send(answer)

    with serve(session, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"
