"""As much of the Hugging Face Hub as huggingface_hub needs to download a model and to commit files."""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import ceil
from urllib.parse import urlsplit

import httpx2
import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory

from rollboard.backend.core.hub_client import install_timeouts

TOKEN = "a-write-token-of-the-mock-hub"
PART_BYTES = 200_000  # A larger file goes up in parts, as a real model does.
_NAME = r"([\w.-]+/[\w.-]+)"
_MISSING = (404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"})


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=dict)

    def commit(self, files):
        revision = hashlib.sha1(f"commit {len(self.commits)}".encode()).hexdigest()
        self.commits[revision] = self.files | files
        return revision

    @property
    def head(self):
        return next(reversed(self.commits), None)

    @property
    def files(self):
        return self.commits.get(self.head, {})


class MockHub:
    """The Hub's state and routes. Its one token may write to the repositories of `ada`."""

    def __init__(self, url):
        self.url, self.repositories, self.requests = url, {}, []
        self.refuse_large_files = False
        self.may_commit = threading.Event()
        self.may_commit.set()
        self._parts, self._large_files = {}, {}

    def environment(self, hf_home):
        """Return the variables that keep a process to this Hub. Large files go by LFS, not Xet."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(hf_home),
            "HF_HUB_CACHE": str(hf_home / "hub"),
            "HF_TOKEN_PATH": str(hf_home / "token"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def publish(self, name, files):
        return self.repositories.setdefault(name, Repository(private=False)).commit(files)

    @property
    def writes(self):
        return [path for method, path in self.requests if method not in ("GET", "HEAD")]

    def answer(self, method, path, authorization, body):
        self.requests.append((method, path))
        if method == "POST" and not path.startswith("/storage/") and authorization != f"Bearer {TOKEN}":
            return 401, {"error": f"Invalid credentials: {authorization}"}
        routes = {
            rf"GET /api/models/{_NAME}(?:/revision/(\w+))?": self._info,
            rf"GET /api/models/{_NAME}/tree/(\w+)": self._tree,
            rf"(?:GET|HEAD) /{_NAME}/resolve/(\w+)/(.+)": self._file,
            r"POST /api/repos/create": self._create,
            r"POST /api/validate-yaml": lambda _: (200, {"errors": [], "warnings": []}),
            rf"POST /api/models/{_NAME}/preupload/main": self._preupload,
            rf"POST /{_NAME}\.git/info/lfs/objects/batch": self._batch,
            r"PUT /storage/(\w+)(?:/(\d+))?": self._put,
            r"POST /storage/(\w+)": self._join,
            rf"POST /api/models/{_NAME}/commit/main": self._commit,
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, f"{method} {path}"):
                return handler(body, *match.groups())
        return 404, {"error": "Not found"}, {"X-Error-Code": "EntryNotFound"}

    def _resolve(self, name, revision):
        repository = self.repositories[name]
        revision = repository.head if revision in (None, "main") else revision
        return revision, repository.commits.get(revision, {})

    def _info(self, _, name, revision):
        if name not in self.repositories:
            return _MISSING
        revision, files = self._resolve(name, revision)
        siblings = [{"rfilename": each} for each in files]
        return 200, {
            "id": name,
            "sha": revision,
            "private": self.repositories[name].private,
            "siblings": siblings,
        }

    def _tree(self, _, name, revision):
        files = self._resolve(name, revision)[1]
        return 200, [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in files.items()
        ]

    def _file(self, _, name, revision, path):
        revision, files = self._resolve(name, revision)
        if path not in files:
            return 404, {"error": "Not found"}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision}
        return 200, files[path], {"X-Repo-Commit": revision, "ETag": hashlib.sha1(files[path]).hexdigest()}

    def _create(self, body):
        asked = json.loads(body)
        name = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] != "ada":
            # It repeats the token, as a careless proxy might.
            return 403, {"error": f"{TOKEN} has no rights in this namespace"}
        self.repositories.setdefault(name, Repository(private=asked.get("visibility") == "private"))
        return 200, {"url": f"{self.url}/{name}"}

    def _preupload(self, body, _name):
        modes = {True: "lfs", False: "regular"}
        paths = [each["path"] for each in json.loads(body)["files"]]
        files = [
            {"path": p, "uploadMode": modes[p.endswith(".safetensors")], "shouldIgnore": False} for p in paths
        ]
        return 200, {"files": files}

    def _batch(self, body, _name):
        objects = json.loads(body)["objects"]
        for each in objects:
            href, parts = f"{self.url}/storage/{each['oid']}", ceil(each["size"] / PART_BYTES)
            header = {"chunk_size": str(PART_BYTES)} | {str(n): f"{href}/{n}" for n in range(1, parts + 1)}
            each["actions"] = {"upload": {"href": href, "header": header if parts > 1 else {}}}
        return 200, {"objects": objects}

    def _put(self, body, oid, part):
        if self.refuse_large_files:
            return 403, {"error": "Storage limit reached"}
        if part is None:
            self._large_files[oid] = body
        self._parts[oid, part] = body
        return 200, b"", {"ETag": f"etag-{part}"}

    def _join(self, body, oid):
        parts = json.loads(body)["parts"]
        self._large_files[oid] = b"".join(self._parts[oid, str(each["partNumber"])] for each in parts)
        return 200, {}

    def _commit(self, body, name):
        self.may_commit.wait()
        files = {}
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self._large_files[value["oid"]]
        revision = self.repositories[name].commit(files)
        return 200, {"commitOid": revision, "commitUrl": f"{self.url}/{name}/commit/{revision}"}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, authorization = urlsplit(self.path).path, self.headers.get("Authorization")
        status, content, *headers = self.server.hub.answer(self.command, path, authorization, body)
        self.send_response(status)
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            self.send_header("Content-Type", "application/json")
        for name, value in dict(*headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = MockHub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.hub
        finally:
            server.hub.may_commit.set()
            server.shutdown()


def _only_loopback(request):
    if request.url.host != "127.0.0.1":
        pytest.fail(f"A request was about to leave this machine: {request.url}")


@contextmanager
def as_the_only_hub(hub, hf_home):
    """Point huggingface_hub at the mock, in child processes and in this one.

    This process has read its variables already, so the library's constants are patched too.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            patch.delenv(name)
        variables = hub.environment(hf_home)
        for name, value in variables.items():
            patch.setenv(name, value)
        for name in ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH", "HF_HUB_DISABLE_XET"):
            patch.setattr(constants, name, variables[name])
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        set_client_factory(lambda: httpx2.Client(event_hooks={"request": [_only_loopback]}, trust_env=False))
        try:
            yield
        finally:
            set_client_factory(default_client_factory)
            install_timeouts.cache_clear()  # Its time-outs went with the factory that it had set.
