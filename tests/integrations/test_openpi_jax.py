"""Runs the JAX cases in a process of their own, as JAX's threads could hang a later test's fork."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")
def test_the_cases_in_a_compiled_loop():
    cases = map(Path(__file__).with_name, ["jax_cases.py", "with_adapter_cases.py"])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *cases]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
