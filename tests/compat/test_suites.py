"""The suites' extras, in a venv of their own: they bring many packages, and one needs a C compiler."""

import sys

import pytest
from e2e.test_packaging import checkout, run  # noqa: F401

from compat.test_camel import run_tests

pytestmark = pytest.mark.slow


def test_the_real_packages_give_the_same_rewards(checkout, tmp_path):  # noqa: F811
    run(sys.executable, "-m", "venv", tmp_path)
    extras = f"{checkout}[textarena,reasoning-gym,verifiers]"
    run(tmp_path / "bin/pip", "install", "--no-compile", extras, "pytest", "hypothesis")
    run_tests(tmp_path / "bin/python", "tests/support/suite_checks.py")
    run_tests(tmp_path / "bin/python", "tests/support/verifiers_checks.py")
