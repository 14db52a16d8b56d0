"""`python -m support.off_loopback FOLDER`: servers on every address of a network of their own."""

import subprocess
import sys
from pathlib import Path

import httpx

from rollboard.backend.client.public import Client
from rollboard.backend.core.home import Home
from support.hosts import PASSWORD, RUNNER, SERVE, port_of, require_own_network, running_server

ADDRESS = "192.0.2.7"
EVERYWHERE = ["--host", "0.0.0.0"]


def statuses(url, path, *requests):
    return [httpx.get(url + path, headers=headers, trust_env=False).status_code for headers in requests]


def main(home):
    require_own_network()
    subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    token, named = {"Authorization": f"Bearer {home.token()}"}, {"Host": "gpu7.example"}
    page = {**named, "Origin": "http://gpu7.example"}

    with running_server(home, [*RUNNER, *EVERYWHERE]) as local:
        url = f"http://{ADDRESS}:{port_of(local)}"
        with Client(url, home.token()) as client:
            assert client.runs() == []
        assert statuses(url, "/api/runs", token | named, named, token | page) == [200, 401, 400]
    assert "without TLS" in (home.path / "server.log").read_text()

    with running_server(home, [*RUNNER, *EVERYWHERE], ROLLBOARD_ALLOWED_HOSTS="gpu8.example") as local:
        url = f"http://{ADDRESS}:{port_of(local)}"
        assert statuses(url, "/api/health", {}, {"Host": "gpu8.example"}, named) == [200, 200, 400]

    with running_server(home, [*SERVE, *EVERYWHERE], ROLLBOARD_PASSWORD=PASSWORD) as local:
        url = f"http://{ADDRESS}:{port_of(local)}"
        assert statuses(url, "/launch", {"Accept": "text/html"}, {}, named) == [303, 401, 400]
        assert statuses(url, "/api/runs", token, {}) == [200, 401]
        with httpx.Client(base_url=url, trust_env=False) as browser:
            assert browser.post("/login", data={"password": PASSWORD}).status_code == 303
            assert browser.get("/launch").status_code == 200


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
