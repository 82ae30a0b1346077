import jax
import ml_dtypes
import numpy as np
import pytest

from ascendjax.core.fusion import all_finite


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_all_finite_finds_one_special_value_of_either_sign(dtype):
    check, largest = jax.jit(all_finite), ml_dtypes.finfo(dtype).max
    x = np.resize(np.array([largest, -largest, 0.0, -0.0, 1.0], dtype), (2, 3, 37))
    assert check(x)
    for special in (np.inf, -np.inf, np.nan, -np.nan):
        for place in (0, 100, x.size - 1):
            spoiled = x.copy()
            spoiled.flat[place] = special
            assert not check(spoiled)
