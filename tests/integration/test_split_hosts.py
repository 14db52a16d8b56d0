"""A runner and a dashboard with a data folder each, joined by a URL and a token."""

import zipfile
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from support.browser import guarded_page
from support.hosts import RUNNER, SERVE, FaultyProxy, http_server, new_home, port_of, running_server
from support.planted import RIGHT, WRONG, PlantedRun
from support.planted_exports import plant_export
from support.processes import command
from support.split_hosts import ADAPTER, download, plant_full_run, unzipped, visit_every_page

from rollboard.backend.client.cli.task_values import build_values
from rollboard.backend.client.internal import ArchiveClient
from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import (
    BadInput,
    NotFound,
    RollboardError,
    RunnerUnreachable,
    TokenRefused,
    VersionMismatch,
)
from rollboard.backend.core.versions import installed_version, parse_release
from rollboard.pages.runs.export import MAX_DOWNLOAD_BYTES

OURS = installed_version()
LATER_PATCH = "{}.{}.99".format(*parse_release(OURS))
OLDER, NEWER = "0.0.9", "99.0.0"
UNKNOWN_SHAPE, UNKNOWN_ROUTE = (200, b'{"runs": []}'), (404, b'{"detail":"Not Found"}')


@pytest.fixture(scope="module")
def gpu_host(tmp_path_factory):
    return new_home(tmp_path_factory)


@pytest.fixture(scope="module")
def run(gpu_host):
    return plant_full_run(gpu_host)


@pytest.fixture(scope="module")
def running_proxy(gpu_host, run):
    with running_server(gpu_host, RUNNER) as url, FaultyProxy().in_front_of(url) as proxy:
        yield proxy


@pytest.fixture
def proxy(running_proxy):
    running_proxy.__init__()
    return running_proxy


@pytest.fixture
def client(proxy, gpu_host):
    with ArchiveClient(proxy.url, gpu_host.token()) as client:
        yield client


@pytest.fixture(scope="module")
def laptop(tmp_path_factory, gpu_host):
    """Return the dashboard's data folder. A test can change its token file while the dashboard is up."""
    home = new_home(tmp_path_factory)
    (home.path / "token").write_text(gpu_host.token())
    return home


@pytest.fixture(scope="module")
def url(running_proxy, laptop):
    with running_server(laptop, SERVE, ROLLBOARD_URL=running_proxy.url) as url:
        yield url
    assert {file.name for file in laptop.path.iterdir()} == {"token", "server.log"}


@pytest.fixture
def page(proxy):
    with guarded_page() as page:
        yield page


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_gateways_error_means_that_the_runner_is_unreachable(client, proxy, run, tmp_path, status):
    (export,) = client.exports(run.id)
    proxy.status = status
    for call in (client.runs, lambda: client.download_export(export, tmp_path / "new")):
        with pytest.raises(RunnerUnreachable, match=f"proxy in front of it says HTTP {status}"):
            call()
    proxy.status = None
    assert client.run(run.id).name == "far away"


def test_a_missing_token_and_a_wrong_one_are_told_apart(proxy, home, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.path))
    monkeypatch.setenv("ROLLBOARD_URL", proxy.url)
    with Client() as client, pytest.raises(TokenRefused, match="ROLLBOARD_TOKEN is not set"):
        client.runs()
    monkeypatch.setenv("ROLLBOARD_TOKEN", "wrong")
    with Client() as client, pytest.raises(TokenRefused, match="refused the token"):
        client.runs()
    with pytest.raises(BadInput, match="one line") as refusal:
        Client(proxy.url, "two\nlines")
    assert "two" not in str(refusal.value)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, {}, b"<html>"), "not a Rollboard runner"),
        ((404, {}, b"<html>"), "not a Rollboard runner"),
        ((301, {"Location": "https://runner.example.org/api/runs"}, b""), "redirects to https://runner"),
    ],
)
def test_a_url_that_is_not_a_runners_is_reported(answer, words):
    with (
        http_server(lambda *_: answer) as url,
        Client(url, "any") as client,
        pytest.raises(RollboardError, match=words),
    ):
        client.runs()


def test_a_compatible_release_costs_no_request_and_no_warning(client, proxy, run, caplog):
    proxy.version = LATER_PATCH
    assert client.run(run.id).name == "far away"
    assert (client.runner_version, client.version_warning, caplog.text) == (LATER_PATCH, None, "")
    assert proxy.requested_paths == [f"/api/runs/{run.id}"]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("version", "advice"),
    [(OLDER, f"Upgrade the runner to {OURS}"), (NEWER, f"Upgrade this install to {NEWER}")],
)
def test_another_release_works_as_far_as_it_can_and_is_named(
    client, proxy, caplog, has_header, version, advice
):
    proxy.version, proxy.has_header = version, has_header
    named = f"is Rollboard {version}, and this install is {OURS}. {advice}"
    assert client.runs() == client.runs() != []
    assert caplog.text.count(named) == 1
    assert proxy.requested_paths.count("/api/health") == (0 if has_header else 1)
    with pytest.raises(NotFound):
        client.run("nope")
    with pytest.raises(BadInput, match=named):
        client.check({"task": "bank", "a_newer_setting": 1})
    for proxy.answers["/api/runs"] in (UNKNOWN_SHAPE, UNKNOWN_ROUTE):
        with pytest.raises(VersionMismatch, match=named):
            client.runs()


def test_a_command_names_the_mismatch_beside_its_result(proxy, gpu_host, home):
    proxy.version = NEWER
    remote = {"ROLLBOARD_URL": proxy.url, "ROLLBOARD_TOKEN": gpu_host.token()}
    result = command(home, "runs", "--json", **remote)
    assert (result.returncode, result.stdout[0]) == (0, "[")
    assert f"Upgrade this install to {NEWER}" in result.stderr


def test_a_command_uploads_only_the_files_that_the_runner_lacks(client, gpu_host, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_URL", client.url)
    monkeypatch.chdir(tmp_path)
    for name in ("shared.csv", "mine.csv", "talks.jsonl"):
        Path(name).write_text(name)
    ours = "/proc/self/cwd"  # Another folder for the runner, as if on another disk.
    settings = ["dataset.held_out=shared.csv", f"warm_start.source={ours}/talks.jsonl"]
    values = build_values(client, f"{ours}/mine.csv", {}, settings)
    assert values["dataset"]["held_out"] == str(tmp_path / "shared.csv")
    kept = [Path(values[section]["source"]) for section in ("dataset", "warm_start")]
    assert [each.read_text() for each in kept] == ["mine.csv", "talks.jsonl"]
    assert set(gpu_host.uploaded_datasets.iterdir()) == set(kept)
    assert build_values(client, "/only/there.csv", {}, [])["dataset"]["source"] == "/only/there.csv"


def test_a_dashboard_refuses_a_malformed_runner_url(home):
    result = command(home, "serve", "--port", 0, ROLLBOARD_URL="ftp://127.0.0.1")
    assert (result.returncode, "not usable" in result.stderr) == (2, True)


@pytest.mark.slow
def test_an_export_streams_as_a_zip_or_says_why_not(url, proxy, client, run, tmp_path):
    def get(name):
        return httpx.get(f"{url}/downloads/{run.id}/{name}.zip", trust_env=False)

    (tmp_path / "export.zip").write_bytes(get("trained-adapter").content)
    assert unzipped(tmp_path / "export.zip") == ADAPTER
    assert get("nope").status_code == 404
    proxy.answers[f"/api/runs/{run.id}/exports/trained-adapter/README.md"] = (200, b"cut")
    with pytest.raises(RollboardError, match="has changed on the runner"):
        list(client.export_as_zip(client.exports(run.id)[0]))
    proxy.status = 502
    assert "does not answer" in get("trained-adapter").text


def test_without_a_login_the_dashboard_does_not_answer_a_proxy(url):
    answer = httpx.get(url, headers={"X-Forwarded-For": "192.0.2.1"}, trust_env=False)
    assert (answer.status_code, "ROLLBOARD_PASSWORD" in answer.text) == (403, True)


@pytest.mark.slow
def test_a_page_says_what_is_wrong_and_recovers_with_no_click(page, url, proxy, laptop, gpu_host, run):
    def comes_back_from(heading, words, repair):
        page.goto(f"{url}/run?id={run.id}")
        expect(page.locator(".rb-notice", has_text=heading)).to_contain_text(words)
        repair()
        expect(page.locator(".rb-title")).to_have_text("far away")
        expect(page.get_by_text(heading)).to_have_count(0)

    proxy.status = 503
    comes_back_from("The runner cannot be reached", "HTTP 503", proxy.__init__)
    (file := laptop.path / "token").write_text("wrong")
    comes_back_from("needs its token", "ROLLBOARD_TOKEN", lambda: file.write_text(gpu_host.token()))
    proxy.version, proxy.answers = OLDER, {"/api/inspector/store-version": UNKNOWN_ROUTE}
    comes_back_from("needs matching versions", f"is Rollboard {OLDER}, and this install is", proxy.__init__)

    proxy.version = NEWER
    page.reload()
    expect(page.locator(".rb-notice", has_text="The versions differ")).to_contain_text(NEWER)
    expect(page.locator(".rb-title")).to_have_text("far away")


@pytest.mark.slow
def test_every_page_log_and_download_works_with_no_shared_disk(page, url, run):
    visit_every_page(page, url, run)


@pytest.mark.slow
def test_an_open_page_outlives_its_runner_and_downloads_a_large_export(page, home, tmp_path_factory):
    with running_server(home, RUNNER) as runner:
        run = plant_full_run(home)
        plant_export(home, run.id, {"model.safetensors": MAX_DOWNLOAD_BYTES + 1}, "merged")
    remote = {"ROLLBOARD_URL": runner, "ROLLBOARD_TOKEN": home.token()}
    with running_server(new_home(tmp_path_factory), SERVE, **remote) as url:
        page.goto(url)
        expect(page.locator(".rb-notice")).to_contain_text("The runner cannot be reached")
        with running_server(home, RUNNER, port_of(runner)):
            expect(page.get_by_test_id("stDataFrame").first).to_contain_text("far away")
        expect(page.get_by_text("this page may be out of date")).to_be_visible()
        PlantedRun(home, name="meanwhile").train([[RIGHT, WRONG]]).store()
        with running_server(home, RUNNER, port_of(runner)):
            expect(page.get_by_test_id("stDataFrame").first).to_contain_text("meanwhile")
            expect(page.get_by_text("this page may be out of date")).to_have_count(0)

            page.goto(f"{url}/run?id={run.id}")
            page.get_by_role("tab", name="Export").click()
            with zipfile.ZipFile(download(page.get_by_role("link", name="Download ("))) as archive:
                assert [each.file_size for each in archive.filelist] == [MAX_DOWNLOAD_BYTES + 1]
                assert archive.testzip() is None
