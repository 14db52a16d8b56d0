"""As much of the Hub's HTTP interface as streaming a dataset needs."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40
_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve|paths-info)/[^/]+/?(.*))?")


@contextmanager
def dataset_hub(repositories):
    """Serve `{name: {path: bytes}}` as datasets. Yields the URL, and a list of the downloaded paths."""
    downloaded = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            route = _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
            if route is None or route[1] not in repositories:
                return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
            name, kind, path = route.groups()
            files = repositories[name]
            if kind in (None, "revision"):
                return self._send(200, json.dumps({"id": name, "sha": COMMIT}).encode())
            if kind == "resolve" and path in files:
                return self._send_file(name, path, files[path])
            if kind == "resolve" or path:
                return self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
            asked = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            listed = [each for each in files if kind == "tree" or each in asked]
            entries = [
                {"type": "file", "path": each, "size": len(files[each]), "oid": COMMIT} for each in listed
            ]
            return self._send(200, json.dumps(entries).encode())

        do_HEAD = do_POST = do_GET

        def _send_file(self, name, path, data):
            if self.command == "GET":
                downloaded.append(f"{name}/{path}")
            headers = {"ETag": hashlib.sha256(data).hexdigest()[:40]}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self._send(206, data[int(span[1]) : int(span[2]) + 1], headers)
            return self._send(200, data, headers)

        def _send(self, status, body, headers=None):
            self.send_response(status)
            for key, value in {
                "Content-Length": len(body),
                "X-Repo-Commit": COMMIT,
                **(headers or {}),
            }.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloaded
        finally:
            server.shutdown()
