"""The settings of all tests. They are here so that they also reach the docstring examples."""

import contextlib
import gc
import os

# If the TPU library is installed, it would otherwise ask a cloud metadata address.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"

import hypothesis
import jax
import pytest
import threadpoolctl
from jaxtyping import jaxtyped

from ascendjax.conv.engines.tiled import executor

# The tiled engine's shape annotations are enforced; public functions refuse bad input themselves.
# jaxtyping's import hook would do this too, but it fails on Python 3.15.
# `experiments.accelerator` runs where beartype is not installed.
with contextlib.suppress(ImportError):
    from beartype import beartype

    executor.tiled_conv = jaxtyped(executor.tiled_conv, typechecker=beartype)

# Tests run in several processes, where BLAS's idle threads would spin on each other's cores.
threadpoolctl.threadpool_limits(1)
# Tracing makes many small objects, and by default every 700 of them start a collection.
gc.set_threshold(50_000)
# Users may set this, and only some shapes reach each broadcast, so every test runs under it.
jax.config.update("jax_numpy_rank_promotion", "raise")

# Every run draws the same examples, and compiling one may take any time.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    """Add the option that turns the compiler's optimisations back on."""
    parser.addoption(
        "--full-compile",
        action="store_true",
        help="compile as users do; otherwise the same programs get quickly made machine code",
    )


def pytest_configure(config):
    """Compile quickly: most programs run once, so optimising them costs more than it saves."""
    if config.getoption("--full-compile"):
        return
    flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
    if jax.__version_info__[:2] == (0, 10):
        # Its older code generator takes half as long. Later releases lack it.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()


@pytest.fixture
def full_compile(request):
    """Skip the test unless programs are compiled as users compile them."""
    if not request.config.getoption("--full-compile"):
        pytest.skip("needs --full-compile: quickly made code rewrites bfloat16 NaNs")
