"""Test settings, here so that they also reach the docstring examples."""

import os

# If the TPU library is installed, it would otherwise ask a cloud metadata address.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"

import hypothesis
import threadpoolctl
from beartype import beartype
from jaxtyping import jaxtyped

from ascendjax.conv.forward import executor

# Shape annotations are enforced on the jitted bodies; public functions refuse bad input themselves.
# jaxtyping's import hook would do this too, but it fails on Python 3.15.
executor.tiled_conv = jaxtyped(executor.tiled_conv, typechecker=beartype)

# Tests run in several processes, where BLAS's idle threads would spin on each other's cores.
threadpoolctl.threadpool_limits(1)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
