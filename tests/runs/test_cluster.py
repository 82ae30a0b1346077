import os
import socket

import jax
import pytest

from ascendjax.runs.pool.cluster import Cluster
from tests.support import in_a_fresh_process, refused

JOIN_A_CLUSTER_OF_ONE = """
import jax
from ascendjax.runs.pool.cluster import Cluster, Share

before = dict(jax.config.values)
with Cluster(False, {address!r}, processes=1, process_index=0).share() as share:
    assert share == Share(process_index=0, processes=1)
    assert jax.distributed.is_initialized()
assert not jax.distributed.is_initialized()
assert dict(jax.config.values) == before
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_joining_leaves_the_settings_of_jax_as_they_were(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    in_a_fresh_process(JOIN_A_CLUSTER_OF_ONE.format(address=free_address()), JAX_PLATFORMS="cpu")


def test_failing_to_join_leaves_them_too():
    # Once its backends have started, JAX refuses to join.
    jax.devices()
    before = dict(jax.config.values)
    cluster = Cluster(False, free_address(), processes=1, process_index=0)
    with refused("cannot join the other processes"), cluster.share():
        pass
    assert dict(jax.config.values) == before
