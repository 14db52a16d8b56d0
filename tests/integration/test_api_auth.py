"""The API's token check, size limits and Host check, over every route that the app has."""

import socket
import stat
import subprocess
import sys

import httpx
import pytest
from support.api_surface import full_schema, operations
from support.hosts import RUNNER, in_own_network, new_home, port_of, running_server
from support.planted import PlantedRun
from support.planted_exports import plant_export

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.secrets import job_token
from rollboard.backend.core.versions import VERSION_HEADER, installed_version
from rollboard.backend.server.api.guard import MAX_BODY_BYTES, MAX_EVENTS_BYTES, MAX_IMPORT_BYTES
from rollboard.backend.server.api.servers import private_runner

SCHEMATHESIS = "schemathesis==4.32.5"
EVENTS = ("POST", "/runs/mine/events")
GUARDED = [each for each in operations("mine") if each[1] != "/health"]
REFUSALS = (401, 411, 413)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return new_home(tmp_path_factory)


@pytest.fixture(scope="module")
def http(own_home):
    with (
        running_server(own_home, RUNNER, ROLLBOARD_ALLOWED_HOSTS="runner.example.org") as url,
        httpx.Client(base_url=f"{url}/api", trust_env=False) as http,
    ):
        yield http


@pytest.fixture(scope="module")
def token(own_home):
    return own_home.token()


def status_before_the_body(http, method, path, token, length):
    """Send only a request's headers, and return the status of the response."""
    with socket.create_connection(("127.0.0.1", port_of(http.base_url)), timeout=60) as connection:
        head = f"{method} /api{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
        return int(connection.makefile("rb").readline().split()[1])


def test_the_route_table_holds_what_is_published_and_what_is_not(http, token):
    published = http.get("/openapi.json", headers=bearer(token)).json()["paths"]
    assert {*published, "/inspector/token"} <= full_schema()["paths"].keys()
    assert {("GET", "/openapi.json"), ("GET", "/runs/mine/exports"), ("POST", "/runs")} <= set(GUARDED)


def test_every_route_but_health_wants_the_token(http, token):
    assert http.get("/health").json() == {"status": "ok", "version": installed_version()}
    offers = ["", "Bearer", "Bearer wrong", token, f"Basic {token}", f"Bearer {token[:-1]}", b"Bearer \xe9"]
    for method, path in [*GUARDED, EVENTS, ("GET", "/health/"), ("GET", "/health%2F..%2Fruns")]:
        for offered in offers:
            answer = http.request(method, path, headers={"Authorization": offered}, params={"token": token})
            assert (answer.status_code, answer.headers[VERSION_HEADER]) == (401, installed_version()), path


def test_a_jobs_token_opens_one_method_on_one_path(http, token):
    own = bearer(job_token(token, "mine"))
    assert http.request(*EVENTS, headers=own).status_code not in REFUSALS
    assert http.request(*EVENTS, headers=bearer(token)).status_code not in REFUSALS
    near = [(method, EVENTS[1]) for method in ("GET", "PUT", "DELETE", "HEAD", "PATCH")]
    for path in ("other/events", "mine/events/", "mine/events/1", "mine%2Fx/events"):
        near.append(("POST", f"/runs/{path}"))
    for method, path in {*GUARDED, *near} - {EVENTS}:
        assert http.request(method, path, headers=own).status_code == 401, (method, path)
    assert http.post(f"{EVENTS[1]}%0A", headers=own).status_code == 404  # It reaches no route at all.
    assert http.request(*EVENTS, headers=bearer(job_token("another runner's", "mine"))).status_code == 401


def test_only_events_and_imports_may_be_large(http, token):
    larger = {
        "/deliveries": MAX_EVENTS_BYTES,
        "/imports": MAX_IMPORT_BYTES,
        "/inspector/columns": MAX_IMPORT_BYTES,
        "/inspector/datasets": MAX_IMPORT_BYTES,
    }
    for method, path in set(operations("mine")) - {EVENTS}:
        limit = larger.get(path, MAX_BODY_BYTES)
        assert status_before_the_body(http, method, path, token, limit + 1) == 413, path
    own = job_token(token, "mine")
    assert status_before_the_body(http, *EVENTS, own, MAX_EVENTS_BYTES + 1) == 413
    assert status_before_the_body(http, *EVENTS, "wrong", MAX_EVENTS_BYTES) == 401
    largest = http.request(*EVENTS, headers=bearer(own), content=b" " * MAX_EVENTS_BYTES)
    assert largest.status_code not in REFUSALS
    assert http.post("/runs", headers=bearer(token), content=iter([b"{}"])).status_code == 411


def test_every_route_refuses_another_name_and_another_sites_page(http, token):
    for method, path in operations():
        named = http.request(method, path, headers={**bearer(token), "Host": "other.example"})
        sent = http.request(method, path, headers={**bearer(token), "Origin": "https://other.example"})
        assert (named.status_code, sent.status_code) == (400, 403), path
    assert "ROLLBOARD_ALLOWED_HOSTS" in http.get("/runs", headers={"Host": "other.example"}).json()["detail"]


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9999", None, 200),  # A tunnel's own port.
        ("localhost:9999", "http://localhost:9999", 200),
        ("[::1]:9999", "http://[::1]:9999", 200),
        ("192.0.2.7:8600", None, 200),
        (socket.gethostname(), None, 200),
        ("Runner.Example.org.", None, 200),
        ("runner.example.org:443", "https://runner.example.org", 200),
        ("127.0.0.1:8600", "https://runner.example.org", 200),  # A proxy that rewrites Host.
        ("127.0.0.1:8600", "https://runner.example.org:8443", 403),
        ("localhost:9999", "http://localhost:9998", 403),
        ("localhost", "null", 403),
        ("localhost", "http://localhost@other.example", 403),
        ("localhost.other.example", None, 400),
        ("runner.example.org.other.example", None, 400),
        ("other.example@localhost", None, 400),
    ],
)
def test_names_and_origins(http, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    assert http.get("/health", headers=headers).status_code == status


def test_a_download_cannot_leave_its_run(http, own_home, token):
    run = PlantedRun(own_home)
    folder = plant_export(own_home, run.id, {"README.md": b"card"})

    def status(path):
        return http.get(f"/runs/{run.id}/exports/{path}", headers=bearer(token)).status_code

    (folder / "linked").symlink_to(own_home.path / "token")
    assert status("trained-adapter/README.md") == 200
    for path in ("trained-adapter/linked", "trained-adapter/..%2F..%2F..%2F..%2Ftoken", "%2E%2E/job.log"):
        assert status(path) == 404, path
    folder.symlink_to(folder.rename(run_folder := folder.parents[2] / "beside"))
    assert (run_folder / "README.md").exists() and status("trained-adapter/README.md") == 404


def test_the_token_file_is_private_and_made_so_again(home, caplog):
    token, file = home.token(), home.path / "token"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.chmod(0o644)
    with private_runner(home) as url, Client(url, token) as client:
        assert client.runs() == []
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert f"Other users had access to {file}" in caplog.text and token not in caplog.text


def test_a_token_file_that_stays_open_stops_the_runner(home, monkeypatch):
    home.token()
    (file := home.path / "token").chmod(0o644)
    monkeypatch.setattr(type(file), "chmod", lambda *_: None)  # As on a FAT or SMB mount.
    with pytest.raises(BadInput, match="cannot be made private"), private_runner(home):
        pass


@pytest.mark.slow
def test_servers_off_loopback(home):
    in_own_network("off_loopback", home.path)


@pytest.mark.slow
def test_no_generated_request_gets_a_500(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", SCHEMATHESIS], check=True)
    flags = ["--seed", 1, "--max-examples", 25, "--phases", "fuzzing"]
    report = in_own_network("fuzzing", venv / "bin/schemathesis", tmp_path, *flags)
    assert f"Tested: {sum(map(len, full_schema()['paths'].values()))}" in report
