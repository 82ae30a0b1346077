import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.boxes import boxes
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from tests.reference import layouts
from tests.support import random_bits


@pytest.mark.parametrize("seed", range(12))
def test_the_index_law_at_every_position(seed):
    rng = np.random.default_rng(seed)
    groups, co, ci = (int(rng.choice(sizes)) for sizes in ([2, 3, 7, 24], *[[1, 2, 3, 8, 20]] * 2))
    dtype, c0 = [("float16", 16), ("float32", 8)][seed % 2]
    weight = random_bits((groups * co, ci, 2, 1, 3), dtype)
    expected, dirty = (layouts.store_weight(weight, groups, c0, fill) for fill in (0, 9))
    stored = aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=groups)
    assert (stored.shape, stored.tobytes()) == (expected.shape, expected.tobytes())
    back = aj.convert_format(dirty, "FRACTAL_Z_3D", "NCDHW", shape=weight.shape, groups=groups)
    assert back.tobytes() == weight.tobytes()

    storage = StoredTensor(
        aj.DataFormat.FRACTAL_Z_3D, (), weight.shape, weight.dtype, groups=groups
    )
    view = TensorView.zeros((), weight.dtype, storage)
    for box in boxes(weight.shape, 50):
        view[box] = TensorView(dirty, storage)[box]
    assert view.stored.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("shape", "groups", "dtype", "index", "stored_shape", "place"),
    [
        ((4, 3, 1, 1, 1), 2, "float16", (3, 2, 0, 0, 0), (1, 1, 16, 16), (0, 0, 3, 5)),
        ((64, 8, 3, 3, 3), 4, "float16", (50, 5, 1, 2, 0), (54, 2, 16, 16), (42, 1, 2, 13)),
        ((24, 1, 1, 1, 1), 24, "float16", (19, 0, 0, 0, 0), (2, 1, 16, 16), (1, 0, 3, 3)),
        ((320, 1, 1, 2, 2), 320, "float32", (9, 0, 0, 0, 1), (160, 1, 16, 8), (5, 0, 9, 1)),
    ],
)
def test_worked_examples(shape, groups, dtype, index, stored_shape, place):
    weight = np.zeros(shape, dtype)
    weight[index] = 1
    stored = np.asarray(aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=groups))
    stored = stored.reshape(-1, *stored.shape[4:])
    assert (stored.shape, np.argwhere(stored).tolist()) == (stored_shape, [list(place)])


@pytest.mark.parametrize(
    ("target", "groups", "message"),
    [("NDC1HWC0", 2, "only for a weight"), ("FRACTAL_Z_3D", 4, "must divide the 6 output")],
)
def test_refusals(target, groups, message):
    with pytest.raises(aj.AscendError, match=message):
        aj.convert_format(np.ones((6, 2, 1, 1, 1), "float16"), "NCDHW", target, groups=groups)
