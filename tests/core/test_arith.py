import math

import jax.numpy as jnp
from hypothesis import given
from hypothesis import strategies as st

from ascendjax.core.arith import CEILING, product, total

sizes = st.integers(0, 30).flatmap(lambda bits: st.integers(2**bits // 2, 2**bits))


@given(st.lists(sizes, min_size=2, max_size=4))
def test_arrays_are_exact_up_to_the_ceiling_and_ints_beyond_it(values):
    mixed = [*map(jnp.int32, values[1:]), values[0]]
    assert (product(*values), total(*values)) == (math.prod(values), sum(values))
    assert product(*mixed) == min(math.prod(values), CEILING)
    assert total(*mixed) == min(sum(values), CEILING)
