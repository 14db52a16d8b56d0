"""`python -m support.ray_cluster RAY [PYTEST FLAGS]`: the executors' contract, and more, on two Ray nodes.

Ray's dashboard asks cloud metadata addresses as it starts, so this runs only with no network but loopback.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

from support.hosts import require_own_network
from support.processes import REPOSITORY, wait_until

# No other program shares this network, so no port can be taken.
HEAD, DASHBOARD = "127.0.0.1:6379", "http://127.0.0.1:8265"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_JOB_START_TIMEOUT_SECONDS": "25",
    "RAY_AUTH_MODE": "disabled",
}


def end_tree(process):
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        with suppress(psutil.Error):
            each.kill()
    process.wait()


def living_nodes():
    with suppress(httpx.HTTPError, KeyError, ValueError):
        nodes = httpx.get(f"{DASHBOARD}/api/v0/nodes").json()["data"]["result"]["result"]
        return sum(each["state"] == "ALIVE" for each in nodes)
    return 0


def main(ray, *flags):
    require_own_network()
    variables = os.environ | _SETTINGS | {"PATH": f"{Path(ray).parent}:{os.environ['PATH']}"}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))
        head = ["--head", "--port=6379", f"--temp-dir={folder}", "--disable-usage-stats"]
        for count, role in enumerate(
            [head, [f"--address={HEAD}", "--dashboard-agent-listen-port=52366"]], start=1
        ):
            common = [
                "--block",
                "--num-cpus=1",
                "--node-ip-address=127.0.0.1",
                "--object-store-memory=100000000",
            ]
            node = subprocess.Popen([ray, "start", *role, *common], env=variables)
            stack.callback(end_tree, node)
            wait_until(lambda count=count: living_nodes() == count, 240)
        files = ["tests/integration/test_executors.py", "tests/support/ray_checks.py"]
        program = [sys.executable, "-m", "pytest", "-q", "-rP", "--tb=short", "-m", "", *files, *flags]
        (packages,) = Path(ray).parents[1].glob("lib/python3*/site-packages")
        given = {"TEST_RAY_ADDRESS": DASHBOARD, "TEST_RAY_PACKAGES": str(packages)}
        return subprocess.call(program, cwd=REPOSITORY, env=os.environ | given)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
