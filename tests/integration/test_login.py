"""The dashboard's login, on real servers."""

import re
import ssl
import subprocess
import time

import httpx
import pytest
from playwright.sync_api import expect
from starlette.requests import HTTPConnection
from starlette.responses import Response
from support.browser import APP, guarded_page, open_page, press
from support.hosts import PASSWORD, SERVE, new_home, port_of, running_server, tunnel
from support.mock_provider import ADA, CLIENT_ID, CLIENT_SECRET, Provider, new_key
from support.planted import PlantedRun
from support.processes import REPOSITORY, command, read_files
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from rollboard.backend.core.errors import BadInput
from rollboard.backend.server.auth import login, sessions
from rollboard.backend.server.auth.gate import MAX_FORM_BYTES, MAX_UPLOAD_BYTES
from rollboard.backend.server.auth.settings import load_login_settings

AS_A_PAGE = {"Accept": "text/html"}
OIDC = {
    "ROLLBOARD_OIDC_ISSUER": "https://id.example.org",
    "ROLLBOARD_OIDC_CLIENT_ID": CLIENT_ID,
    "ROLLBOARD_OIDC_USERS": "ada@example.org",
}


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return new_home(tmp_path_factory)


@pytest.fixture(scope="module")
def running_provider():
    with Provider().running() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    yield running_provider
    running_provider.reset()


@pytest.fixture(scope="module")
def url(own_home, running_provider):
    variables = running_provider.variables("ada@example.org, @lab.example.org,sub:Seven")
    variables |= {"ROLLBOARD_PASSWORD": PASSWORD, "ROLLBOARD_ALLOWED_HOSTS": "board.example.org"}
    with running_server(own_home, SERVE, **variables) as url:
        yield url
    written = b"".join(read_files(own_home.path).values())
    assert PASSWORD.encode() not in written and CLIENT_SECRET.encode() not in written


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False) as http:
        yield http


def sign_in(http, guess=PASSWORD, wanted="/", **headers):
    return http.post("/login", data={"password": guess, "next": wanted}, headers=headers)


def sign_in_at_provider(http):
    return http.post("/login/provider", data={"next": "/_stcore/health"}, follow_redirects=True)


def is_signed_in(http):
    return http.get("/_stcore/host-config").is_success


def page_socket(http, **options):
    cookie = "; ".join(f"{name}={value}" for name, value in http.cookies.items())
    address = f"ws://127.0.0.1:{port_of(http.base_url)}/_stcore/stream"
    return connect(address, additional_headers={"Cookie": cookie}, proxy=None, **options)


@pytest.mark.parametrize(
    ("host", "variables", "words"),
    [
        ("0.0.0.0", {}, "ROLLBOARD_PASSWORD"),
        ("::", {}, "ROLLBOARD_PASSWORD"),
        (None, {}, "ROLLBOARD_PASSWORD"),
        ("127.0.0.1", {"ROLLBOARD_ALLOWED_HOSTS": "board.example.org"}, "needs a login"),
        ("127.0.0.1", {"ROLLBOARD_ALLOWED_HOSTS": "https://board.example.org"}, "no scheme"),
        ("127.0.0.1", {"ROLLBOARD_ALLOWED_HOSTS": "*"}, "wildcard"),
        ("127.0.0.1", {"ROLLBOARD_PASSWORD": ""}, "at least 8"),
        ("127.0.0.1", {"ROLLBOARD_PASSWORD": "short"}, "at least 8"),
        ("127.0.0.1", {"ROLLBOARD_OIDC_CLIENT_SECRET": "alone"}, "ROLLBOARD_OIDC_ISSUER"),
        ("127.0.0.1", {**OIDC, "ROLLBOARD_OIDC_CLIENT_ID": ""}, "ROLLBOARD_OIDC_CLIENT_ID"),
        ("127.0.0.1", {**OIDC, "ROLLBOARD_OIDC_ISSUER": "http://id.example.org"}, "https URL"),
        *(("127.0.0.1", {**OIDC, "ROLLBOARD_OIDC_USERS": each}, "who may") for each in ("", "*", "ada", "@")),
    ],
)
def test_unsafe_or_partial_settings_are_refused(monkeypatch, host, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=words):
        load_login_settings(host)


def test_single_sign_on_names_its_extra(monkeypatch):
    for name, value in OIDC.items():
        monkeypatch.setenv(name, value)
    assert load_login_settings("0.0.0.0").oidc.users == ("ada@example.org",)
    monkeypatch.setattr("rollboard.backend.server.auth.settings.find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"rollboard\[oidc\]"):
        load_login_settings("0.0.0.0")


def test_plain_streamlit_refuses_to_start_off_loopback_too(home):
    result = command(home, "--server.address=0.0.0.0", program=APP, cwd=REPOSITORY)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "ROLLBOARD_PASSWORD" in result.stderr


def test_nothing_but_the_login_and_health_is_served_to_a_stranger(http, own_home):
    assert http.get("/api/health").is_success
    paths = "/ /run /_stcore/health /_stcore/host-config /_stcore/metrics /media/a.png /favicon.png /api"
    paths += " /_stcore/upload_file/a/b /component/a/b /downloads/a/b.zip /loginx /api/a%0Ab /auth/login"
    for path in paths.split():
        for method in ("GET", "POST", "PUT"):
            claims = {"Rollboard-User": "ada", "Authorization": f"Bearer {own_home.token()}"}
            assert http.request(method, path, headers=claims).status_code == 401, path
    assert http.get("/login/%2E%2E/_stcore/health").status_code == 404
    with pytest.raises(InvalidStatus, match="403"), page_socket(http):
        pass
    sent_away = http.get("/run?id=a&tab=Log", headers=AS_A_PAGE)
    assert httpx.URL(sent_away.headers["Location"]).params["next"] == "/run?id=a&tab=Log"


def test_the_password_opens_the_pages_and_not_the_api(http):
    assert sign_in(http, "wrong", **{"X-Forwarded-For": "192.0.2.1"}).status_code == 401
    assert not is_signed_in(http)
    cookie = sign_in(http).headers["Set-Cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie and "secure" not in cookie.partition(";")[2]
    assert http.get("/run").headers["X-Frame-Options"] == "SAMEORIGIN"
    assert http.get("/api/runs").status_code == 401
    ((name, value),) = [each for each in http.cookies.items() if each[0].startswith("rollboard")]
    for forged in (f"x{value}", value.rpartition(".")[0], "...", "1"):
        assert http.get("/run", headers={"Cookie": f"{name}={forged}"}).status_code == 401


def test_behind_a_tls_proxy_the_cookie_is_secure_and_the_socket_opens(http):
    public = "https://board.example.org"
    cookie = sign_in(http, Origin=public).headers["Set-Cookie"]
    assert "; Secure" in cookie
    with page_socket(http, origin=public) as opened:
        assert opened.ping().wait(60)


def test_another_sites_page_can_do_nothing_with_the_cookie(http):
    sign_in(http)
    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        assert http.post("/login/out", headers={"Origin": origin}).status_code == 403
        assert sign_in(http, Origin=origin).status_code == 403
        with pytest.raises(InvalidStatus, match="403"), page_socket(http, origin=origin):
            pass
    assert is_signed_in(http)


@pytest.mark.parametrize(
    "wanted", ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example", "/login"]
)
def test_signing_in_leads_only_to_this_server(http, wanted):
    assert sign_in(http, wanted=wanted).headers["Location"] == "/"


def test_the_login_page_escapes_html(http):
    assert "<script" not in http.get("/login", params={"next": '/"><script>'}).text


def test_bodies_are_limited(http):
    assert http.post("/login", content=b"x" * (MAX_FORM_BYTES + 1)).status_code == 413
    assert http.post("/login", content=iter([b"x" * (MAX_FORM_BYTES + 1)])).status_code == 413
    sign_in(http)
    assert http.put("/_stcore/upload_file/a/b", content=bytes(MAX_UPLOAD_BYTES + 1)).status_code == 413


def test_signing_out_ends_an_open_socket_and_any_copy_of_the_cookie(http):
    sign_in(http)
    copy = httpx.Cookies(dict(http.cookies))
    with page_socket(http) as opened:
        http.post("/login/out")
        opened.send(b"")
        with pytest.raises(ConnectionClosed, match="1008"):
            opened.recv(60)
    assert not http.cookies
    http.cookies = copy
    assert not is_signed_in(http)


def test_guessing_locks_out_the_guesser_alone(http):
    guesser = {"X-Forwarded-For": "192.0.2.2"}
    statuses = [sign_in(http, f"guess {number}", **guesser).status_code for number in range(6)]
    assert statuses == [401] * 5 + [429]
    assert int(sign_in(http, **guesser).headers["Retry-After"]) > 0 and not is_signed_in(http)
    assert sign_in(http).status_code == 303


def test_guesses_from_many_addresses_are_limited_and_the_lockout_expires(monkeypatch):
    monkeypatch.setattr(login, "time", clock := Clock())
    lock = login.Password(PASSWORD)
    for address in range(login.MAX_GUESSES_OVERALL):
        assert lock.seconds_to_wait(str(address)) == 0 and not lock.accepts("guess", str(address))
    assert lock.seconds_to_wait("new") == login.WINDOW_SECONDS
    clock.now += login.WINDOW_SECONDS
    assert lock.seconds_to_wait("new") == 0


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now


def test_a_session_expires(monkeypatch):
    known, response = sessions.Sessions(), Response()
    scope = {"type": "http", "server": ("127.0.0.1", 1), "headers": []}
    known.begin(HTTPConnection(scope), response, "ada", "http://localhost")
    cookie = response.headers["Set-Cookie"].partition(";")[0].encode()
    visit = HTTPConnection({**scope, "headers": [(b"cookie", cookie)]})
    session = known.find(visit)
    assert session.user == "ada"
    monkeypatch.setattr(time, "time", lambda: session.ends_at + 1)
    assert known.find(visit) is None and not known.is_open(session)


@pytest.mark.parametrize(
    ("claims", "userinfo"),
    [
        (ADA, {}),
        ({**ADA, "email": "bob@lab.example.org"}, {}),
        ({"sub": "Seven"}, {}),
        ({"sub": "1"}, ADA),
    ],
)
def test_the_provider_signs_in_those_on_the_list(http, provider, claims, userinfo):
    provider.claims, provider.userinfo = claims, userinfo
    assert sign_in_at_provider(http).url.path == "/_stcore/health"
    assert is_signed_in(http)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"claims": {**ADA, "email": "eve@example.org"}}, "eve@example.org may not"),
        ({"claims": {**ADA, "email": "eve@notlab.example.org"}}, "may not"),
        ({"claims": {**ADA, "email_verified": False}}, "add sub:1"),
        ({"claims": {**ADA, "email": "sub:seven"}}, "add sub:1"),
        ({"claims": {"sub": "seven"}}, "add sub:seven"),
        ({"claims": {"sub": "2"}, "userinfo": ADA}, "add sub:2"),
        ({"claims": {**ADA, "aud": "another", "azp": CLIENT_ID}}, "aud"),
        ({"claims": {**ADA, "iss": "https://other.example"}}, "iss"),
        ({"claims": {**ADA, "nonce": "another"}}, "nonce"),
        ({"claims": {**ADA, "exp": 1}}, "expired"),
        ({"key": new_key()}, "signature"),
        ({"key": None}, "none"),
        ({"refuses": True}, "&lt;b&gt;access_denied"),
    ],
)
def test_anything_else_from_the_provider_is_refused(http, provider, changes, words):
    vars(provider).update(changes)
    answer = sign_in_at_provider(http)
    assert answer.status_code in (403, 502) and not is_signed_in(http)
    assert words in re.search(r'role="alert">(.*?)</p>', answer.text, re.DOTALL)[1]


def test_a_sign_in_ends_once_and_in_the_browser_that_began_it(http, provider):
    def callback_url(browser):
        return browser.get(browser.post("/login/provider").headers["Location"]).headers["Location"]

    with httpx.Client(base_url=http.base_url, trust_env=False) as other:
        others = callback_url(other)
    assert http.get(others).status_code == 400
    own = callback_url(http)
    assert http.get(others).status_code == 400 and not is_signed_in(http)
    assert [http.get(own).status_code for _ in range(2)] == [303, 400]


def test_a_provider_that_is_down_is_named_and_the_password_still_works(http, provider):
    callback_url = http.get(http.post("/login/provider").headers["Location"]).headers["Location"]
    provider.is_down = True
    answer = http.get(callback_url)
    assert answer.status_code == 502 and "127.0.0.1 gave no usable answer" in answer.text
    assert sign_in(http).status_code == 303


def enter_password(page, guess=PASSWORD):
    page.get_by_label("Password").fill(guess)
    page.get_by_role("button", name="Sign in").click()


@pytest.mark.slow
def test_in_a_browser_through_a_tunnel(url, own_home, provider):
    run = PlantedRun(own_home, name="behind the login")
    with tunnel(url) as port, guarded_page() as page:
        link = f"http://127.0.0.1:{port}/run?id={run.id}"
        page.goto(link)
        enter_password(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("That is not the password.")
        page.get_by_role("button", name="Continue with").click()
        expect(page.locator(".rb-title")).to_have_text("behind the login")

        with page.expect_popup() as opened:
            page.evaluate("open(location.href)")
        second = opened.value
        expect(second.locator(".rb-title")).to_have_text("behind the login")

        page.get_by_role("link", name="Sign out").click()
        expect(page.get_by_text("Signed in as Ada@example.org")).to_be_visible()
        press(page, "Sign out")
        for tab in (page, second):
            expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(link)
        enter_password(page)
        expect(page.locator(".rb-title")).to_have_text("behind the login")


@pytest.mark.slow
def test_a_restart_signs_out_an_open_tab_and_its_deep_link(home):
    with guarded_page() as page:
        with running_server(home, SERVE, ROLLBOARD_PASSWORD=PASSWORD) as url:
            page.goto(f"{url}/launch?task=maze")
            enter_password(page)
            expect(page.locator(".rb-title")).to_have_text("New run")
        with running_server(home, SERVE, port_of(url), ROLLBOARD_PASSWORD=PASSWORD):
            enter_password(page)
            expect(page.locator(".rb-title")).to_have_text("New run")
            assert page.url == f"{url}/launch?task=maze"


@pytest.mark.slow
def test_in_a_browser_over_tls_with_an_upload(url, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    (tmp_path / "task.yaml").write_text("definition: {}")
    with tunnel(url, tls) as port, open_page(ignore_https_errors=True) as page:
        page.goto(f"https://localhost:{port}/endpoint")
        enter_password(page)
        press(page, "Options")
        with page.expect_response("**/upload_file/**") as upload:
            page.locator("input[type=file]").set_input_files(tmp_path / "task.yaml")
        assert upload.value.ok
        (cookie,) = [each for each in page.context.cookies() if each["name"].startswith("rollboard")]
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
