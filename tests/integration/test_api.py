"""How the API and its client handle bad input, missing things and non-finite numbers."""

import httpx
import pytest
from support.planted import PlantedRun
from support.processes import strict_json

from rollboard.backend.client.public import Client
from rollboard.backend.core.errors import BadInput, NotFound, RunnerUnreachable

EXPERT = {"kind": "eval", "task": "bank", "evaluation": {"policies": ["expert"], "episodes": 3}}


@pytest.fixture
def http(client, home):
    headers = {"Authorization": f"Bearer {home.token()}"}
    with httpx.Client(base_url=f"{client.url}/api", headers=headers, trust_env=False) as http:
        yield http


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({}, "task"),
        ({"task": "chess"}, "task"),
        ({"task": "bank", "grpo": {"beta": -1}}, "grpo.beta"),
        ({"task": "bank", "grpo": {"prompts_per_step": 136}}, "grpo.prompts_per_step"),
        ({"task": "bank", "model": "/no/such/folder"}, "model"),
        ({"task": "bank", "model": "~nobody-here/" + "x" * 400}, "model"),
        ({"task": "bank", "endpoint_token_variable": "hf_pasted"}, "endpoint_token_variable"),
        ({"task": "bank", "compute": {"device": "cpu", "dtype": "fp16"}}, "compute"),
        ({**EXPERT, "evaluation": {"policies": ["exprt"]}}, "evaluation.policies"),
        ({**EXPERT, "evaluation": {"policies": ["trained"]}}, "evaluation.policies"),
        ({**EXPERT, "evaluation": {"policies": ["two words"]}}, "evaluation.policies"),
    ],
)
def test_a_bad_spec_is_refused_before_it_is_queued(client, values, field):
    with pytest.raises(BadInput, match=f"^{field}: ") as refusal:
        client.submit(values)
    assert "hf_pasted" not in str(refusal.value)
    assert client.runs() == []


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        "{",
        "[" * 100_000,
        '{"task": "\\ud800"}',
        '{"task": "bank", "\\ud800": 1}',
        '{"task": "bank", "name": "\\ud800"}',
        '{"task": "bank", "epochs": NaN}',
        " " * 2**21,
    ],
    ids=lambda body: body[:30],
)
def test_a_malformed_body_is_a_client_error(http, body):
    response = http.post("/runs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 413, 422)
    assert response.json()["detail"]


def test_an_unknown_run_or_episode_raises_not_found(client):
    for call in (client.run, client.stop, client.metrics, client.log, client.episodes):
        for name in ("nope", "../health", "..", "a?b#c", ""):
            with pytest.raises(NotFound):
                call(name)
    with pytest.raises(NotFound):
        client.episode(7)


def test_non_finite_metrics_are_strict_json_and_raise_an_alert(client, http, home):
    run = PlantedRun(home)
    for step, value in enumerate([0.5, "nan", "inf", "-inf"], start=1):
        run.reporter.metrics(step, {"kl": float(value)})
    run.store()
    assert strict_json(http.get(f"/runs/{run.id}/metrics").text) == {
        "kl": [[1, 0.5], [2, "NaN"], [3, "Infinity"], [4, "-Infinity"]]
    }
    assert client.metrics(run.id)["kl"][2] == (3, float("inf"))
    assert [(alert.code, alert.step) for alert in client.run(run.id).alerts] == [("non_finite", 2)]


def test_the_client_names_a_wrong_token_and_a_dead_runner(client, dead_url):
    with Client(client.url, "wrong") as stranger, pytest.raises(BadInput, match="ROLLBOARD_TOKEN"):
        stranger.runs()
    with Client(dead_url, "any") as lonely, pytest.raises(RunnerUnreachable, match=dead_url):
        lonely.runs()


@pytest.mark.parametrize("url", ["http://127.0.0.1:99999", "ftp://127.0.0.1", "http://", "http://host:port"])
def test_an_unusable_runner_url_is_refused(url):
    with pytest.raises(BadInput, match="not usable"):
        Client(url, "any")
