"""Which secrets may be sent to which servers."""

import stat
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from support.hosts import http_server, new_home
from websockets.sync.server import serve

from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.environment import ConnectionTrouble
from rollboard.backend.envs.openenv.client import Endpoint, OpenEnvSession
from rollboard.backend.envs.openenv.metadata import fetch_description
from rollboard.backend.integrations.export.privacy import censor_for
from rollboard.backend.rollouts.policies.server import ServerPolicy
from rollboard.backend.rollouts.sessions.access import load_token
from rollboard.backend.server.admission.resolve import resolve_spec
from rollboard.backend.server.api.servers import private_runner

HUB_TOKEN = f"hf_{'a' * 34}"
OWN = ["ROLLBOARD_TOKEN", "ROLLBOARD_PASSWORD", "ROLLBOARD_OIDC_CLIENT_SECRET"]
EXPERT = {"kind": "eval", "task": "bank", "evaluation": {"policies": ["expert"]}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return new_home(tmp_path_factory)


@pytest.fixture(scope="module")
def client(home):
    with private_runner(home) as url, InspectorClient(url, home.token()) as client:
        yield client


@pytest.fixture
def listener():
    """A server's URL, and the Authorization header of each request that it got."""
    heard = []
    with http_server(
        lambda request, _: heard.append(request.headers["Authorization"]) or (404, {}, b"")
    ) as url:
        yield url, heard


@pytest.mark.parametrize("variable", [*OWN, "ROLLBOARD_OIDC_USERS"])
def test_a_spec_cannot_name_the_runners_own_secrets(client, listener, monkeypatch, variable):
    url, heard = listener
    monkeypatch.setenv(variable, "kept at home")
    monkeypatch.setenv("A_COPY", "kept at home")
    for name in [variable, "A_COPY"] if variable in OWN else [variable]:
        with pytest.raises(BadInput, match=r"^endpoint_token_variable: .* never sent"):
            client.preflight({"task": url, "endpoint_token_variable": name})
        with pytest.raises(BadInput, match=r"^evaluation\.api_key_variable: .* never sent"):
            client.submit({**EXPERT, "evaluation": {"policies": [url], "api_key_variable": name}})
    assert heard == [] and client.runs() == []


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"HF_TOKEN": "any shape"}, "HF_TOKEN"),
        ({"HUGGING_FACE_HUB_TOKEN": "any shape"}, "HUGGING_FACE_HUB_TOKEN"),
        ({"HUGGINGFACEHUB_API_TOKEN": "any shape"}, "HUGGINGFACEHUB_API_TOKEN"),
        ({"HF_TOKEN": " any shape\n", "A_COPY": "any shape"}, "A_COPY"),
        ({"ANOTHER": HUB_TOKEN}, "ANOTHER"),
        ({"A_COPY": "from a login"}, "A_COPY"),
    ],
)
def test_a_hub_token_goes_to_no_other_server(client, listener, monkeypatch, tmp_path, variables, named):
    url, heard = listener
    (tmp_path / "token").write_text("from a login\n")
    monkeypatch.delenv("HF_TOKEN_PATH", raising=False)
    for name, value in {**variables, "HF_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    token = variables[named].strip()
    on_a_server = {**EXPERT, "evaluation": {"policies": [f"{url}#model"], "api_key_variable": named}}
    for attempt in (
        lambda: client.submit({**EXPERT, "endpoint": url, "endpoint_token_variable": named}),
        lambda: client.overview({"task": url, "endpoint_token_variable": named}),
        lambda: client.change_token(url, f"Bearer {token}"),
        lambda: client.submit(on_a_server),
        lambda: ServerPolicy(url, token, resolve_spec(on_a_server).sampling),
    ):
        with pytest.raises(BadInput, match="only to Hugging Face") as refusal:
            attempt()
        assert token not in str(refusal.value)
    assert heard == []


def test_a_hub_token_that_an_earlier_release_saved_is_not_sent(client, home, listener):
    url, heard = listener
    client.change_token(url, "its own")
    (home.endpoint_folder(url) / "token").write_text(HUB_TOKEN)
    with pytest.raises(BadInput, match="only to Hugging Face"):
        client.overview({"task": url})
    assert heard == []


def test_a_pasted_token_is_kept_private_and_is_never_the_runners(client, home, dead_url):
    with pytest.raises(BadInput, match="never sent"):
        client.change_token(dead_url, home.token())
    client.change_token(dead_url, "its own")
    (file := home.endpoint_folder(dead_url) / "token").chmod(0o644)
    assert (load_token(home, dead_url), stat.S_IMODE(file.stat().st_mode)) == ("its own", 0o600)


def test_a_hub_token_is_accepted_only_for_hugging_face_hosts():
    """Making an Endpoint connects to nothing."""
    for url in (
        "ada-env.hf.space",
        "huggingface.co/spaces/ada/env",
        "wss://ADA-env.hf.space/ws",
        "https://router.huggingface.co/v1",
        "https://x1.us-east-1.aws.endpoints.huggingface.cloud/v1",
    ):
        assert Endpoint(url, HUB_TOKEN).headers == {"Authorization": f"Bearer {HUB_TOKEN}"}
    for url in (
        "http://ada-env.hf.space",
        "https://hf.space.other.example",
        "https://not-hf.space",
        "https://other.example/ada.hf.space",
        "https://other.example\\.hf.space",
        "https://other.example/huggingface.co/spaces/ada/env",
    ):
        with pytest.raises(BadInput, match="only to Hugging Face"):
            Endpoint(url, HUB_TOKEN)


@contextmanager
def redirecting_to(target, heard):
    def redirect(connection, request):
        heard.append(request.headers.get("Authorization"))
        response = connection.respond(307, "")
        response.headers["Location"] = target.replace("http", "ws" if request.path == "/ws" else "http")
        return response

    with serve(None, "127.0.0.1", 0, process_request=redirect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def test_no_token_follows_a_redirect(listener):
    (target, heard_there), heard_first = listener, []
    with redirecting_to(target, heard_first) as url:
        endpoint = Endpoint(url, "its own")
        fetch_description(endpoint)
        with suppress(ConnectionTrouble), closing(OpenEnvSession(endpoint)):
            pass
    assert set(heard_first) == {"Bearer its own"}
    assert set(heard_there) <= {None}


def test_a_model_card_withholds_every_secret(home, monkeypatch):
    names = ["ROLLBOARD_OIDC_CLIENT_SECRET", "HUGGING_FACE_HUB_TOKEN"]  # No job is given the password.
    secrets = {name: f"value of {name.lower()}" for name in names}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    censor = censor_for(resolve_spec(EXPERT), home, "acme/tiny")
    shown = censor(" ".join([*secrets.values(), home.token()]))
    assert shown == "$ROLLBOARD_OIDC_CLIENT_SECRET [withheld] [withheld]"
