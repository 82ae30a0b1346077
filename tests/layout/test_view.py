import numpy as np
import pytest

import ascendjax as aj
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from tests.reference import layouts


@pytest.mark.parametrize("name", ["NDC1HWC0", "FRACTAL_Z_3D", "NDHWC", "NCDHW"])
@pytest.mark.parametrize("most", [7, 100, 10**6])
def test_pieces_follow_the_index_law(name, most):
    logical = np.arange(1, 1 + 18 * 37 * 12, dtype="int16").reshape(18, 37, 2, 2, 3)
    stored = layouts.pad_hw(logical) if name == "NCDHW" else layouts.store(logical, name)
    storage = StoredTensor(aj.DataFormat[name], (), logical.shape, logical.dtype, pads_hw=True)
    view, copy = TensorView(stored, storage), TensorView(np.zeros_like(stored), storage)
    for box in view.boxes(most):
        assert view[box].size <= most
        assert np.array_equal(view[box], logical[box])
        copy[box] = logical[box]
    assert np.array_equal(copy.stored, stored)
    assert np.array_equal(view.take(np.argwhere(logical)), logical.ravel())
