"""Data and assertions that several test packages share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tilings.layers import read_layers

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
BF16 = np.dtype(ml_dtypes.bfloat16)


def refused(pattern):
    return pytest.raises(aj.AscendError, match=pattern)


def bits(array):
    array = np.asarray(array)
    return array.view(f"u{array.itemsize}")


def assert_same_bits(actual, expected):
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(bits(actual), bits(expected))


def random_bits(shape, dtype, seed=0):
    """Any bit patterns, NaNs and subnormals among them."""
    dtype = np.dtype(dtype)
    octets = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(octets, dtype).reshape(shape).copy()


def every_pattern(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def published_examples(*apis):
    """The vendor's printed examples, with the corrected value wherever the print is wrong."""
    path = ROOT.parent / "shared" / "data" / "published_examples.json"
    if not path.exists():
        pytest.skip("the vendor's printed examples are not distributed with this project")
    examples = json.loads(path.read_text(encoding="utf-8"))["examples"]
    found = [e | {"right": e.get("model", e["expected"])} for e in examples if e["api"] in apis]
    assert found
    return found


def published_tiling():
    return aj.TConv3DApiTiling(**json.loads((DATA / "published_tiling.json").read_text())["fields"])


def workloads():
    return [layer.problem for layer in read_layers(ROOT / "experiments" / "workloads.json")]


only_on_a_cpu = pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="an accelerator's convolution adds in its own order"
)


def in_a_fresh_process(code, **environment):
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, cwd=ROOT, check=True)


def flax_or_skip():
    """Return `flax.nnx`. It uses JAX's private names, so it may not load with the newest JAX."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)
