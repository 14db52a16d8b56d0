"""The Ray executor against a real cluster, installed in a venv of its own."""

import os
import subprocess
import sys

import pytest
from support.hosts import in_own_network

RAY = "ray[default]==2.61.0"


@pytest.mark.slow
def test_on_a_cluster_of_two_nodes(tmp_path):
    if not (ray := os.environ.get("TEST_RAY_PROGRAM")):
        subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
        subprocess.run([tmp_path / "bin" / "pip", "install", "-q", RAY], check=True)
        ray = tmp_path / "bin" / "ray"
    assert "13 passed" in in_own_network("ray_cluster", ray)
