"""The number of devices is fixed when JAX starts, so the tests of sharding get a process."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_on_four_devices():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/sharded.py"]
    subprocess.run(command, env=env, cwd=ROOT, check=True)
