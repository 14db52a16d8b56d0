"""Timeouts and retries against a mock Hub that hangs, fails for a moment, or refuses."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from huggingface_hub import close_session, constants

from rollboard.backend.core import hub_client
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.streams import hub_rows
from rollboard.backend.training.models.download import fetch_model

COMMIT = "c" * 40
HANG = "hang"
MODEL = {"config.json": b"{}", "model.safetensors": b"weights"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serve a mock Hub. `failures` are its next answers: each a status with its headers, or HANG."""
    state = SimpleNamespace(files=dict(MODEL), failures=[], sleeps=[], client_hung=False, lists=True)
    with _serve_mock_hub(state) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=state.sleeps.append))
        yield state


@contextmanager
def _serve_mock_hub(state):
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path
            if "us/it" not in path:
                return self._send(404)
            if state.failures and (failure := state.failures.pop(0)) != HANG:
                return self._send(failure[0], b"", failure[1])
            return self._answer(path)

        do_HEAD = do_GET

        def _answer(self, path):
            if "/tree/" in path and not state.lists:
                return self._send(404)
            if "/tree/" in path:
                files = state.files.items()
                listed = [{"type": "file", "path": n, "size": len(data), "oid": COMMIT} for n, data in files]
                return self._send(200, json.dumps(listed).encode())
            if "/resolve/" in path:
                data = state.files[path.partition("/resolve/")[2].partition("/")[2]]
                return self._send(
                    200, data, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": COMMIT}
                )
            siblings = [{"rfilename": name} for name in state.files]
            return self._send(200, json.dumps({"id": "us/it", "sha": COMMIT, "siblings": siblings}).encode())

        def handle(self):
            if state.failures[:1] != [HANG]:
                return super().handle()
            state.client_hung = not done.wait(60)  # So that a client without a time-out ends too.
            return None

        def _send(self, status, body=b"", headers=None):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            done.set()
            server.shutdown()


def fetch_file_names(**options):
    return {file.name for file in fetch_model("us/it", lambda *_: None, **options).folder.iterdir()}


def test_the_cached_model_is_used_when_the_hub_times_out(hub, monkeypatch):
    assert fetch_file_names() == MODEL.keys()
    close_session()  # As the library does after a failed connection.
    monkeypatch.setattr(hub_client, "READ_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0)
    hub.failures.append(HANG)
    assert fetch_file_names() == MODEL.keys()
    assert not hub.client_hung


def test_a_mirror_that_cannot_list_a_tree_still_gives_the_model(hub, monkeypatch):
    hub.lists = False
    hub.files["weights.bin"] = b"pickled"
    assert fetch_file_names(with_weights=False) == {"config.json"}
    assert fetch_file_names() == MODEL.keys()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_file_names() == MODEL.keys()


def test_transient_errors_are_retried_after_the_delay_that_the_hub_asks_for(hub):
    hub.failures += [(503, {}), (429, {"Retry-After": 7})]
    assert fetch_file_names() == MODEL.keys()
    assert hub.sleeps == [1, 7]


def test_a_second_copy_of_the_weights_is_not_downloaded(hub):
    hub.files |= {"consolidated.safetensors": b"again", "consolidated-00001-of-00002.safetensors": b"half"}
    assert fetch_file_names() == MODEL.keys()


@pytest.mark.parametrize(
    ("failure", "cause", "attempts"),
    [
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "refused .* HF_TOKEN", 1),
        ((429, {"Retry-After": 300}), "HTTP 429", 1),
        ((503, {}), "HTTP 503", 3),
    ],
)
def test_a_datasets_failure_names_its_cause(hub, failure, cause, attempts):
    hub.failures += [failure] * 5
    with pytest.raises(BadInput, match=cause):
        next(hub_rows("us/it", None, "train"))
    assert len(hub.failures) == 5 - attempts
