"""An OpenAI-compatible server whose replies a test writes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serve_chat(answer, fields=None):
    """`answer(body)` returns a reply's text, or an HTTP status. It enforces no schema."""
    state = SimpleNamespace(bodies=[], keys=set(), answer=answer, closing=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.keys.add(self.headers.get("Authorization"))
            if is_real := body["messages"][-1]["content"] != "Hello.":
                state.bodies.append(body)
            text = state.answer(body) if is_real else "Hello to you."
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 10, "completion_tokens": 5}
            content = json.dumps({"choices": [choice], "usage": usage, **(fields or {})}).encode()
            self.send_response(text if isinstance(text, int) else 200)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("X-Should-Retry", "false")
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that has given up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1#stub"
        try:
            yield state
        finally:
            state.closing.set()
            server.shutdown()
