"""Test settings, here so that they also reach the docstring examples."""

import hypothesis
from jaxtyping import install_import_hook

# Shape annotations are enforced on the jitted bodies; public functions refuse bad input themselves.
install_import_hook(["ascendjax.conv.executor", "ascendjax.conv.wide"], "beartype.beartype")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
